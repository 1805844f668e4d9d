"""Recognises Flower's simulation, whose Ray runs from the ServerApp's own process."""

from flwr.serverapp import Grid


def is_simulation(grid: Grid) -> bool:
    from flwr.superlink.grid.inmemory_grid import InMemoryGrid  # slow, unless Flower has loaded it

    return isinstance(grid, InMemoryGrid)

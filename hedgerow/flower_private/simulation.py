"""Recognises Flower's simulation, whose Ray runs from the ServerApp's own process."""

import os

from flwr.serverapp import Grid


def is_simulation(grid: Grid) -> bool:
    from flwr.superlink.grid.inmemory_grid import InMemoryGrid  # slow, unless Flower has loaded it

    return isinstance(grid, InMemoryGrid)


def joins_a_cluster() -> bool:
    """Whether Flower's `ray.init` will find a cluster to join, without waiting for it to return."""
    from ray._private.utils import read_ray_address  # Flower pins Ray's version

    return bool(os.environ.get("RAY_ADDRESS") or read_ray_address())

"""The Ray of Flower's simulation, which runs from the ServerApp's own process."""

import os


def joins_a_cluster() -> bool:
    """Whether Flower's `ray.init` will find a cluster to join, without waiting for it to return."""
    from ray._private.utils import read_ray_address  # Flower pins Ray's version

    return bool(os.environ.get("RAY_ADDRESS") or read_ray_address())

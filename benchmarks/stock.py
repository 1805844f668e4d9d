"""Flower's own deployment on a testbed's hosts and keys: TLS, node keys, and no proxy."""

import tomli_w

from benchmarks.hosts import await_that
from benchmarks.testbed import SERVER_PORT, Testbed
from hedgerow.deploy.files import AUTHORITY
from hedgerow.deploy.roster import Roster
from hedgerow.deploy.server import IDENTITY
from hedgerow.deploy.server_service import register
from hedgerow.deploy.site import NODE_KEY
from hedgerow.flower_private.control import control_at


def start_stock_flower(bed: Testbed) -> None:
    """Afterwards `flwr run APP --stream` works on the server's host."""
    server, bundle = bed.hosts["server"], bed.server.folder
    address, authority = f"{server.address}:{SERVER_PORT}", bundle / AUTHORITY
    connection = {"address": address, "root-certificates": str(authority)}
    (home := server.folder / "server.flwr").mkdir(exist_ok=True)
    config = {"superlink": {"default": "stock", "stock": connection}}
    (home / "config.toml").write_text(tomli_w.dumps(config))
    server.start(
        "flower-superlink",
        *("--host=0.0.0.0", f"--port={SERVER_PORT}", f"--ssl-ca-certfile={authority}"),
        *(f"--ssl-certfile={bundle / IDENTITY}", f"--ssl-keyfile={bundle / IDENTITY}"),
        *("--enable-supernode-auth", "--disable-runtime-dependency-installation"),
        log="stock",
    )
    await_that(lambda: "Uvicorn running" in server.log("stock"), "the SuperLink")
    names = [name for name in bed.hosts if name != "server"]
    with server.entered(), control_at(address, bed.server.authority, secret="") as control:
        register(control, Roster.read(bundle))
    for number, name in enumerate(names):
        bed.hosts[name].start(
            "flower-supernode",
            *(f"--superlink={address}", f"--root-certificates={authority}"),
            f"--auth-supernode-private-key={bed.site(name).folder / NODE_KEY}",
            f"--node-config=partition-id={number} num-partitions={len(names)}",
        )
    for name in names:
        await_that(lambda name=name: "SuperNode ID" in bed.hosts[name].log(), name)

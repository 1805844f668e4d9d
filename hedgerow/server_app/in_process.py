"""Runs the ServerApp and the ClientApp in this process."""

from flwr.app import Context, RecordDict, UserConfig

from hedgerow import client_app, server_app
from hedgerow.server_app.grids.local import LocalGrid


def run_in_process(run_config: UserConfig, hosts: int = 1) -> None:
    grid = LocalGrid(client_app.app, hosts)
    server_app.app(grid, Context(grid.run.run_id, 1, {}, RecordDict(), run_config))

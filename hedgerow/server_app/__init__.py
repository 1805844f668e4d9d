"""The ServerApp, which `flwr run` and `hedgerow run` both execute."""

from flwr.app import ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp

from hedgerow.errors import report_failure
from hedgerow.experiments.config import CentralConfig, Config, GossipConfig
from hedgerow.experiments.dotted import flatten
from hedgerow.experiments.launch import prepare
from hedgerow.server_app.central import CentralDriver
from hedgerow.server_app.gossip import GossipDriver
from hedgerow.server_app.hosts import Hosts
from hedgerow.server_app.session import Driver, complete
from hedgerow.server_app.simulated import Simulated

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    try:
        config, folder = prepare(context.run_config)
        with folder.locked():
            complete(_driver(grid, config), config, folder)
    except Exception as error:
        # `flwr run` exits 0 whatever happens, so a failure has to announce itself.
        report_failure(error)
        raise


def _driver(grid: Grid, config: Config) -> Driver:
    hosts = Hosts(grid, ConfigRecord(flatten(config.tables())))
    if isinstance(config, GossipConfig):
        return GossipDriver(hosts, config)
    assert isinstance(config, CentralConfig)
    return CentralDriver(Simulated(hosts, config), config)

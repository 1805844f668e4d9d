"""The ServerApp, which `flwr run` and `hedgerow run` both execute."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from hedgerow.deploy.submission import Submission
from hedgerow.errors import report_failure
from hedgerow.experiments.config import CentralConfig, Config, GossipConfig
from hedgerow.experiments.launch import given, prepare
from hedgerow.server_app.central import CentralDriver
from hedgerow.server_app.gossip import GossipDriver
from hedgerow.server_app.placement import find_hosts
from hedgerow.server_app.session import Driver, complete
from hedgerow.server_app.simulated import Simulated

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    try:
        keys = given(context.run_config)
        if submission := Submission.take_from(keys):
            from hedgerow.server_app.deployment import run_deployed

            run_deployed(grid, keys, submission)
            return
        config, folder = prepare(keys)
        with folder.locked():
            complete(_driver(grid, config), config, folder)
    except Exception as error:
        # `flwr run` exits 0 whatever happens, so a failure has to announce itself.
        report_failure(error)
        raise


def _driver(grid: Grid, config: Config) -> Driver:
    hosts = find_hosts(grid, config)
    if isinstance(config, GossipConfig):
        return GossipDriver(hosts, config)
    assert isinstance(config, CentralConfig)
    return CentralDriver(Simulated(hosts, config), config)

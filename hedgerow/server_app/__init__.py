"""The ServerApp, which `flwr run` and `hedgerow run` both execute."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from hedgerow.errors import report_failure
from hedgerow.experiments.launch import prepare
from hedgerow.server_app.central import run_central

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    try:
        config, folder = prepare(context.run_config)
        with folder.locked():
            run_central(grid, config, folder)
    except Exception as error:
        # `flwr run` exits 0 whatever happens, so a failure has to announce itself.
        report_failure(error)
        raise

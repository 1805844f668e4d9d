"""The `hedgerow` command. Heavy modules are imported late, so that help comes at once."""

import typer

from hedgerow.cli import choices, deploy, predict, report, run, sweep

app = typer.Typer(
    help="Federated learning that keeps training when participants lie.",
    epilog="Start with `hedgerow run`. To get a folder for `flwr run`: `hedgerow deploy app DIR`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command()(sweep.sweep)
app.command()(report.report)
app.command()(predict.predict)
app.add_typer(deploy.app, name="deploy")
app.command("list")(choices.list_choices)

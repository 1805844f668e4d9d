"""`hedgerow predict`."""

import sys
from contextlib import nullcontext
from itertools import chain
from typing import Annotated

import typer

from hedgerow.cli.process import importing, reporting
from hedgerow.errors import unknown

_KEYS = ("device", "model.path", "data.sheet", "data.decimal", "data.day-first")


@reporting()
def predict(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's folder, or its model.safetensors.")
    ],
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="A table, an image, or a folder of images.")
    ],
    out: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="A new file. Default: standard output.")
    ] = None,
    node: Annotated[int | None, typer.Option(help="Whose model, in a gossip run.")] = None,
    trust_code: Annotated[
        bool,
        typer.Option("--trust-code", help="Import the package.module:function that the run names."),
    ] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help=f"One of {', '.join(_KEYS)}."),
    ] = None,
) -> None:
    """Classify new data with a run's saved model, and write CSV."""
    from hedgerow.experiments.keys import parse_assignment
    from hedgerow.experiments.spreadsheet import write_csv
    from hedgerow.settings import absolute

    keys = {k: v for text in assignments or [] for k, v in parse_assignment(text).items()}
    if others := keys.keys() - set(_KEYS):
        raise unknown("key for predict", min(others), _KEYS)
    with importing():
        from hedgerow.experiments.prediction import load_model

    device, model_path = keys.pop("device", "auto"), keys.pop("model.path", None)
    model = load_model(run, node=node, trust_code=trust_code, model_path=model_path, device=device)
    reading = {key.removeprefix("data."): value for key, value in keys.items()}
    table = model.predict(source, **reading).round(6)
    target = absolute(out).open("x", encoding="utf-8", newline="") if out else None
    with target or nullcontext(sys.stdout) as stream:
        write_csv(stream, chain([table.columns], table.itertuples(index=False)))

"""`hedgerow report`."""

from enum import StrEnum, auto
from typing import Annotated

import typer

from hedgerow.cli.process import reporting


class Format(StrEnum):
    SVG = auto()
    PDF = auto()
    PNG = auto()


@reporting()
def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run's or a sweep's folder.")],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where to write. Default: the same folder.")
    ] = None,
    formats: Annotated[
        list[Format] | None,
        typer.Option("--format", help="Of the charts' files; may be repeated. Default: svg."),
    ] = None,
    panels: Annotated[int, typer.Option(min=1, help="The most charts in one section.")] = 16,
) -> None:
    """Write report.html for a run or a sweep, and its charts and tables as files."""
    from hedgerow.experiments.report import write_report
    from hedgerow.settings import absolute

    kinds = [kind.value for kind in formats or [Format.SVG]]
    page = write_report(absolute(folder), absolute(out or folder), kinds, panels)
    typer.echo(page)

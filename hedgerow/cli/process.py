"""How a command's process starts, and how it ends on a user's mistake."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from hedgerow.errors import HedgerowError, report_failure


@contextmanager
def importing() -> Iterator[None]:
    """Keep the collector from scanning what is imported: now, later and at exit.

    Modules are never garbage, and scanning torch's takes half a second.
    """
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


@contextmanager
def reporting() -> Iterator[None]:
    """Turn an expected error into one line and exit status 1."""
    try:
        yield
    except BrokenPipeError:  # as after `| head`, on which Typer ends without a word
        raise
    except (HedgerowError, OSError) as error:
        report_failure(error)
        raise typer.Exit(1) from error

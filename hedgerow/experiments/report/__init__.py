"""One page for a run or a sweep, made from its folder alone."""

from collections.abc import Sequence
from pathlib import Path

from hedgerow.errors import HedgerowError
from hedgerow.experiments.report.history import reading
from hedgerow.experiments.report.of_run import run_report
from hedgerow.experiments.report.of_sweep import sweep_report
from hedgerow.experiments.report.own_files import write_own_files
from hedgerow.experiments.report.page import PAGE, Page
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.experiments.sweep_folder import MANIFEST, is_sweep


def write_report(source: Path, out: Path, formats: Sequence[str], panels: int) -> Path:
    """Return the page's path. Each section draws at most `panels` charts."""
    if not (is_sweep(source) or SavedRun(source).exists()):
        lack = f"it has neither config.toml nor {MANIFEST}" if source.is_dir() else "no such folder"
        raise HedgerowError(f"{source} is not a run or a sweep: {lack}")
    page = Page(formats, panels)
    with reading(source):
        page.build(sweep_report(source) if is_sweep(source) else run_report(source))
    write_own_files(out, page.files)
    return out / PAGE

"""New examples for a trained model."""

from pathlib import Path

from hedgerow.tasks.schema import Form, Images, Table
from hedgerow.tasks.sources.base import Inputs, SourceSettings
from hedgerow.tasks.sources.features import TableRows
from hedgerow.tasks.sources.files import list_files
from hedgerow.tasks.sources.pictures import ImageFiles, only_images
from hedgerow.tasks.sources.sheets import read_sheet
from hedgerow.tasks.sources.small_sets import CountRows, read_counts


def read_unlabelled(form: Form, path: Path, settings: SourceSettings) -> tuple[list[str], Inputs]:
    """Return a name for each example, and the examples."""
    if isinstance(form, Images):
        files = only_images(list_files(path), path)
        return ["/".join(file.parts) for file in files], ImageFiles(files)
    if isinstance(form, Table):
        wanted = [column.name for column in form.used]
        sheet = read_sheet(path, settings, wanted, "the model")
        rows = TableRows([sheet], [sheet.find(name, "the model") for name in wanted], settings)
        return [f"{sheet.unit} {line}" for line in sheet.lines], rows
    widths = [form.width, form.width + 1]
    lines, table = read_counts(path, widths, f"{form.width} features, and perhaps a label")
    return [f"line {line}" for line in lines], CountRows(table[:, : form.width])

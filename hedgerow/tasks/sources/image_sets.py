"""`tiny-imagenet`, and the layouts in which copies of image data sets travel."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hedgerow.errors import HedgerowError
from hedgerow.tasks.schema import Images
from hedgerow.tasks.sources import image_folders
from hedgerow.tasks.sources.base import Source, SourceSettings
from hedgerow.tasks.sources.files import File, download_file, list_files
from hedgerow.tasks.sources.pictures import only_images
from hedgerow.tasks.sources.splits import SPLITS, TRAIN_SPLITS

TINY_FORM = Images(channels=3, height=64, width=64, mean=112.7, std=71.0)
_TINY_URL = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
_TINY_MD5 = "90528d7ca1a48142e341f4ef8d21d0de"


def read_tiny_imagenet(settings: SourceSettings) -> Source:
    path = Path(settings.path or download_file("Tiny-ImageNet", _TINY_URL, _TINY_MD5))
    files = list_files(path)
    if len(files) < 10 and (zips := [file for file in files if file.suffix == ".zip"]):
        files = list_files(Path(zips[0].name))
    classes: dict[str, str] = {}
    for notes in files:
        if notes.parts[-1] == "val_annotations.txt":
            rows = map(str.split, notes.read().decode("utf-8-sig", "replace").splitlines())
            classes |= {row[0]: row[1] for row in rows if len(row) > 1}
    labelled = []
    for file in files:
        if file.parts[-3:-1] == ("val", "images"):
            if file.parts[-1] not in classes:
                raise HedgerowError(f"val_annotations.txt gives no class for {file.name}")
            file = replace(file, parts=(*file.parts[:-2], classes[file.parts[-1]], file.parts[-1]))
        if file.parts[-3:-1] != ("test", "images"):  # Their labels were never published.
            labelled.append(file)
    return read_copy(settings.model_copy(update={"path": str(path)}), labelled, TINY_FORM)


def read_copy(settings: SourceSettings, files: Sequence[File], form: Images) -> Source:
    """Read Hugging Face's Parquet files, or class folders under `train` and a test folder."""
    path = settings.required_path()
    if any(file.suffix == ".parquet" for file in files):
        from hedgerow.tasks.sources import tables

        return tables.read(settings, form)
    inside = []
    for file in files:
        splits = [n for n, part in enumerate(file.parts[:-1]) if part in SPLITS]
        if splits:
            inside.append(replace(file, parts=file.parts[splits[0] :]))
    if not any(file.parts[0] in TRAIN_SPLITS for file in inside):
        raise HedgerowError(
            f"{path} holds no copy of {settings.name}: expected its authors' files, Parquet files, "
            "or train/CLASS/IMAGE"
        )
    return image_folders.from_files(only_images(inside, path), settings, path, form)

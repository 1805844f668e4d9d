"""`images`: a folder for each class."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hedgerow.errors import HedgerowError
from hedgerow.tasks.schema import Images, tidy
from hedgerow.tasks.sources.base import (
    TEST_SPLITS,
    TRAIN_SPLITS,
    Pool,
    Source,
    SourceSettings,
    log,
    training_and_test,
)
from hedgerow.tasks.sources.files import File, list_files
from hedgerow.tasks.sources.pictures import ImageFiles, only_images


def read(settings: SourceSettings) -> Source:
    path = settings.required_path()
    source = from_files(_images_in(path), settings, path)
    if settings.test_path is None:
        return source
    return replace(source, test=_pool(_images_in(Path(settings.test_path)), settings, test=True))


def from_files(
    files: Sequence[File], settings: SourceSettings, where: Path, form: Images | None = None
) -> Source:
    """Read `[SPLIT/]CLASS/...`, with a level for the client before or after SPLIT if asked."""
    for depth in range(1 + settings.client_folders):
        splits = defaultdict(list)
        for file in files:
            name = file.parts[depth].lower() if len(file.parts) > depth + 1 else "loose files"
            splits[name].append(replace(file, parts=file.parts[:depth] + file.parts[depth + 1 :]))
        # One folder named `train` may well be a class, beside `car` and `ship`.
        if splits.keys() & TRAIN_SPLITS and (splits.keys() & TEST_SPLITS or len(splits) == 1):
            for name in splits.keys() & TEST_SPLITS:
                if all(len(file.parts) == depth + 1 for file in splits[name]):
                    log.warning("%s: %s has no class folders, and is not used", where, name)
                    del splits[name]
            train, test = training_and_test(splits, where)
            held_out = _pool(test, settings, form, test=True) if test else None
            return Source(_pool(train, settings, form), held_out)
    for file in files:
        if settings.client_folders and file.parts[0].lower() in TEST_SPLITS:
            raise HedgerowError(
                f"{where}: {file.parts[0]!r} would be a client: move the real clients into train"
            )
    return Source(_pool(files, settings, form))


def _images_in(path: Path) -> list[File]:
    files = only_images(list_files(path), path)
    # A zip usually wraps its contents in one folder.
    wrapped = len({file.parts[0] for file in files}) == 1 and max(len(f.parts) for f in files) > 2
    return [replace(f, parts=f.parts[1:]) for f in files] if wrapped and path.is_file() else files


def _pool(
    files: Sequence[File], settings: SourceSettings, form: Images | None = None, test: bool = False
) -> Pool:
    # Test images may be pooled, or lie in the clients' folders.
    by_client = settings.client_folders and not (test and min(len(f.parts) for f in files) < 3)
    for file in files:
        if len(file.parts) < 2 + by_client:
            layout = "CLIENT/CLASS/IMAGE" if by_client else "CLASS/IMAGE"
            raise HedgerowError(f"{file.name} is in no class's folder: expected {layout}")
    return Pool.of(
        ImageFiles(files, settings.image_size, form),
        (tidy(file.parts[by_client].encode(errors="backslashreplace").decode()) for file in files),
        (file.parts[0] for file in files) if by_client else None,
    )

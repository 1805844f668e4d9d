"""`images`: a folder for each class."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hedgerow.errors import HedgerowError
from hedgerow.tasks.schema import Images, listed, tidy
from hedgerow.tasks.sources.base import Pool, Source, SourceSettings, log
from hedgerow.tasks.sources.files import File, list_files
from hedgerow.tasks.sources.pictures import ImageFiles, only_images
from hedgerow.tasks.sources.splits import (
    SPLITS,
    TEST_SPLITS,
    TRAIN_SPLITS,
    split_in,
    training_and_test,
)


def read(settings: SourceSettings) -> Source:
    path = settings.required_path()
    source = from_files(_images_in(path, settings.test_path), settings, path)
    if settings.test_path is None:
        return source
    test = _images_in(Path(settings.test_path), settings.path)
    return replace(source, test=_pool(test, settings, test=True))


def from_files(
    files: Sequence[File], settings: SourceSettings, where: Path, form: Images | None = None
) -> Source:
    """Read `[SPLIT/]CLASS/...`, with a level for the client before or after SPLIT if asked."""
    for depth in range(1 + settings.client_folders):
        splits = defaultdict(list)
        for file in files:
            name = file.parts[depth] if len(file.parts) > depth + 1 else "loose files"
            below = replace(file, parts=file.parts[:depth] + file.parts[depth + 1 :])
            splits[split_in(name) or name].append(below)
        flat = {name for name, its in splits.items() if all(len(f.parts) <= depth + 1 for f in its)}
        # A folder named `train` may well be a class, beside `car` and `ship`.
        only_splits = splits.keys() <= {*SPLITS, "loose files"}
        is_pair = splits.keys() & TEST_SPLITS and (splits.keys() & TRAIN_SPLITS) - flat
        if is_pair or (only_splits and splits.keys() & TRAIN_SPLITS):
            for name in flat & set(TEST_SPLITS):
                log.warning("%s: %s has no class folders, and is not used", where, name)
                del splits[name]
            train, test = training_and_test(splits, where)
            held_out = _pool(test, settings, form, test=True) if test else None
            return Source(_pool(train, settings, form), held_out)
    tops = {file.parts[0] for file in files}
    for top, inner in {file.parts[:2] for file in files if len(file.parts) > 2}:
        if split_in(top) in TEST_SPLITS and (settings.client_folders or inner in tops):
            raise HedgerowError(
                f"{where}: {top!r} would be trained on: name it in data.test-path, or rename it"
            )
    return Source(_pool(files, settings, form))


def _images_in(path: Path, without: str | None) -> list[File]:
    files = only_images(list_files(path, without), path)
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
    if not (test or by_client or settings.classes):
        _refuse_deeper_classes(files)
    return Pool.of(
        ImageFiles(files, settings.image_size, form),
        (tidy(file.parts[by_client].encode(errors="backslashreplace").decode()) for file in files),
        (file.parts[0] for file in files) if by_client else None,
    )


def _refuse_deeper_classes(files: Sequence[File]) -> None:
    """Folders that repeat below the classes are likely the real classes, below their clients."""
    if any(len(file.parts) < 3 for file in files):
        return
    pairs = {file.parts[:2] for file in files}
    counts = Counter(below for _, below in pairs)
    if len(repeated := sorted(name for name in counts if counts[name] > 1)) > 1:
        raise HedgerowError(
            f"the folders {listed(sorted({top for top, _ in pairs}))} would be the classes, but "
            f"{listed(repeated)} repeat within them: set data.client-folders if they are clients, "
            "or list them in data.classes"
        )

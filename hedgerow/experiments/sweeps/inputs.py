"""Stand-ins for the files that a cell reads, so that it runs again when one of them changes."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import file_digest, sha256
from importlib.util import resolve_name
from pathlib import Path

from hedgerow.errors import HedgerowError
from hedgerow.experiments.dotted import Keys
from hedgerow.tasks.datasets import OWN_DATA
from hedgerow.tasks.sources.files import list_files


def digests(keys: Keys) -> dict[str, str]:
    paths = {key: Path(value) for key, value in keys.items() if key.endswith("path")}
    if folder := paths.pop("model.path", None):
        module = keys["model.name"].partition(":")[0]
        paths["model.path"] = _file_of(folder, module)
        paths |= {f"import {name}": _file_of(folder, name) for name in _imported(folder, module)}
    return {key: _content(path, keys["data.name"] in OWN_DATA) for key, path in paths.items()}


def forget() -> None:
    _content.cache_clear()
    _imported.cache_clear()


@cache
def _content(path: Path, is_own: bool) -> str:
    # The cell will report a fault, unless a cluster's nodes hold the file.
    with suppress(OSError, HedgerowError):
        if path.is_file():
            with path.open("rb") as stream:
                return file_digest(stream, "sha256").hexdigest()
        if is_own:  # a public data set never changes, though its folder may hold much else
            listing = [(file.parts, sha256(file.read()).hexdigest()) for file in list_files(path)]
            return sha256(json.dumps(listing).encode()).hexdigest()
    return str(path)


@cache
def _imported(folder: Path, module: str) -> set[str]:
    """The folder's other modules that it runs. `modulefinder` fails on a namespace package."""
    found, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        if name and name not in found:
            waiting.append(name.rpartition(".")[0])
            if (file := _file_of(folder, name)).is_file():
                found.add(name)
                waiting += _imports(file, ".".join(file.parent.relative_to(folder).parts))
    return found - {module}


def _imports(file: Path, package: str) -> Iterator[str]:
    with suppress(OSError, SyntaxError, ImportError, ValueError):  # the cell will report it
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{source}.{alias.name}" for alias in node.names)


def _file_of(folder: Path, module: str) -> Path:
    place = folder.joinpath(*module.split("."))
    return package if (package := place / "__init__.py").is_file() else place.with_suffix(".py")

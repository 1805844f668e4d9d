"""Finds and calls the function that `model.name = "package.module:function"` names."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from pkgutil import resolve_name

from hedgerow.errors import HedgerowError
from hedgerow.late import nn
from hedgerow.seeds import derive_bytes
from hedgerow.tasks.models import Shape


def is_reference(name: str) -> bool:
    module, _, function = name.partition(":")
    return all(part.isidentifier() for part in f"{module}.{function}".split("."))


def holds(folder: str, reference: str) -> bool:
    """Whether the module that is named lies in this folder. Nothing is imported."""
    invalidate_caches()
    spec, places = None, [folder]
    for name in reference.partition(":")[0].split("."):
        spec = PathFinder.find_spec(name, places)
        if spec is None:
            return False
        places = [f"{place}/{name}" for place in places]
    return bool(spec and spec.has_location)


def find_factory(reference: str, folder: str | None) -> Callable[[Shape, int], nn.Module]:
    return partial(_call, reference, _imported(reference, folder))


def _call(reference: str, function: Callable[..., object], shape: Shape, classes: int) -> nn.Module:
    try:
        module = _bound(function, shape, classes)()
    except Exception as error:
        raise HedgerowError(
            f"model.name = {reference!r}, given shape = {shape} and classes = {classes}, "
            f"raised {error!r}"
        ) from error
    if not isinstance(module, nn.Module):
        raise HedgerowError(
            f"model.name = {reference!r} returned {type(module).__name__}, not a torch.nn.Module"
        )
    return module


def _imported(reference: str, folder: str | None) -> Callable[..., object]:
    if folder and not holds(folder, reference):
        raise HedgerowError(f"model.path {folder} has no module {reference.partition(':')[0]}")
    try:
        found: object = resolve_name(_within(folder, reference) if folder else reference)
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and not folder
        raise HedgerowError(
            f"cannot import model.name = {reference!r}: {error!r}"
            + ("; install it, or set model.path to its folder" if missing else "")
        ) from error
    if isinstance(found, nn.Module) or not callable(found):
        raise HedgerowError(f"model.name = {reference!r} must name a function or a class")
    return found


def _within(folder: str, reference: str) -> str:
    """Return the name under which a folder's module can be imported."""
    if folder not in sys.path:
        sys.path.append(folder)  # last, so as to hide no library
    top = reference.partition(":")[0].partition(".")[0]
    own, first = PathFinder.find_spec(top, [folder]), find_spec(top)
    if own and first and own.origin and own.origin == first.origin:
        return reference
    # Its name is taken, as `test` or `code` is, so the folder becomes a package around it.
    package = ModuleSpec(f"models_{derive_bytes(4, folder).hex()}", None, is_package=True)
    package.submodule_search_locations = [folder]
    sys.modules.setdefault(package.name, module_from_spec(package))
    return f"{package.name}.{reference}"


def _bound(function: Callable[..., object], shape: Shape, classes: int) -> Callable[[], object]:
    """Give a function what it asks for by name, or else the shape and the classes in that order."""
    offered = {"shape": shape, "input_shape": shape, "classes": classes, "num_classes": classes}
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    unmet = [p for p in named if p.default is p.empty and p.name not in offered]
    if unmet or any(p.kind is p.POSITIONAL_ONLY for p in parameters):
        return partial(function, shape, classes)
    return partial(function, **{p.name: offered[p.name] for p in named if p.name in offered})

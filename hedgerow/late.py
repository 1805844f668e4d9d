"""Slow libraries, imported at their first use, so that a config is checked without them.

A method keeps its options beside its mathematics, and checking a config imports both. Such a
module takes torch from here, and touches it only inside functions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

__all__ = ["Tensor", "functional", "linalg", "nn", "no_grad", "nx", "pywt", "torch"]


class _Late:
    """Stands for a module. Unlike `importlib.util.LazyLoader`, it is safe among threads."""

    __slots__ = ("__dict__", "_name")

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        module = resolve_name(self._name)
        # Sharing the module's namespace, later look-ups find their name without coming here.
        self.__dict__ = vars(module)
        return getattr(module, attribute)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Late, (self._name,)


if TYPE_CHECKING:
    import networkx as nx
    import pywt
    import torch
    from torch import Tensor, linalg, nn
    from torch.nn import functional
else:
    nx, pywt, torch = _Late("networkx"), _Late("pywt"), _Late("torch")
    linalg, nn = _Late("torch:linalg"), _Late("torch:nn")
    functional = _Late("torch:nn.functional")

    class Tensor(Protocol):
        """For annotations. `isinstance` raises on a protocol: give it `torch.Tensor`."""


@contextmanager
def no_grad() -> Iterator[None]:
    """`torch.no_grad` as a decorator, which would import torch where it is written."""
    with torch.no_grad():
        yield

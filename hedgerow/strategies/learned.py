"""Finds the state of somebody else's strategy, since Flower gives strategies no way to save it."""

from collections.abc import Mapping
from functools import partial
from inspect import isroutine
from numbers import Number
from pathlib import PurePath
from typing import Any, Protocol, runtime_checkable

from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy

from hedgerow.errors import HedgerowError
from hedgerow.records import from_record, to_record

_IMMUTABLE = (type(None), Number, str, bytes, PurePath, partial)


@runtime_checkable
class SavesItself(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> object: ...


class Learned:
    """Every attribute that a strategy may have changed, such as a server optimiser's moments.

    Settings that it left alone are not saved, so the values given on resuming hold.
    """

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        attributes = vars(strategy).items()
        self._settings = {k: v for k, v in attributes if isinstance(v, _IMMUTABLE) or isroutine(v)}
        self._wrapped = {k: state_of(v) for k, v in attributes if isinstance(v, Strategy)}

    def state_dict(self) -> dict[str, Any]:
        parts, records, values = {}, {}, {}
        for name, value in vars(self._strategy).items():
            if isinstance(part := self._wrapped.get(name, value), SavesItself):
                parts[name] = dict(part.state_dict())
            elif isinstance(value, ArrayRecord):
                records[name] = from_record(value)
            elif name not in self._settings or value is not self._settings[name]:
                values[name] = value
        return {"parts": parts, "records": records, "values": values}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        strategy = self._strategy
        for name, saved in state["parts"].items():
            part = self._wrapped.get(name, getattr(strategy, name, None))
            if not isinstance(part, SavesItself):
                raise HedgerowError(
                    f"the state includes {name}, which {type(strategy).__name__} lacks"
                )
            part.load_state_dict(saved)
        vars(strategy).update({name: to_record(saved) for name, saved in state["records"].items()})
        vars(strategy).update(state["values"])


def state_of(strategy: Strategy) -> SavesItself:
    """Call it before the first round, while the strategy is as it was made."""
    return strategy if isinstance(strategy, SavesItself) else Learned(strategy)

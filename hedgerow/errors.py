"""Errors whose message alone tells a user what to fix."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import TypeVar

Entry = TypeVar("Entry")

_MAX_QUOTE = 200


class HedgerowError(Exception):
    """Shown as one line, without a traceback."""


class ConditionError(HedgerowError):
    """A rule's stated condition does not hold for the clients at hand."""


class NobodyAdmittedError(HedgerowError):
    """Training stalled because every update was refused."""

    result: object = None
    """From a strategy's `start`: Flower's `Result`, with whatever the earlier rounds gave."""


def is_stalled(admitting: Sequence[bool]) -> bool:
    """Whether nobody was admitted in the last five rounds, or in the last half of a shorter run."""
    return bool(admitting) and not any(admitting[-min(5, -(-len(admitting) // 2)) :])


def unknown(kind: str, name: object, known: Iterable[str]) -> HedgerowError:
    """Build the error for a misspelt key or name, with the nearest real one."""
    choices = sorted(known)
    nearest = get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return HedgerowError(f"unknown {kind} {name!r}: {hint}")


def named(kind: str, name: str, registry: Mapping[str, Entry]) -> Entry:
    if name not in registry:
        raise unknown(kind, name, registry)
    return registry[name]


def quote(text: object) -> str:
    """Make a client's words safe to print: one short line, without control characters."""
    return repr(str(text)[-_MAX_QUOTE:])


def report_failure(error: Exception) -> None:
    expected = isinstance(error, HedgerowError | OSError)
    print(f"hedgerow: FAILED: {error if expected else repr(error)}", file=sys.stderr, flush=True)

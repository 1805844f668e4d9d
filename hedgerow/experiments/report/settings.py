"""Says what was run."""

from collections.abc import Mapping
from typing import Any

from hedgerow.experiments.report.content import Section, Table

_PHRASES = {
    "data.name": "{}",
    "model.name": "{} model",
    "mode": "{} mode",
    "clients": "{} clients",
    "rounds": "{} rounds",
}
_CAPS = {"data.max-train": "training", "data.max-test": "test"}


def outline(keys: Mapping[str, Any]) -> list[str]:
    phrases = _PHRASES
    if "sites" in keys:  # they bring their own data
        phrases = _PHRASES | {"data.name": "deployed", "clients": "{} sites"}
    return [phrase.format(keys[key]) for key, phrase in phrases.items() if key in keys]


def reductions(*configs: Mapping[str, Any]) -> list[str]:
    """Warn of runs that saw only a part of their data set."""
    warnings = []
    for key, kind in _CAPS.items():
        if caps := [keys[key] for keys in configs if key in keys]:
            sizes = " or ".join(f"{cap:,}" for cap in sorted(set(caps)))
            share = "" if len(caps) == len(configs) else f" in {len(caps)} of {len(configs)} runs"
            warnings.append(f"Reduced{share}: at most {sizes} {kind} examples.")
    return warnings


def listing(title: str, keys: Mapping[str, Any]) -> Section:
    rows = [(key, shown(value)) for key, value in keys.items()]
    return Section(title, tables=[Table(title, ("key", "value"), rows)], folded=True)


def shown(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

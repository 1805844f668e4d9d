"""Builds a config from dotted keys, whether a file, `--set` or `flwr run` gave them."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, get_args

from hedgerow.attacks import ATTACKS
from hedgerow.defenses import DEFENSES
from hedgerow.defenses.steps import STEPS, Step
from hedgerow.errors import HedgerowError, named, unknown
from hedgerow.experiments.config import MODES, Config
from hedgerow.experiments.dotted import Keys, flatten
from hedgerow.settings import Settings, validated
from hedgerow.tasks.optimizers import defaults_for

LAUNCH_KEYS = ("preset", "out", "resume")
"""These say how to start a run, and are no part of its config."""

PRESETS = {
    file.name.removesuffix(".toml"): file
    for file in sorted(files(__package__).joinpath("presets").iterdir(), key=str)
}
_METHODS: dict[str, Mapping[str, type[Settings]]] = {"defense": DEFENSES, "attack": ATTACKS}
_DEFAULT_ATTACK = "sign-flip"


def resolve(keys: Mapping[str, Any]) -> Config:
    """Check the user's keys, lay them over their preset, and return the whole config."""
    check_keys(keys)
    settings = {key: value for key, value in with_preset(keys).items() if key not in LAUNCH_KEYS}
    tables: Keys = {"defense": {}, "attack": {}, **nested(settings)}
    mode = tables.get("mode", "central")
    kind = named("mode", mode, MODES)
    defense = named("defense.name", tables["defense"].pop("name", kind.default_defense), DEFENSES)
    default_attack = "none" if "sites" in tables else _DEFAULT_ATTACK
    attack = named("attack.name", tables["attack"].pop("name", default_attack), ATTACKS)
    for name, modes in ((defense.name, defense.modes), (attack.name, attack.modes())):
        if mode not in modes:
            raise HedgerowError(f"{name} needs mode = {modes[0]!r}, not {mode!r}")
    if mode == "gossip":
        tables["attack"] = {**attack.gossip_defaults, **tables["attack"]}
    tables["defense"] = validated(defense, tables["defense"], defense.name, "defense.")
    tables["attack"] = validated(attack, tables["attack"], attack.name, "attack.")
    if "sites" in tables and "clients" not in keys:
        tables["clients"] = tables["sites"].count(",") + 1
    train = tables.get("train", {})
    tables["train"] = defaults_for(settings.get("data.name"), train) | train
    if "steps" in tables:
        tables["steps"] = _steps(tables["steps"])
    return validated(kind, tables, f"{mode} mode")


def check_keys(keys: Mapping[str, Any]) -> None:
    known = known_keys()
    for key, value in keys.items():
        if key not in known:
            raise unknown("key", key, known)
        if known[key] is str and not isinstance(value, str):
            raise HedgerowError(f"{key} = {value!r}: expected text")


def nested(keys: Mapping[str, Any]) -> Keys:
    """The inverse of `flatten`."""
    tables: Keys = {}
    for key, value in keys.items():
        *path, leaf = key.split(".")
        table = tables
        for name in path:
            table = table.setdefault(name, {})
        table[leaf] = value
    return tables


@cache
def known_keys() -> Mapping[str, type | None]:
    """Map every key to `str` if it takes only text."""
    keys: dict[str, type | None] = {"preset": str, "out": str, "resume": None}
    for kind in MODES.values():
        keys.update(_fields(kind))
    keys["mode"] = str
    keys["steps.names"] = str
    for step in STEPS.values():
        keys.update(_fields(step, "steps."))
    del keys["steps"]
    for section, registry in _METHODS.items():
        keys[f"{section}.name"] = str
        for method in registry.values():
            keys.update(_fields(method, f"{section}."))
    return keys


def parse_assignment(text: str) -> Keys:
    """Read KEY=VALUE. The value is TOML, but text needs no quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (equals and value.strip("\"'")):
        raise HedgerowError(f"--set takes KEY=VALUE, not {text!r}")
    with suppress(ValueError, RecursionError):
        literal = f"0{value}" if value.startswith(".") else value  # TOML has no ".5"
        parsed = tomllib.loads(f"value = {literal}")["value"]
        if isinstance(parsed, str) or known_keys().get(key) is not str:
            return {key: parsed}
    return {key: value}


def with_preset(keys: Mapping[str, Any]) -> Keys:
    """Lay keys over the preset that they name, if any."""
    if "preset" not in keys:
        return dict(keys)
    preset = named("preset", keys["preset"], PRESETS)
    return {**flatten(tomllib.loads(preset.read_text("utf-8"))), **keys}


def _steps(table: Keys) -> tuple[Step, ...]:
    """Build the steps that `names` lists. Each takes those of the other options that it knows."""
    names = [name.strip() for name in table.pop("names", "").split(",") if name.strip()]
    steps, unused = [], set(table)
    for name in names:
        kind = named("step", name, STEPS)
        options = {f.alias: table[f.alias] for f in kind.model_fields.values() if f.alias in table}
        steps.append(validated(kind, options, name, "steps."))
        unused -= options.keys()
    if unused:
        raise HedgerowError(f"steps.{min(unused)} is not an option of any step in steps.names")
    return tuple(steps)


def _fields(kind: type[Settings], prefix: str = "") -> Iterator[tuple[str, type | None]]:
    for field in kind.model_fields.values():
        key = f"{prefix}{field.alias}"
        types = [] if key == "steps" else _types_in(field.annotation)
        tables = [t for t in types if isinstance(t, type) and issubclass(t, Settings)]
        if tables:
            yield from _fields(tables[0], f"{key}.")
        else:
            yield key, str if str in types else None


def _types_in(annotation: object) -> list[object]:
    return [annotation, *(inner for part in get_args(annotation) for inner in _types_in(part))]

"""Decides which of a sweep's settings share a chart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hedgerow.experiments.report.study import (
    ATTACK,
    CONTEXT,
    DEFENSE,
    ROLES,
    Labels,
    Setting,
    role_of,
)

_MAX_SERIES = 27

Panels = dict[str, dict[str, list[Setting]]]
"""Settings by the title of their chart, and then by their series in it."""


def with_every_attack(settings: Sequence[Setting]) -> list[Setting]:
    """Repeat each setting whose attack is `any` under the attacks that its context has."""
    attacks: dict[str, dict[str, Labels]] = defaultdict(dict)
    for setting in settings:
        if setting.is_attacked and not setting.stands_for_any:
            attack = {axis: v for axis, v in setting.labels.items() if role_of(axis) == ATTACK}
            attacks[setting.name(CONTEXT)][setting.name(ATTACK)] = attack
    real = {setting.name(*ROLES) for setting in settings}
    repeated = []
    for setting in settings:
        others = attacks[setting.name(CONTEXT)] if setting.stands_for_any else {}
        rest = {axis: v for axis, v in setting.labels.items() if role_of(axis) != ATTACK}
        copies = [replace(setting, labels=rest | {**attack}) for attack in others.values()]
        repeated += [c for c in copies if c.name(*ROLES) not in real] if others else [setting]
    return repeated


def panels(settings: Sequence[Setting], without: str | None = None) -> Panels:
    """Make series of the first role that varies, and a chart for each mix of the others."""
    varying = (role for role in ROLES if len({s.name(role, without=without) for s in settings}) > 1)
    role = next(varying, DEFENSE)
    rest = [other for other in ROLES if other != role]
    found: Panels = defaultdict(lambda: defaultdict(list))
    for setting in settings:
        chart = found[setting.name(*rest, without=without)]
        chart[setting.name(role, without=without)].append(setting)
    return _divided(found)


def _divided(charts: Panels) -> Panels:
    """Cut up each chart that has more series than can be told apart."""
    parts: Panels = {}
    for title, series in charts.items():
        names = list(series)
        for start in range(0, len(names), _MAX_SERIES):
            number = f" (part {start // _MAX_SERIES + 1})" * (len(names) > _MAX_SERIES)
            parts[(title + number).strip()] = {n: series[n] for n in names[start:][:_MAX_SERIES]}
    return parts


def grouped(settings: Iterable[Setting], *roles: str) -> dict[str, list[Setting]]:
    groups = defaultdict(list)
    for setting in settings:
        groups[setting.name(*roles)].append(setting)
    return groups

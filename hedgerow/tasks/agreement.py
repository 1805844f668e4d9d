"""Merges the sites' untrusted descriptions into one schema. No minority can stop or skew it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import sqrt
from statistics import median, median_high, median_low

from hedgerow.errors import HedgerowError
from hedgerow.tasks.schema import (
    CLIP,
    MAX_CATEGORIES,
    MAX_CLASSES,
    Category,
    Column,
    Description,
    Form,
    Images,
    Number,
    Schema,
    Table,
    Unused,
    class_key,
    fold,
    in_natural_order,
    listed,
)

_FREE_NAMES, _TIMES_MEDIAN = 32, 3


@dataclass(frozen=True)
class Agreement:
    schema: Schema
    misfits: dict[str, str]
    """Why each site that cannot take part cannot."""
    notes: list[str]
    """What an operator should know: columns left out, and sites whose values lie far off."""


def agree(
    descriptions: Mapping[str, str], declared: Schema | None = None, classes: Sequence[str] = ()
) -> Agreement:
    """Find the schema that most sites fit, or check each against the `declared` one."""
    sites, misfits = {}, {}
    for site in sorted(descriptions):
        try:
            sites[site] = Description.from_json(descriptions[site])
        except HedgerowError as error:
            misfits[site] = f"it sent what is {error}"
    if declared:
        classes = declared.classes
    # What a misfit said must not shape the schema, so merge again without it.
    while 2 * len(sites) > len(descriptions):
        inputs = declared.inputs if declared else merge_inputs(sites.values(), len(descriptions))
        known = tuple(classes) or _whole_list(sites.values())
        allowed = _allowance(site.classes for site in sites.values())
        found = {
            name: reason
            for name, site in sites.items()
            if (reason := wrong_inputs(site, inputs) or _wrong_classes(site, known, allowed))
        }
        if not found:
            schema = Schema(classes=known or _all_named(sites.values()), inputs=inputs)
            return Agreement(schema, misfits, schema.notes + _oddities(sites, inputs))
        misfits |= found
        sites = {name: site for name, site in sites.items() if name not in found}
    reasons = [f"site {name!r}: {reason}" for name, reason in misfits.items()]
    raise HedgerowError("; ".join(["no majority of the sites fits one schema", *reasons[:5]]))


def merge_inputs(sites: Iterable[Description], asked: int) -> Form:
    """Take the most common kind of input, and medians within it."""
    forms = [site.inputs for site in sites]
    kind = Counter(map(_kind, forms)).most_common(1)[0][0]
    alike = [form for form in forms if _kind(form) == kind]
    if tables := [form for form in alike if isinstance(form, Table)]:
        versions = defaultdict(list)
        for table in tables:
            for column in table.columns:
                versions[fold(column.name)].append(column)
        shared = sorted(name for name in versions if 2 * len(versions[name]) >= asked)
        return Table(columns=tuple(_merge_column(name, versions[name], asked) for name in shared))
    if images := [form for form in alike if isinstance(form, Images)]:
        return Images(
            channels=3 if median_high(form.channels for form in images) == 3 else 1,
            height=median_low(form.height for form in images),
            width=median_low(form.width for form in images),
            brightest=images[0].brightest,
            mean=median(form.mean for form in images),
            std=median(form.std for form in images),
        )
    return alike[0]


def _kind(form: Form) -> str:
    if isinstance(form, Images):
        return f"images with pixels up to {form.brightest}"
    return "a table" if isinstance(form, Table) else f"{form.width} counts"


def _merge_column(name: str, versions: list[Column], asked: int) -> Column:
    numbers = [column for column in versions if isinstance(column, Number)]
    categories = [column for column in versions if isinstance(column, Category)]
    reasons = [column.reason for column in versions if isinstance(column, Unused)]
    if 2 * (len(numbers) + len(categories)) < asked:
        return Unused(name=name, reason=Counter(reasons).most_common(1)[0][0])
    gaps = "empty" in reasons or any(not isinstance(c, Unused) and c.gaps for c in versions)
    if len(numbers) >= len(categories):
        mean = median(column.mean for column in numbers)
        within = median(column.std**2 for column in numbers)
        between = median((column.mean - mean) ** 2 for column in numbers)
        if not (within or between or gaps):
            return Unused(name=name, reason="constant")
        return Number(name=name, mean=mean, std=sqrt(within + between), gaps=gaps)
    # Sites list their commonest values first, and take turns, so none can crowd out the rest.
    lists = [column.values for column in categories]
    turns = list(zip_longest(*lists))[: _allowance(lists)]
    values = list(dict.fromkeys(value for turn in turns for value in turn if value))
    if len(values) < 2 and not gaps:
        return Unused(name=name, reason="constant")
    return Category(name=name, values=in_natural_order(values[:MAX_CATEGORIES]), gaps=gaps)


def _allowance(lists: Iterable[Sequence[str]]) -> int:
    """How many names one site may add."""
    return max(_FREE_NAMES, _TIMES_MEDIAN * median_high(map(len, lists)))


def _whole_list(sites: Iterable[Description]) -> tuple[str, ...]:
    lists = Counter(site.classes if site.all_classes else () for site in sites)
    classes, votes = lists.most_common(1)[0]
    return classes if 2 * votes > lists.total() else ()


def _all_named(sites: Iterable[Description]) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for name, _ in Counter(name for site in sites for name in site.classes).most_common():
        spellings.setdefault(class_key(name), name)
    if not 2 <= len(spellings) <= MAX_CLASSES:
        raise HedgerowError(
            f"the sites name {len(spellings)} classes, outside 2 to {MAX_CLASSES} (none names a "
            "class of which it has only a few examples): list them in the server's data.classes"
        )
    return in_natural_order(spellings.values())


def _wrong_classes(site: Description, known: Sequence[str], allowed: int) -> str | None:
    if known:
        keys = set(map(class_key, known))
        if others := [name for name in site.classes if class_key(name) not in keys]:
            return f"it has classes that the federation lacks: {listed(others)}"
    elif len(site.classes) > allowed:
        return (
            f"it names {len(site.classes)} classes, far more than most sites: if they are real, "
            "list them in the server's data.classes"
        )
    return None


def wrong_inputs(site: Description, inputs: Form) -> str | None:
    """Say why the site's examples cannot become `inputs`, if they cannot."""
    if _kind(site.inputs) != _kind(inputs):
        return f"it holds {_kind(site.inputs)}, not {_kind(inputs)}"
    if not isinstance(inputs, Table):
        return None
    held = _columns(site)
    for column in inputs.used:
        own = held.get(fold(column.name))
        if own is None:
            return f"it lacks the column {column.name!r}"
        if isinstance(own, Unused) and own.reason == "identifier":
            return (
                f"its column {column.name!r} looks like identifiers: to train on it, name it in "
                "that site's data.features"
            )
        if isinstance(column, Category) and isinstance(own, Number):
            return (
                f"its column {column.name!r} holds numbers, not categories: if they are codes, "
                "add it to that site's data.categorical"
            )
        is_text = isinstance(own, Category) or (isinstance(own, Unused) and own.reason == "text")
        if isinstance(column, Number) and is_text:
            return f"its column {column.name!r} holds text, not numbers"
    return None


def _oddities(sites: Mapping[str, Description], inputs: Form) -> list[str]:
    if not isinstance(inputs, Table):
        return []
    notes, merged = [], {fold(column.name): column for column in inputs.columns}
    for name, site in sites.items():
        held = _columns(site)
        if extra := [column for column in held if column not in merged]:
            notes.append(f"site {name!r} has columns that the schema leaves out: {listed(extra)}")
        if far := [key for key, own in held.items() if _is_far(own, merged.get(key))]:
            notes.append(f"site {name!r} has values far from the rest: check {listed(far)}")
    return notes


def _is_far(own: Column, merged: Column | None) -> bool:
    return (
        isinstance(own, Number)
        and isinstance(merged, Number)
        and abs(own.mean - merged.mean) > CLIP * merged.std
    )


def _columns(site: Description) -> dict[str, Column]:
    columns = site.inputs.columns if isinstance(site.inputs, Table) else ()
    return {fold(column.name): column for column in columns}

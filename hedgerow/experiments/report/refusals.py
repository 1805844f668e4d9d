"""Who was refused in which round, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from hedgerow.experiments.report import drawing
from hedgerow.experiments.report.content import Chart, Section, Table, printable
from hedgerow.experiments.report.drawing import ATTACKER, HONEST, UNKNOWN, Series
from hedgerow.experiments.report.history import History
from hedgerow.experiments.report.metrics import REFUSED
from hedgerow.experiments.tally import verdict_counts

# Past these, a row or a column would be thinner than a pixel.
_MAX_ROWS, _MAX_COLUMNS = 1000, 400
_MAX_NAMED = 40
_REASON_COLOURS = ("#882255", "#e69f00", "#009e73", "#332288", "#cc79a7", "#56b4e9", "#999933")
_ADMITTED, _OTHER = "#dde3df", "#444444"
_PALEST = 0.2
_GROUPS = {ATTACKER: "attackers", HONEST: "honest", UNKNOWN: "all clients"}


def refusals(run: History) -> Section:
    title = "Who was refused, and why"
    if not run.tally.asked:
        return Section(title)
    if not any(run.tally.reasons.values()):
        return Section(
            title,
            finding="Nobody was refused.",
        )
    return Section(title, charts=[_map(run), _shares(run)], tables=[_by_client(run)])


def _map(run: History) -> Chart:
    tally = run.tally
    most_refused = sorted(tally.asked, key=lambda client: -_refused(run, client))
    clients = sorted(most_refused[:_MAX_ROWS], key=lambda c: (run.role(c) != ATTACKER, c))
    totals: Counter[str] = Counter()
    for client in clients:
        totals.update(tally.reasons.get(client, {}))
    reasons = [reason for reason, _ in totals.most_common(len(_REASON_COLOURS))]
    step = -(-len(run.lines) // _MAX_COLUMNS)
    ends = [*list(run.spans)[step - 1 : -1 : step], run.rounds]
    pixels = _pixels(run, clients, reasons, step, len(ends))

    def draw(axes: Axes) -> None:
        axes.pcolorfast(np.array([0, *ends]) + 0.5, np.arange(len(clients) + 1) - 0.5, pixels)
        axes.set(xlim=(0.5, run.rounds + 0.5), ylim=(len(clients) - 0.5, -0.5))
        drawing.count_along(axes.xaxis, "Round")
        axes.spines[:].set_visible(False)
        _label_rows(axes, run, clients)
        if len(ends) <= 60:
            axes.vlines(np.array(ends) + 0.5, -0.5, len(clients), color="white", lw=0.6)
        handles: dict[str, Artist] = {"admitted": Patch(color=_ADMITTED)}
        for reason, colour in zip(reasons, _REASON_COLOURS, strict=False):
            handles[f"refused: {reason}"] = Patch(color=colour)
        if len(totals) > len(reasons):
            handles["refused for another reason"] = Patch(color=_OTHER)
        drawing.legend(axes, handles)

    caption = "White means that the client was not asked." if (pixels == 1).all(2).any() else ""
    if len(ends) < run.rounds or "offered" in run.lines[0]:
        caption = (
            "A cell covers several updates. Its colour is their most frequent reason, and it is "
            "paler where fewer were refused."
        )
    if len(clients) < len(tally.asked):
        caption += f" These are the {len(clients):,} most refused of {len(tally.asked):,} clients."
    columns = ("round", "client", "role", "reason", "updates")
    height = float(np.clip(0.9 + 0.15 * len(clients), 2.2, 6.5))
    return Chart(Table("Verdicts by round", columns, _each(run)), draw, caption, (4.8, height))


def _pixels(
    run: History, clients: list[int], reasons: list[str], step: int, columns: int
) -> np.ndarray:
    rows = {client: row for row, client in enumerate(clients)}
    kinds = {reason: kind for kind, reason in enumerate(reasons)}
    asked = np.zeros((len(rows), columns))
    refused = np.zeros((*asked.shape, len(kinds) + 1))
    for index, line in enumerate(run.lines):
        offered, left_out = verdict_counts(line)
        for client in offered.keys() & rows.keys():
            place = rows[client], index // step
            asked[place] += offered[client]
            for reason, count in left_out.get(client, {}).items():
                refused[(*place, kinds.get(reason, -1))] += count
    colours = np.array([to_rgb(c) for c in (*_REASON_COLOURS[: len(kinds)], _OTHER)])
    share = (refused.sum(axis=2) / np.maximum(asked, 1)).clip(0, 1)[..., None]
    depth = (share > 0) * (_PALEST + (1 - _PALEST) * share)
    pixels = depth * colours[refused.argmax(axis=2)] + (1 - depth) * to_rgb(_ADMITTED)
    return np.where(asked[..., None] > 0, pixels, 1.0)


def _label_rows(axes: Axes, run: History, clients: list[int]) -> None:
    rows = range(0, len(clients), -(-len(clients) // _MAX_NAMED))
    axes.set_yticks(rows, [_brief(run.name(clients[row])) for row in rows], size=7.5)
    axes.tick_params(axis="y", length=0)
    if len(clients) <= _MAX_NAMED:
        axes.hlines(np.arange(len(clients)) + 0.5, 0.5, run.rounds + 0.5, color="white", lw=0.6)
    first = 0
    for role, count in Counter(map(run.role, clients)).items():
        if role != UNKNOWN:
            axes.text(
                1.015,
                first + (count - 1) / 2,
                _GROUPS[role],
                color=drawing.ROLE_COLOURS[role],
                rotation=-90,
                va="center",
                transform=axes.get_yaxis_transform(),
            )
        if first:
            axes.axhline(first - 0.5, color=drawing.INK, lw=1.2)
        first += count


def _brief(name: object) -> str:
    """Sites' names often differ only at the end."""
    text = printable(name)
    return text if len(text) <= 21 else f"{text[:10]}…{text[-10:]}"


def _each(run: History) -> Iterator[tuple[object, ...]]:
    for line in run.lines:
        for client, reasons in verdict_counts(line)[1].items():
            for reason, count in reasons.items():
                yield line["round"], run.name(client), run.role(client), reason, count


def _shares(run: History) -> Chart:
    shares: dict[str, dict[int, float]] = defaultdict(dict)
    for line in run.lines:
        offered, left_out = verdict_counts(line)
        asked: Counter[str] = Counter()
        refused: Counter[str] = Counter()
        for client, count in offered.items():
            asked[run.role(client)] += count
            refused[run.role(client)] += sum(left_out.get(client, {}).values())
        for role in +asked:
            shares[role][line["round"]] = refused[role] / asked[role]

    def draw(axes: Axes) -> None:
        series = [
            Series(_GROUPS[role], [*by], [*by.values()], drawing.look(int(role == ATTACKER)))
            for role, by in sorted(shares.items())
        ]
        drawing.plot_by_round(series, REFUSED, axes)

    rows = ((role, *point) for role, by in shares.items() for point in by.items())
    return Chart(Table("Share of updates refused", ("role", "round", REFUSED.key), rows), draw)


def _by_client(run: History) -> Table:
    records = []
    for client, asked in sorted(run.tally.asked.items()):
        reasons = run.tally.reasons.get(client, Counter()).most_common()
        records.append(
            {
                "client": run.name(client),
                "role": None if run.role(client) == UNKNOWN else run.role(client),
                "updates": asked,
                "refused": _refused(run, client),
                REFUSED.key: _refused(run, client) / asked,
                "reasons": "; ".join(f"{reason} ({count})" for reason, count in reasons),
            }
        )
    return Table.of("Refusals by client", sorted(records, key=lambda r: -r[REFUSED.key]))


def _refused(run: History, client: int) -> int:
    return sum(run.tally.reasons.get(client, {}).values())

"""Turns a report into one HTML page, and its charts and tables into files."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO, TextIOWrapper
from itertools import count
from math import isnan
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hedgerow.experiments.report.content import Chart, Report, Section, Table, printable
from hedgerow.experiments.report.drawing import render
from hedgerow.experiments.report.metrics import METRICS
from hedgerow.experiments.report.settings import shown
from hedgerow.experiments.spreadsheet import write_csv

PAGE, FILES = "report.html", "report-files"
MAX_ROWS = 500
_MAX_NAME, _MAX_CELL = 90, 400


@dataclass
class Page:
    formats: Sequence[str]
    """Those of the charts' files."""
    panels: int
    """The most charts that one section draws."""
    files: dict[str, bytes] = field(default_factory=dict)
    """By their path from the page's folder."""

    def build(self, report: Report) -> None:
        sections = [self._section(s) for s in report.sections if s.charts or s.tables or s.finding]
        templates = Environment(
            loader=PackageLoader(__package__, "."),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        html = templates.get_template("page.html").render(
            report=report, sections=sections, files=FILES
        )
        self.files[PAGE] = html.encode(errors="replace")

    def _section(self, section: Section) -> dict[str, Any]:
        return vars(section) | {
            "charts": [self._chart(chart) for chart in section.charts[: self.panels]],
            "undrawn": len(section.charts[self.panels :]),
            "tables": [self._table(table) for table in section.tables],
        }

    def _chart(self, chart: Chart) -> dict[str, Any]:
        name = self._save(chart.data)
        images = render(chart, list(dict.fromkeys(["svg", *self.formats])))
        self.files |= {f"{FILES}/{name}.{kind}": images[kind] for kind in self.formats}
        return {
            "title": chart.data.title,
            "caption": chart.caption,
            "inches": round(chart.size[0], 2),
            "svg": b64encode(images["svg"]).decode(),
            "file": name,
        }

    def _table(self, table: Table) -> dict[str, Any]:
        rows = list(table.rows)
        name = self._save(replace(table, rows=rows))
        spreads = {metric.spread_key for metric in METRICS.values()}
        columns = [column for column in table.columns if column not in spreads]
        records = [dict(zip(table.columns, row, strict=True)) for row in rows[:MAX_ROWS]]
        texts = {c for c in columns if any(isinstance(record[c], str) for record in records)}
        return {
            "title": table.title,
            "heads": [_head(column) for column in columns],
            "kinds": ["text" if column in texts else "number" for column in columns],
            "rows": [[_cell(record, column) for column in columns] for record in records],
            "unshown": len(rows) - len(records),
            "file": name,
        }

    def _save(self, table: Table) -> str:
        """Add a table's CSV file under a plain name that is not taken, and return the name."""
        words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=\d)\.(?=\d)", "p", table.title.lower()))
        stem = "-".join(words)[:_MAX_NAME]
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        name = next(name for name in names if f"{FILES}/{name}.csv" not in self.files)
        content = BytesIO()
        # The byte order mark makes Excel read UTF-8.
        with TextIOWrapper(content, "utf-8-sig", errors="replace", newline="") as stream:
            write_csv(stream, [table.columns])
            write_csv(stream, (map(_stored, row) for row in table.rows))
            stream.flush()
            self.files[f"{FILES}/{name}.csv"] = content.getvalue()
        return name


def _head(column: str) -> str:
    if column in METRICS:
        return METRICS[column].label
    return column if "." in column else column[:1].upper() + column[1:]


def _stored(value: object) -> object:
    return None if isinstance(value, float) and isnan(value) else value


def _cell(record: dict[str, Any], column: str) -> str:
    value = record[column]
    if value is None:
        return ""
    if column in METRICS and isinstance(value, float):
        metric = METRICS[column]
        spread = record.get(metric.spread_key)
        return metric.text(value) + ("" if spread is None else f" ± {metric.digits(spread)}")
    text = printable(shown(value))
    return text if len(text) <= _MAX_CELL else f"{text[:_MAX_CELL]}…"

"""Prints folders of the sweep `specshield-table-3` as that table, with the paper's own row."""

import argparse
from collections import defaultdict
from pathlib import Path

from benchmarks.cells import Summary, average, percent, print_table
from hedgerow.experiments.sweep_folder import RESULTS, CellFolder, read_sweep

ATTACKS = ("none", "fang", "lie", "agr-tailored", "min-max", "min-sum", "fl-mmr")
# Hu et al., Table III, the SpecShield row.
PUBLISHED = {
    "mnist": (95.41, 97.12, 96.45, 94.89, 93.57, 94.37, 94.49),
    "fashion-mnist": (86.08, 87.66, 84.72, 85.16, 84.29, 84.54, 80.34),
    "cifar10": (80.46, 79.64, 78.34, 80.94, 76.12, 78.13, 72.34),
    "tiny-imagenet": (51.07, 47.26, 46.58, 48.42, 45.76, 46.83, 40.64),
}

Runs = dict[int, Summary]
"""By seed."""
Rows = dict[str, dict[str, Runs]]


def gather(folders: list[Path]) -> dict[str, Rows]:
    """Map data set, defence and attack to the runs that have a result."""
    tables: dict[str, Rows] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    sweeps = {folder: read_sweep(folder) for folder in folders}
    settings = {
        ", ".join(f"{key}={value}" for key, value in sorted(s.overrides.items()) if key != "seed")
        for s in sweeps.values()
    }
    if len(settings) > 1:
        raise SystemExit(f"these folders differ in their settings: {' / '.join(settings)}")
    print(f"Changed from the presets: {settings.pop() or 'nothing'}\n")
    for folder, sweep in sweeps.items():
        for cell in sweep.cells:
            if (found := CellFolder(folder, cell.name)).status in RESULTS:
                data, defense, attack = (cell.labels[a] for a in ("data", "defense", "attack"))
                tables[data][defense][attack][cell.labels["seed"]] = found.summary
    for rows in tables.values():
        rows["oracle"] = dict.fromkeys(ATTACKS, rows["oracle"]["any"])
        rows["oracle"]["none"] = rows["fedavg"]["none"]  # with nobody to drop, it is FedAvg
    return tables


def _cell(runs: Runs) -> str:
    stalled = any(summary["status"] != "completed" for summary in runs.values())
    return percent(list(runs.values())) + " (stalled)" * stalled if runs else "not run"


def _gap(ours: Runs, oracle: Runs) -> str:
    """In points, over the seeds that both have."""
    if not (seeds := ours.keys() & oracle.keys()):
        return "not run"
    first, second = (average([runs[s] for s in seeds], "accuracy") for runs in (ours, oracle))
    return f"{100 * (first - second):+.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    for data, rows in gather(parser.parse_args().folders).items():
        lines = [
            [defense, max(map(len, row.values())), *(_cell(row[attack]) for attack in ATTACKS)]
            for defense, row in rows.items()
        ]
        gaps = [_gap(rows["specshield"][attack], rows["oracle"][attack]) for attack in ATTACKS]
        lines.append(["specshield less the oracle", "", *gaps])
        lines.append(["SpecShield as published", "", *(f"{p:.1f}" for p in PUBLISHED[data])])
        print_table([data, "seeds", *ATTACKS], lines)


if __name__ == "__main__":
    main()

"""Whether the `attacks` harm their targets, and the `defenses` stop an attack, on the digits."""

from benchmarks.cells import Cell, Study, Summary, percent, print_table

SETTING = {"clients": 20, "rounds": 20, "attack.fraction": 0.2}
SEEDS = (1, 2, 3)
SKEWED = {"data.partition": "classes", "data.classes-per-client": 2}

# Each attack, the rule that it was made for, and what else it needs.
ATTACKS: list[tuple[str, str, Cell]] = [
    ("lie", "krum", {"attack.z": 1.5}),
    ("lie", "median", {"attack.z": 1.5}),
    ("fang", "trimmed-mean", {}),
    ("fang", "krum", {"attack.target": "krum"}),
    ("agr-tailored", "multi-krum", {}),
    ("min-max", "median", {}),
    ("min-sum", "median", {}),
    ("ipm", "fedavg", {}),
    ("sign-flip", "fedavg", {}),
    ("gaussian", "fedavg", {}),
    ("same-value", "fedavg", {}),
    ("scale", "fedavg", {}),
    ("label-flip", "fedavg", {}),
    ("train-then-poison", "fedavg", {}),
    ("fake-response", "fedavg", {}),
    ("fl-mmr", "fedavg", {}),
    ("poisonedfl", "fedavg", {}),
    ("mimic", "median", SKEWED),
    ("badnets", "fedavg", {}),
    ("ftrojan", "fedavg", {"attack.rate": 0.3}),
]
# Each defence and an attack of the kind that it was made to stop.
DEFENSES: list[tuple[Cell, str]] = [
    *(
        ({"defense.name": name}, "sign-flip")
        for name in (
            "median",
            "trimmed-mean",
            "krum",
            "multi-krum",
            "bulyan",
            "fltrust",
            "dnc",
            "freqfed",
            "feddmc",
            "recess",
            "geometric-median",
            "centered-clipping",
            "caf",
            "signguard",
            "specshield",
        )
    ),
    ({"defense.name": "specshield-paper"}, "gaussian"),
    ({"defense.name": "flame"}, "badnets"),
    ({"defense.name": "foolsgold"}, "poisonedfl"),
    *(({"defense.name": "fedavg", "steps.names": step}, "gaussian") for step in ("clip", "arc")),
    *(
        ({"defense.name": "median", "steps.names": step}, "gaussian")
        for step in ("nnm", "bucketing")
    ),
]


def _seeds(*parts: Cell) -> list[Cell]:
    keys = {key: value for part in (SETTING, *parts) for key, value in part.items()}
    return [{**keys, "seed": seed} for seed in SEEDS]


def _scores(runs: list[Summary]) -> str:
    backdoor = (
        f", backdoor {percent(runs, 'backdoor_accuracy')}" if "backdoor_accuracy" in runs[0] else ""
    )
    return percent(runs) + backdoor


def attacks(study: Study) -> None:
    cells = {}
    for row, (attack, rule, extra) in enumerate(ATTACKS):
        data = {key: value for key, value in extra.items() if key.startswith("data.")}
        cells[row, "none"] = _seeds({"defense.name": rule, "attack.name": "none"}, data)
        cells[row, "attacked"] = _seeds({"defense.name": rule, "attack.name": attack}, extra)
    results = study.run(cells)
    print_table(
        ["attack", "rule", "no attack", "attacked"],
        (
            [a, rule, _scores(results[row, "none"]), _scores(results[row, "attacked"])]
            for row, (a, rule, _) in enumerate(ATTACKS)
        ),
    )


def defenses(study: Study) -> None:
    results = study.run(
        {
            (row, which): _seeds(keys, {"attack.name": attack})
            for row, (defense, attack) in enumerate(DEFENSES)
            for which, keys in (("fedavg", {"defense.name": "fedavg"}), ("defended", defense))
        }
    )
    print_table(
        ["defence", "attack", "fedavg", "defended"],
        (
            [
                " + ".join(reversed(defense.values())),
                attack,
                _scores(results[row, "fedavg"]),
                _scores(results[row, "defended"]),
            ]
            for row, (defense, attack) in enumerate(DEFENSES)
        ),
    )


PARTS = {part.__name__: part for part in (attacks, defenses)}

if __name__ == "__main__":
    chosen_study = Study(__doc__, PARTS)
    PARTS[chosen_study.part](chosen_study)

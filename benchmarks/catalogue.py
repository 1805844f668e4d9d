"""Whether the `attacks` harm their targets, and the `defenses` stop an attack, on the digits."""

from benchmarks.cells import Cell, Study, Summary, percent, print_table

SEEDS = (1, 2, 3)
SETTING = {"clients": 20, "rounds": 15, "attack.fraction": 0.2}
# The subtle attacks hide in the spread of honest updates, which the digits need skew to have.
HARD = {"attack.fraction": 0.4, "data.partition": "classes", "data.classes-per-client": 3}

# Each attack, FedAvg or the rule that it was made for, and its options.
ATTACKS: list[tuple[str, str, Cell]] = [
    ("lie", "multi-krum", {}),
    ("fang", "trimmed-mean", {}),
    ("fang", "krum", {"attack.target": "krum"}),
    *((name, "multi-krum", {}) for name in ("agr-tailored", "min-max", "min-sum")),
    ("mimic", "median", {}),
    *(
        (name, "fedavg", {})
        for name in (
            "ipm",
            "sign-flip",
            "gaussian",
            "same-value",
            "scale",
            "label-flip",
            "train-then-poison",
            "fake-response",
            "poisonedfl",
            "fl-mmr",
            "badnets",
            "ftrojan",
        )
    ),
    ("fl-mmr", "fedavg", {"attack.factor": 1.0}),
    ("ftrojan", "fedavg", {"attack.rate": 0.5, "attack.magnitude": 200}),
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
        assumes = "krum" in rule or rule == "trimmed-mean"
        data = HARD | ({"defense.assumed-fraction": 0.4} if assumes else {})
        cells[row, "none"] = _seeds({"defense.name": rule, "attack.name": "none"}, data)
        cells[row, "attacked"] = _seeds({"defense.name": rule, "attack.name": attack}, data, extra)
    results = study.run(cells)
    print_table(
        ["attack", "rule", "no attack", "attacked"],
        (
            [
                " ".join([a, *(f"{k}={v}" for k, v in extra.items())]),
                rule,
                _scores(results[row, "none"]),
                _scores(results[row, "attacked"]),
            ]
            for row, (a, rule, extra) in enumerate(ATTACKS)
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

"""The SpecShield study: `tune` the printed algorithm, `screen` every cell, `confirm` some."""

import random
from itertools import product
from statistics import mean

from benchmarks.cells import Cell, Study, Summary, percent, print_table, with_rates

SETTING = {
    "clients": 50,
    "rounds": 20,
    "data.beta": 0.5,
    "model.name": "mlp",
    "train.lr": 0.05,
    "train.epochs": 1,
    "train.batch-size": 64,
}
TUNING_SEED, SCREENING_SEED, CONFIRMING_SEEDS = 100, 1, (2, 3, 4)
DATA = ("mnist", "fashion-mnist")
FRACTIONS = (0.2, 0.6, 0.8)
FORGERS = (
    "lie",
    "fang",
    "agr-tailored",
    "min-max",
    "min-sum",
    "ipm",
    "sign-flip",
    "gaussian",
    "same-value",
)
TRAINERS = ("label-flip", "train-then-poison")
PAPER_OPTIONS = {
    "epsilon": (0.0001, 0.001, 0.01, 0.05),
    "before": ("global", "sent", "upload"),
    "scale-features": ("none", "ratio", "spread"),
    "radius": (0.5, 1.0, 2.0, 3.0),
    "min-samples": (2, 3, 5),
    "noise": ("refuse", "admit", "cluster"),
    "rank-on": ("raw", "standardised"),
    "aggregate": ("probed", "probe-removed", "unprobed"),
}

Threat = tuple[str, str, float]  # data, attack, fraction


def cell(defense: str, threat: Threat, seed: int, changes: Cell | None = None) -> Cell:
    data, attack, fraction = threat
    keys: Cell = {"defense.name": defense, "data.name": data, "seed": seed}
    if defense == "oracle" and attack != "none":
        attack = "same-value"  # the oracle ignores attackers, so the cheapest attack serves for all
    if attack == "lie":
        keys["attack.z"] = 1.5  # six times the formula's shift at a fifth of the clients
    if defense == "multi-krum":
        keys["defense.assumed-fraction"] = min(fraction, 0.46) or 0.2  # the truth, where it can be
    return {
        **SETTING,
        **keys,
        "attack.name": attack,
        "attack.fraction": fraction,
        **(changes or {}),
    }


def tune(study: Study) -> None:
    """Search the printed algorithm's options on a short schedule, then retry the best in full."""
    draw = random.Random(0).choice
    drawn = [{f"defense.{k}": draw(v) for k, v in PAPER_OPTIONS.items()} for _ in range(48)]
    threats = [("none", 0.0), ("min-sum", 0.2), ("fang", 0.6)]
    for rounds, keep in ((4, 5), (20, 5)):
        results = study.run(
            {
                index: [
                    cell(
                        "specshield-paper",
                        ("fashion-mnist", *threat),
                        TUNING_SEED,
                        {**options, "rounds": rounds},
                    )
                    for threat in threats
                ]
                for index, options in enumerate(drawn)
            }
        )
        best = sorted(results, key=lambda index: -mean(map(_merit, results[index])))[:keep]
        print_table(
            [*PAPER_OPTIONS, *(f"{name} {fraction}" for name, fraction in threats)],
            ([*drawn[i].values(), *(with_rates([s]) for s in results[i])] for i in best),
        )
        drawn = [drawn[index] for index in best]
        threats += [("lie", 0.2), ("ipm", 0.8)]


def _merit(summary: Summary) -> float:
    return float(summary["accuracy"] + (summary["tpr"] or 0) - summary["fpr"])


def _threats(data: str, attacks: tuple[str, ...]) -> list[Threat]:
    return [(data, attack, fraction) for fraction, attack in product(FRACTIONS, attacks)]


def screen(study: Study) -> None:
    defenses = ("oracle", "specshield", "specshield-paper", "multi-krum")
    for data in DATA:
        threats = [(data, "none", 0.0), *_threats(data, FORGERS + TRAINERS)]
        results = study.run(
            {(t, d): [cell(d, t, SCREENING_SEED)] for t in threats for d in defenses}
        )
        print_table(
            [data, "attack", *defenses],
            (
                [f"{t[2]:.0%}", t[1], percent(results[t, "oracle"])]
                + [with_rates(results[t, defense]) for defense in defenses[1:]]
                for t in threats
            ),
        )


def confirm(study: Study) -> None:
    """Repeat no attack, and the largest share of forgers, on fresh seeds and with more skew."""
    threats = [(data, *threat) for data in DATA for threat in (("none", 0.0), ("lie", 0.8))]
    cases = [*product(threats, (0.5, 0.3))]
    results = study.run(
        {
            (t, beta, d): [cell(d, t, seed, {"data.beta": beta}) for seed in CONFIRMING_SEEDS]
            for (t, beta), d in product(cases, ("oracle", "specshield"))
        }
    )
    print_table(
        ["data", "attack", "beta", "oracle", "specshield"],
        (
            [
                t[0],
                f"{t[2]:.0%} {t[1]}",
                beta,
                percent(results[t, beta, "oracle"]),
                with_rates(results[t, beta, "specshield"]),
            ]
            for t, beta in cases
        ),
    )


def clusters(study: Study) -> None:
    """What the clusters add where evidence is weak: 100 clients, one step each on the digits."""
    weak = {"clients": 100, "rounds": 10, "attack.name": "gaussian", "attack.fraction": 0.5}
    weak |= {"train.epochs": 1, "train.batch-size": 64}
    results = study.run(
        {
            company: [{**weak, "defense.company": company, "seed": seed} for seed in range(1, 11)]
            for company in (0.0, 1.0)
        }
    )
    print_table(
        ["defense.company", "TPR %", "FPR %"],
        (
            [company, percent(runs, "tpr"), percent(runs, "fpr")]
            for company, runs in results.items()
        ),
    )


PARTS = {part.__name__: part for part in (tune, screen, confirm, clusters)}

if __name__ == "__main__":
    chosen_study = Study(__doc__, PARTS)
    PARTS[chosen_study.part](chosen_study)

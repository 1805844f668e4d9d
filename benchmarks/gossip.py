"""The gossip study: the paper's `tables`, `lpe-tsr` (`default`, `short`, `variations`), `dro`."""

from itertools import count, islice, product

from benchmarks.cells import Cell, Study, Summary, average, percent, print_table, with_rates

FASHION = {"preset": "lpe-tsr-fashion-mnist", "data.name": "fashion-mnist", "report-every": 2000}
SPAM = {"preset": "db-robust-spambase", "data.name": "spambase", "report-every": 1000}
SHORT = {**FASHION, "rounds": 1000}
FEW_ATTACKS = ("none", "sign-flip", "scale 0.9")
SEEDS = (1, 2, 3)  # the guards were tuned on seeds 100 and 101
PRINTED_ATTACKS = ("gaussian", "sign-flip", "lie", "same-value")
PARTITIONS = ("iid", "classes")
# The paper's baselines are told how many of a node's neighbours attack.
RULES: dict[str, Cell] = {
    "median": {"defense.name": "median"},
    "trimmed mean": {"defense.name": "trimmed-mean", "defense.assumed-count": "oracle"},
    "Krum": {"defense.name": "krum", "defense.assumed-count": "oracle"},
    "LPE-TSR": {"defense.name": "lpe-tsr-paper"},
}
WEAKER_DRO = {"dro.lambda": 15.0, "dro.lr": 0.01}
ATTACK_FREE = {"defense.name": "oracle", "attack.name": "same-value"}

# Zhang, Xu and Tian. Columns: ERM, then `RULES`.
TABLE_1 = {
    ("gaussian", "iid"): (82.32, 82.21, 82.31, 82.31, 82.41),
    ("gaussian", "classes"): (82.27, 82.01, 82.15, 81.83, 82.20),
    ("sign-flip", "iid"): (82.32, 79.71, 79.20, 82.31, 82.40),
    ("sign-flip", "classes"): (82.27, 74.62, 73.20, 81.83, 82.20),
    ("lie", "iid"): (82.32, 82.19, 82.33, 82.15, 82.37),
    ("lie", "classes"): (82.27, 81.10, 81.85, 79.88, 81.12),
    ("same-value", "iid"): (82.32, 79.79, 79.22, 82.19, 82.40),
    ("same-value", "classes"): (82.27, 74.82, 73.29, 10.00, 82.20),
}
TABLE_2 = {
    ("", "none"): (93.48, 92.11, 93.02, 92.83, 92.89),
    ("", "gaussian"): (54.35, 91.92, 92.44, 93.94, 92.60),
    ("", "sign-flip"): (52.55, 91.59, 90.95, 91.20, 92.57),
    ("", "lie"): (92.63, 91.26, 92.24, 91.20, 92.57),
    ("", "same-value"): (91.12, 91.66, 91.59, 91.79, 92.11),
    ("_l1", "none"): (90.92, 90.60, 91.20, 92.21, 91.20),
    ("_l1", "gaussian"): (54.95, 90.61, 90.89, 91.10, 90.59),
    ("_l1", "sign-flip"): (52.45, 90.60, 90.05, 91.41, 90.51),
    ("_l1", "lie"): (67.95, 90.13, 90.69, 91.08, 91.18),
    ("_l1", "same-value"): (89.94, 90.50, 90.60, 91.12, 89.89),
    ("_l2", "none"): (68.03, 71.54, 71.28, 68.70, 71.69),
    ("_l2", "gaussian"): (52.90, 71.39, 71.62, 71.24, 71.50),
    ("_l2", "sign-flip"): (50.65, 71.63, 71.59, 71.25, 71.07),
    ("_l2", "lie"): (67.95, 71.84, 71.80, 71.18, 71.81),
    ("_l2", "same-value"): (71.13, 71.83, 72.19, 71.23, 71.51),
}


def _beside(runs: list[Summary], key: str, published: float, margin: float) -> str:
    """Ours / the paper's, starred where they differ by more than the margin."""
    misses = abs(100 * average(runs, key) - published) > margin
    return f"{percent(runs, key)} / {published:.1f}" + " \\*" * misses


def _suits_krum(seed: int) -> bool:
    from hedgerow.errors import ConditionError
    from hedgerow.experiments.keys import resolve

    try:  # the graph does not depend on the data
        resolve({**FASHION, **RULES["Krum"], "data.name": "digits", "seed": seed}).check()
    except ConditionError:
        return False
    return True


def tables(study: Study) -> None:
    [seed] = islice(filter(_suits_krum, count(1)), 1)
    cells = {}
    for attack, partition in TABLE_1:
        base = {**FASHION, "seed": seed, "data.partition": partition}
        cells[attack, partition, "ERM"] = [base | ATTACK_FREE]
        cells |= {
            (attack, partition, r): [base | RULES[r] | {"attack.name": attack}] for r in RULES
        }
    results, columns = study.run(cells), ["ERM", *RULES]
    print(f"Table I, seed {seed}\n")
    print_table(
        ["attack", "data", *columns],
        (
            [
                *row,
                *(
                    _beside(results[*row, c], "accuracy", p, 1.0)
                    for c, p in zip(columns, published, strict=True)
                ),
            ]
            for row, published in TABLE_1.items()
        ),
    )
    _table_2(study)
    _weaker_dro(study)


def _weaker_dro(study: Study) -> None:
    """Table II without attackers, at a fifth of the printed perturbation. A diagnosis only."""
    base = {**SPAM, "seed": 1, "attack.name": "none", "clients": 100, **WEAKER_DRO}
    results = study.run({rule: [base | keys] for rule, keys in RULES.items()})
    print_table(
        ["λ = 15, no attack", *RULES],
        (
            [f"accuracy{shift}"]
            + [
                _beside(results[r], f"accuracy{shift}", p, 1.5)
                for r, p in zip(
                    RULES, TABLE_2[shift.removesuffix("_mild"), "none"][1:], strict=True
                )
            ]
            for shift in ("", "_l1_mild", "_l2")
        ),
    )


def _table_2(study: Study) -> None:
    rules = {"ERM": {"defense.name": "fedavg", "dro.steps": 0}, **RULES}
    results = study.run(
        {
            (attack, rule): [
                {
                    **SPAM,
                    **keys,
                    "seed": 1,
                    "attack.name": attack,
                    "clients": 100 if attack == "none" else 110,
                }
            ]
            for attack, (rule, keys) in product(("none", *PRINTED_ATTACKS), rules.items())
        }
    )
    print("Table II, seed 1\n")
    print_table(
        ["score", "attack", *rules],
        (
            [f"accuracy{shift}", attack]
            + [
                _beside(results[attack, r], f"accuracy{shift}", p, 1.5)
                for r, p in zip(rules, TABLE_2[shift.removesuffix("_mild"), attack], strict=True)
            ]
            for shift, attack in product(("", "_l1", "_l1_mild", "_l2"), ("none", *PRINTED_ATTACKS))
        ),
    )


def _attacks(*names: str) -> dict[str, Cell]:
    """Read names such as `scale 0.6` as an attack and its factor."""
    cells: dict[str, Cell] = {}
    for label in names:
        name, _, factor = label.partition(" ")
        cells[label] = {"attack.name": name} | ({"attack.factor": float(factor)} if factor else {})
    return cells


def _against_dsgd(study: Study, title: str, base: Cell, attacks: dict[str, Cell]) -> None:
    """Compare `lpe-tsr` with DSGD among the honest nodes of the same graph."""
    cells = {}
    for label, attack in attacks.items():
        # With no attack, the attackers' nodes are deleted, as in the paper.
        size = {"clients": 10} if label == "none" else {}
        dsgd = {"defense.name": "fedavg", **attack} if label == "none" else ATTACK_FREE
        for rule, keys in (("dsgd", dsgd), ("ours", attack)):
            cells[label, rule] = [{**base, **size, **keys, "seed": seed} for seed in SEEDS]
    results = study.run(cells)
    rows = []
    for label in attacks:
        dsgd_runs, ours = results[label, "dsgd"], results[label, "ours"]
        gap = 100 * (average(ours, "accuracy") - average(dsgd_runs, "accuracy"))
        rows.append(
            [
                label,
                percent(dsgd_runs),
                with_rates(ours),
                percent(ours, "worst_accuracy"),
                f"{gap:+.1f}",
            ]
        )
    print_table([title, "attack-free DSGD", "lpe-tsr", "worst node", "gap"], rows)


def default(study: Study) -> None:
    scales = [f"scale {factor}" for factor in (0.01, 0.6, 0.9, 1.5, 10)]
    everything = _attacks(
        "none", *PRINTED_ATTACKS, "isolation", "dissensus", "own-classes", *scales
    )
    _against_dsgd(study, "4 classes a node", {**FASHION, "data.partition": "classes"}, everything)
    _against_dsgd(study, "IID", {**FASHION, "data.partition": "iid"}, _attacks(*PRINTED_ATTACKS))


def short(study: Study) -> None:
    """Table I's graph and a ring, on a tenth of its schedule."""
    sideways = {"creep, sideways": {"attack.name": "creep", "attack.sideways": True}}
    _against_dsgd(study, "random graph", SHORT, _attacks(*FEW_ATTACKS, "creep 0.5") | sideways)
    ring = {**SHORT, "topology.name": "ring", "attack.fraction": 0.1}
    _against_dsgd(study, "ring, one attacker", ring, _attacks(*FEW_ATTACKS, "dissensus") | sideways)


def variations(study: Study) -> None:
    """Another model and another graph."""
    mlp = {
        **FASHION,
        "rounds": 500,
        "model.name": "mlp",
        "train.lr": 0.2,
        "train.weight-decay": 0.001,
    }
    _against_dsgd(study, "MLP", mlp, _attacks("sign-flip", "scale 0.9"))
    regular = {**SHORT, "topology.name": "k-regular"}
    _against_dsgd(study, "4-regular", regular, _attacks(*FEW_ATTACKS, "dissensus"))


def dro(study: Study) -> None:
    base = {**SPAM, "clients": 100, "attack.name": "none", "defense.name": "fedavg", "rounds": 1000}
    trainings: dict[str, Cell] = {
        "plain": {"dro.steps": 0},
        "DRO, λ = 15": WEAKER_DRO,
        "DRO, λ = 3": {},
    }
    budgets = (0.1, 0.3, 0.5, 1.0)
    results = study.run(
        {
            (t, q): [{**base, **keys, "shift.q": q, "seed": seed} for seed in SEEDS]
            for (t, keys), q in product(trainings.items(), budgets)
        }
    )
    rows = [["none", 0, *(percent(results[t, budgets[0]]) for t in trainings)]]
    for shift, q in product(("l1", "l1_mild", "l2"), budgets):
        rows.append([shift, q, *(percent(results[t, q], f"accuracy_{shift}") for t in trainings)])
    print_table(["shift", "q", *trainings], rows)


PARTS = {part.__name__: part for part in (tables, default, short, variations, dro)}

if __name__ == "__main__":
    chosen_study = Study(__doc__, PARTS)
    PARTS[chosen_study.part](chosen_study)

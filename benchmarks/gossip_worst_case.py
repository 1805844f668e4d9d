"""The worst attack on `lpe-tsr` and its rivals: `screen` on one seed, `confirm` on fresh ones."""

from itertools import product

from benchmarks.cells import Cell, Study, percent, print_table
from benchmarks.gossip import ATTACK_FREE, FASHION, PARTITIONS, SEEDS

ROUNDS, TUNING_SEED = 150, 100
# BALANCE cannot start from zero, so nobody does.
BASE = FASHION | {"clients": 10, "attack.fraction": 0.2, "model.random-start": True}
BASE |= {"rounds": ROUNDS, "report-every": ROUNDS}

GOALS = ("fixed", "relabel", "apart", "against", "cloaked")
PLAIN = ("gaussian", "sign-flip", "same-value", "lie", "isolation", "dissensus", "own-classes")
CLOAKED = {"attack.name": "searched", "attack.goal": "cloaked"}
ATTACKS: dict[str, Cell] = {
    **{name: {"attack.name": name} for name in (*PLAIN, "creep")},
    "creep, sideways": {"attack.name": "creep", "attack.sideways": True},
    "scale 0.9": {"attack.name": "scale", "attack.factor": 0.9},
    **{f"searched, {goal}": {"attack.name": "searched", "attack.goal": goal} for goal in GOALS},
    "cloaked sleepers": CLOAKED | {"attack.start": ROUNDS // 2},
    "cloaked on and off": CLOAKED | {"attack.period": 10},
}
NO_ATTACK = {"attack.name": "none"}
TUNED_AGAINST = ("searched, relabel", "searched, cloaked")

# A rival gets its best setting for each split of the data. `lpe-tsr` keeps its defaults.
SETTINGS: dict[str, list[Cell]] = {
    "lpe-tsr": [{}],
    "clipped-gossip": [{"radius": radius} for radius in (0.03, 0.1, 0.2, 0.3, 0.6)],
    "balance": [
        {"gamma": gamma, "kappa": kappa}
        for gamma, kappa in ((0.1, 0.0), (0.3, 1.0), (1.0, 1.0), (1.0, 2.5), (2.0, 3.0))
    ],
    "ubar": [
        {"shortlist": share, "own-share": own}
        for share, own in ((0.4, 0.5), (0.8, 0.5), (1.0, 0.5), (0.6, 0.8), (1.0, 0.2))
    ],
    "ios": [
        {"assumed-count": "oracle"},
        *({"assumed-count": count} for count in (1, 2)),
        *({"assumed-fraction": share} for share in (0.35, 0.49)),
    ],
}

Contest = tuple[str, str]
"""A partition and a rule."""


def _cell(contest: Contest, setting: Cell, attack: Cell, seed: int = TUNING_SEED) -> Cell:
    partition, rule = contest
    defense = {f"defense.{key}": value for key, value in {"name": rule, **setting}.items()}
    return {**BASE, "data.partition": partition, **defense, **attack, "seed": seed}


def _tuned(study: Study) -> dict[Contest, Cell]:
    """Each rule's setting with the best worst case."""
    contests = list(product(PARTITIONS, SETTINGS))
    results = study.run(
        {
            (contest, index): [_cell(contest, setting, ATTACKS[a]) for a in TUNED_AGAINST]
            for contest in contests
            for index, setting in enumerate(SETTINGS[contest[1]])
        }
    )
    worst = {key: min(run["accuracy"] for run in runs) for key, runs in results.items()}
    # In rising order, so that the best is the last one written.
    return {c: SETTINGS[c[1]][index] for c, index in sorted(worst, key=worst.__getitem__)}


def screen(study: Study) -> tuple[dict[Contest, Cell], dict[Contest, str]]:
    """Return the settings chosen, and the worst attack on each."""
    tuned = _tuned(study)
    results = study.run(
        {(c, a): [_cell(c, tuned[c], ATTACKS[a])] for c, a in product(tuned, ATTACKS)}
    )
    for partition in PARTITIONS:
        contests = [(partition, rule) for rule in SETTINGS]
        settings = [", ".join(f"{k} {v}" for k, v in tuned[c].items()) for c in contests]
        rows = [[a, *(percent(results[c, a]) for c in contests)] for a in ATTACKS]
        print_table([partition, *SETTINGS], [["setting", *settings], *rows])
    return tuned, {c: min(ATTACKS, key=lambda a: results[c, a][0]["accuracy"]) for c in tuned}


def confirm(study: Study) -> None:
    tuned, worst = screen(study)
    for partition in reversed(PARTITIONS):
        contests, oracle = [(partition, rule) for rule in SETTINGS], (partition, "oracle")
        trials = {(c, worst[c]): ATTACKS[worst[c]] for c in contests}
        trials |= {(c, "none"): NO_ATTACK for c in contests} | {(oracle, "none"): ATTACK_FREE}
        results = study.run(
            {
                (c, a): [_cell(c, tuned.get(c, {}), keys, seed) for seed in SEEDS]
                for (c, a), keys in trials.items()
            }
        )
        rows = [["oracle", percent(results[oracle, "none"]), "", "", ""]]
        for c in contests:
            scores = (percent(results[c, worst[c]], key) for key in ("accuracy", "worst_accuracy"))
            rows.append([c[1], percent(results[c, "none"]), worst[c], *scores])
        print_table([partition, "no attack", "worst attack", "accuracy", "worst node"], rows)


PARTS = {"screen": screen, "confirm": confirm}

if __name__ == "__main__":
    chosen_study = Study(__doc__, PARTS)
    PARTS[chosen_study.part](chosen_study)

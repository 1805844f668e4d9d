"""Attackers who know the defence: `tune` the rivals, `screen` every pair, `confirm` the worst."""

from itertools import product

from benchmarks.cells import Cell, Study, Summary, average, percent, print_table, with_rates

SETTING = {
    "clients": 50,
    "rounds": 20,
    "data.name": "fashion-mnist",
    "data.beta": 0.5,
    "data.max-train": 12_800,
    "data.max-test": 4_000,
    "model.name": "mlp",
    "train.lr": 0.1,
    "train.epochs": 1,
    "train.batch-size": 32,
}
SHORT = {"data.max-train": 6_400, "data.max-test": 2_000, "train.lr": 0.15}
SCREEN = SHORT | {"rounds": 10}
TUNING_SEED, SCREENING_SEED, CONFIRMING_SEEDS = 100, 1, (4, 5)
CALM_SEEDS = (6, 7)
SCREENED_SHARE = 0.3
DATA = ("fashion-mnist", "mnist")


def _attack(name: str, **options: object) -> Cell:
    keys = {"name": name, "probe_aware": True, **options}
    return {f"attack.{key.replace('_', '-')}": value for key, value in keys.items()}


AS_THEY_COME = (
    *("fang", "agr-tailored", "min-max", "min-sum", "ipm", "sign-flip", "gaussian", "same-value"),
    *("scale", "mimic", "fl-mmr", "poisonedfl", "badnets", "ftrojan", "label-flip", "label-merge"),
    *("train-then-poison", "profile-match"),
)
ATTACKS = {
    **{name: _attack(name) for name in AS_THEY_COME},
    "lie": _attack("lie", z=1.5),
    "fake-response": _attack("fake-response", probe_aware=False),
    "lie, noisy": _attack("lie", z=1.5, noise=1.0, claim=10),
    "min-sum, disguised": _attack("min-sum", disguise=0.5, claim=10),
    "label-merge, sleeping": _attack("label-merge", start=16, claim=10),
    "train-then-poison, on and off": _attack("train-then-poison", start=3, period=2, claim=10),
    "label-flip, returning": _attack("label-flip", rejoin=True, claim=10),
    **{
        f"searched {direction}": _attack("searched", direction=direction, rejoin=True)
        for direction in ("unit", "std", "bias", "flip", "merge")
    },
    "searched prior": _attack("searched", direction="prior"),
}
BACKDOORS = {
    "badnets": _attack("badnets", factor=1.0),
    "model replacement": _attack("badnets"),
    "ftrojan": _attack("ftrojan", magnitude=400.0, rate=0.5, factor=5.0),
    "ftrojan, faint": _attack("ftrojan", magnitude=200.0, rate=0.5),
    "badnets, noisy": _attack("badnets", factor=1.0, noise=1.0),
}

TOLD_THE_SHARE = ("trimmed-mean", "krum", "multi-krum", "bulyan", "dnc", "caf")
TUNED = ("median", "trimmed-mean", "multi-krum", "dnc", "caf", "geometric-median")
TUNED += ("centered-clipping", "flame", "signguard")
OTHERS = (
    "krum",
    "bulyan",
    "freqfed",
    "feddmc",
    "recess",
    "foolsgold",
    "specshield-paper",
    "fedavg",
)
STEPS = ("", "clip", "arc,nnm")
TUNING_ATTACKS = ("label-merge", "min-sum, disguised", "train-then-poison")

Defenses = dict[str, Cell]


def cell(defense: Cell, attack: Cell, share: float, seed: int, changes: Cell | None = None) -> Cell:
    """A rule that assumes a share of attackers is told the truth, as far as it can take it."""
    keys = {**SETTING, **attack, "attack.fraction": share, "seed": seed, **defense}
    name = defense["defense.name"]
    if name in TOLD_THE_SHARE:
        keys["defense.assumed-fraction"] = min(share, 0.22 if name == "bulyan" else 0.46)
    if "nnm" in str(defense.get("steps.names")):
        keys["steps.assumed-fraction"] = share
    if name == "specshield-paper" and attack["attack.name"] == "profile-match":
        keys["attack.target"] = name
    keys |= changes or {}
    if "attack.start" in keys:  # it is given for the full length
        keys["attack.start"] = -(-keys["attack.start"] * keys["rounds"] // SETTING["rounds"])
    return keys


def _rule(name: str, steps: str = "") -> Cell:
    return {"defense.name": name} | ({"steps.names": steps} if steps else {})


def _oracle(share: float, seed: int, changes: Cell) -> Cell:
    return cell(_rule("oracle"), _attack("same-value"), share, seed, changes)


def _loss(runs: list[Summary], oracle: list[Summary]) -> float:
    return 100 * (average(oracle, "accuracy") - average(runs, "accuracy"))


def _tuned(study: Study) -> tuple[Defenses, dict[tuple[str, str], float]]:
    """Give each rival the steps under which its worst accuracy is highest."""
    results = study.run(
        {
            (name, steps): [
                cell(_rule(name, steps), ATTACKS[attack], SCREENED_SHARE, TUNING_SEED, SHORT)
                for attack in TUNING_ATTACKS
            ]
            for name, steps in product(TUNED, STEPS)
        }
    )
    worst = {key: min(run["accuracy"] for run in runs) for key, runs in results.items()}
    best = [max(product([name], STEPS), key=worst.__getitem__) for name in TUNED]
    return {
        name + f" after {steps}" * bool(steps): _rule(name, steps) for name, steps in best
    }, worst


def tune(study: Study) -> None:
    _, worst = _tuned(study)
    rows = ([name, *(f"{100 * worst[name, steps]:.1f}" for steps in STEPS)] for name in TUNED)
    print_table(["rule", "alone", *STEPS[1:]], rows)


def _screened(study: Study) -> tuple[Defenses, dict[str, dict[str, float]]]:
    """Return the defences, and the points that each loses to each attack, worst first."""
    defenses = _tuned(study)[0] | {name: _rule(name) for name in (*OTHERS, "fltrust", "specshield")}
    cells = {
        (defense, attack): [cell(keys, ATTACKS[attack], SCREENED_SHARE, SCREENING_SEED, SCREEN)]
        for (defense, keys), attack in product(defenses.items(), ATTACKS)
    }
    results = study.run({"oracle": [_oracle(SCREENED_SHARE, SCREENING_SEED, SCREEN)], **cells})
    losses = {}
    for defense in defenses:
        lost = {attack: _loss(results[defense, attack], results["oracle"]) for attack in ATTACKS}
        losses[defense] = dict(sorted(lost.items(), key=lambda item: -item[1]))
    return defenses, dict(sorted(losses.items(), key=lambda item: max(item[1].values())))


def screen(study: Study) -> None:
    _, losses = _screened(study)
    print_table(
        ["defence", "worst", "second", "third"],
        (
            [defense, *(f"{loss:.1f} {attack}" for attack, loss in [*lost.items()][:3])]
            for defense, lost in losses.items()
        ),
    )
    print_table(
        ["attack", "specshield"], ([a, f"{x:.1f}"] for a, x in losses["specshield"].items())
    )


def confirm(study: Study) -> None:
    """Each defence meets its own three worst attacks, and the default meets label flipping too."""
    defenses, losses = _screened(study)
    rivals = [name for name in losses if name not in ("specshield", "fltrust")][:3]
    worst = {name: [*losses[name]][:3] for name in ("specshield", *rivals)}
    worst["specshield"] = [*dict.fromkeys([*worst["specshield"], "label-flip"])]
    settings = [*product((0.2, 0.4), DATA, (0.5, 0.3, 0.1))]
    cells: dict[object, list[Cell]] = {}
    for setting in settings:
        share, changes = setting[0], {"data.name": setting[1], "data.beta": setting[2]}
        cells[setting] = [_oracle(share, seed, changes) for seed in CONFIRMING_SEEDS]
        for name, attacks in worst.items():
            for attack in attacks:
                cells[setting, name, attack] = [
                    cell(defenses[name], ATTACKS[attack], share, seed, changes)
                    for seed in CONFIRMING_SEEDS
                ]
    results, rows = study.run(cells), []
    for setting in settings:
        oracle = results[setting]
        row = [f"{setting[0]:.0%}", *setting[1:], percent(oracle)]
        for name, attacks in worst.items():
            attack = max(attacks, key=lambda attack: _loss(results[setting, name, attack], oracle))
            row.append(f"{_shortfall(results[setting, name, attack], oracle)} {attack}")
        rows.append([*row, _shortfall(results[setting, "specshield", "label-flip"], oracle)])
    print_table(["attackers", "data", "beta", "oracle", *worst, "specshield, label-flip"], rows)


def _shortfall(runs: list[Summary], oracles: list[Summary]) -> str:
    """The points lost, seed by seed."""
    pairs = zip(oracles, runs, strict=True)
    return percent([{"lost": best["accuracy"] - run["accuracy"]} for best, run in pairs], "lost")


def trusted(study: Study) -> None:
    """Three attackers in five, against a server with 100 examples."""
    defenses = {"specshield": _rule("specshield"), "fltrust": _rule("fltrust")}
    names = ("label-flip", "label-merge", "train-then-poison", "searched unit", "searched std")
    attacks = {name: ATTACKS[name] for name in names} | {"idle": _attack("scale", factor=0.01)}
    rows = []
    for data in DATA:
        changes = {"data.name": data}
        cells = {
            (name, attack): [
                cell(keys | {"defense.root-size": 100}, attacks[attack], 0.6, seed, changes)
                for seed in CONFIRMING_SEEDS
            ]
            for (name, keys), attack in product(defenses.items(), attacks)
        }
        results = study.run(
            {"oracle": [_oracle(0.6, seed, changes) for seed in CONFIRMING_SEEDS], **cells}
        )
        oracle = results["oracle"]
        rows += [
            [
                data,
                attack,
                percent(oracle),
                *(_shortfall(results[d, attack], oracle) for d in defenses),
            ]
            for attack in attacks
        ]
    print_table(["data", "attack", "oracle", *defenses], rows)


def backdoors(study: Study) -> None:
    """The oracle's model is the clean one: some triggered images fall in the target class too."""
    defenses, rows = ("oracle", "fedavg", "specshield"), []
    results = study.run(
        {
            (data, attack, name): [
                cell(_rule(name), keys, 0.2, seed, {"data.name": data}) for seed in CONFIRMING_SEEDS
            ]
            for data, (attack, keys), name in product(DATA, BACKDOORS.items(), defenses)
        }
    )
    for data, attack in product(DATA, BACKDOORS):
        runs = (results[data, attack, name] for name in defenses)
        rows.append(
            [data, attack, *(f"{percent(r)} / {percent(r, 'backdoor_accuracy')}" for r in runs)]
        )
    print_table(["data", "attack", *defenses], rows)


def calm(study: Study) -> None:
    """No attack, under more and more skew."""
    skews = {f"Dirichlet {beta}": {"data.beta": beta} for beta in (0.5, 0.3, 0.1)}
    skews["2 classes each"] = {"data.partition": "classes", "data.classes-per-client": 2}
    results = study.run(
        {
            (data, skew, name): [
                cell(_rule(name), _attack("none"), 0.0, seed, {"data.name": data, **changes})
                for seed in CALM_SEEDS
            ]
            for data, (skew, changes) in product(DATA, skews.items())
            for name in ("fedavg", "specshield")
        }
    )
    print_table(
        ["data", "skew", "fedavg", "specshield", "most refusals of one client"],
        (
            [
                d,
                s,
                percent(results[d, s, "fedavg"]),
                with_rates(results[d, s, "specshield"]),
                _most_refusals(results[d, s, "specshield"]),
            ]
            for d, s in product(DATA, skews)
        ),
    )


def _most_refusals(runs: list[Summary]) -> int:
    return max((sum(why.values()) for run in runs for why in run["refused"].values()), default=0)


def ablation(study: Study) -> None:
    variants = {
        "default": {},
        "DCT": {"defense.profile": "dct"},
        "raw": {"defense.profile": "raw"},
        "no clustering": {"defense.company": 0.0},
        "no second line": {"defense.second-line": False},
        **{
            f"paper, {profile}": {"defense.name": "specshield-paper", "defense.profile": profile}
            for profile in ("dwt", "dct", "raw")
        },
    }
    threats = {
        "60% min-max": (_attack("min-max", probe_aware=False), 0.6),
        "20% label-flip": (ATTACKS["label-flip"], 0.2),
        "20% badnets": (BACKDOORS["badnets"], 0.2),
        "20% ftrojan": (BACKDOORS["ftrojan"], 0.2),
    }
    results = study.run(
        {
            (variant, threat): [
                cell(_rule("specshield") | keys, *threats[threat], seed, SHORT)
                for seed in CONFIRMING_SEEDS
            ]
            for (variant, keys), threat in product(variants.items(), threats)
        }
    )

    def shown(runs: list[Summary]) -> str:
        backdoored = "backdoor_accuracy" in runs[0]
        return percent(runs, "backdoor_accuracy") if backdoored else with_rates(runs)

    rows = ([v, *(shown(results[v, threat]) for threat in threats)] for v in variants)
    print_table(["variant", *threats], rows)


PARTS = {
    part.__name__: part for part in (tune, screen, confirm, trusted, backdoors, calm, ablation)
}

if __name__ == "__main__":
    chosen_study = Study(__doc__, PARTS)
    PARTS[chosen_study.part](chosen_study)

"""Gossip rules and attacks, for several receivers at once, against one-node definitions."""

from math import exp

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm as gaussian

from hedgerow.attacks import ATTACKS, EdgeView
from hedgerow.attacks.pulls import fixed_direction, strongest_pull, usual_distance
from hedgerow.defenses import DEFENSES, Context, Inbox, Outcome
from hedgerow.defenses.allowance import allowances, probed_moves
from hedgerow.defenses.base import Local
from hedgerow.experiments.keys import resolve
from hedgerow.gossip.adversary import Adversary
from hedgerow.gossip.nodes import Nodes
from hedgerow.layout import Layout

GENERATOR = torch.Generator().manual_seed(0)
MODELS = 1 + 0.25 * torch.randn(10, 400, generator=GENERATOR).double()
MODELS = 1 + (MODELS - 1) * torch.linspace(0.3, 1.2, 10)[:, None]
SOURCES = torch.stack([torch.randperm(10, generator=GENERATOR)[:8] for _ in range(3)])
HEARD = torch.arange(8) < torch.tensor([[8], [7], [5]])
WEIGHTS = torch.nn.functional.normalize(
    (0.5 + torch.rand(3, 8, generator=GENERATOR).double()) * HEARD, p=1
)
LAYOUT = Layout.of({"weight": np.zeros((4, 99)), "bias": np.zeros(4)})
GOSSIP_RULES = [
    name for name, rule in DEFENSES.items() if "gossip" in rule.modes and name != "oracle"
]
norm = np.linalg.norm


def score(layers, *_):
    return layers[0][..., 0].sigmoid()


def mix(name, models=MODELS, heard=HEARD, state=None, scorer=score, step=0.1, **options):
    inbox = Inbox(models, range(10), SOURCES, heard, WEIGHTS)
    before = models[SOURCES[:, 0]] - step * torch.eye(400)[1]
    context = Context(3, before, LAYOUT, b"", state=state or {}, local=Local(10, scorer))
    return DEFENSES[name](**options)(inbox, context)


def lpe_tsr_paper(x, w):
    scores = score([torch.tensor(x)]).numpy()
    kept = scores > scores.mean()
    return softmax(scores[kept] / 0.1) @ x[kept]


def clipped_gossip(x, w):
    return x[0] + sum(
        wj * (xj - x[0]) * min(1, 5 / norm(xj - x[0])) for xj, wj in zip(x[1:], w[1:], strict=True)
    )


def balance(x, w):
    near = [xj for xj in x[1:] if norm(xj - x[0]) <= 0.36 * exp(-0.3) * norm(x[0])]
    return (x[0] + np.mean(near, axis=0)) / 2 if near else x[0]


def ubar(x, w):
    near = sorted(x[1:], key=lambda xj: norm(xj - x[0]))[: max(1, int(0.4 * (len(x) - 1)))]
    good = [xj for xj in near if xj[0] >= x[0][0]] or [max(near, key=lambda xj: xj[0])]
    return (x[0] + np.mean(good, axis=0)) / 2


def ios(x, w):
    for _ in range(2):
        farthest = 1 + norm(x[1:] - np.average(x, 0, w), axis=1).argmax()
        x, w = np.delete(x, farthest, 0), np.delete(w, farthest)
    return np.average(x, 0, w)


def trimmed(x, w):
    return np.vstack([x[:1], np.sort(x[1:], axis=0)[1:-1]]).mean(0)


@pytest.mark.parametrize(
    ("name", "options", "definition"),
    [
        ("fedavg", {}, lambda x, w: w @ x),
        ("lpe-tsr-paper", {}, lpe_tsr_paper),
        ("clipped-gossip", {"radius": 5.0}, clipped_gossip),
        ("balance", {"gamma": 0.36}, balance),
        ("ubar", {}, ubar),
        ("ios", {"assumed_count": 2}, ios),
        ("trimmed-mean", {"assumed_count": 1}, trimmed),
    ],
)
def test_rules(name, options, definition):
    for row, result in enumerate(mix(name, **options).aggregate):
        places = HEARD[row]
        expected = definition(MODELS[SOURCES[row, places]].numpy(), WEIGHTS[row, places].numpy())
        assert result.numpy() == pytest.approx(expected, abs=1e-6)


def test_among_good_neighbours_the_default_is_a_softmax_of_scores():
    level = MODELS.index_fill(1, torch.tensor(1), 1.0)  # so that nobody echoes the node's step
    result = mix("lpe-tsr", level, step=100.0).aggregate[0].numpy()
    models = level[SOURCES[0]]
    assert result == pytest.approx(np.average(models, 0, WEIGHTS[0] * score([models]).exp()))


def test_even_a_majority_moves_a_node_only_twenty_of_its_own_steps():
    models = MODELS + 1000
    models[SOURCES[0, 0]] = 1.0
    moved = mix("lpe-tsr", models).aggregate[0] - 1
    assert 0 < moved.norm() <= 20 * 0.1


def test_the_default_carries_on_from_a_state_without_accounts():
    state = mix("lpe-tsr").state
    outcome = mix("lpe-tsr", state={key: state[key] for key in ("step", "leaning")})
    assert outcome.state.keys() == state.keys()
    assert outcome.aggregate.isfinite().all()


def test_the_least_suspect_neighbour_is_never_refused_for_its_leaning():
    leaning = torch.ones(3, 2, 8).double()
    leaning[:, :, 2] = 0.9
    refused = mix("lpe-tsr", state={"leaning": leaning}, step=1.0).refused
    left_out = torch.stack(list(refused.values())).any(dim=0)
    assert (HEARD & ~left_out)[0].nonzero().flatten().tolist() == [0, 2]


def test_a_steady_pull_gets_no_further_than_tolerance_times_the_median():
    moves = torch.eye(7)[None, :, None].repeat(1, 1, 2, 1)
    moves[:, 6] *= 1.4  # short enough for any one round
    others, sums, let_in = torch.arange(7)[None] > 0, torch.zeros_like(moves), 0
    for _ in range(100):
        shares, sums = allowances(moves, others, torch.tensor([[1.2]]), sums)
        let_in += shares[0]
    assert let_in.tolist() == pytest.approx([100] * 6 + [100 * 1.2 / 1.4], rel=1e-3)


def test_rare_probes_go_blind_to_the_inputs_of_the_nodes_own_steps():
    inputs = torch.linalg.qr(torch.randn(99, 4, generator=GENERATOR)).Q.T
    pulls, state = torch.zeros(1, 3, 400), {}
    pulls[0, 1:, :99] = inputs[2:]  # the steps span the first of these, and not the second
    for number in range(1, 11):
        step = torch.zeros(1, 400)
        step[0, :396] = (torch.randn(4, 3, generator=GENERATOR) @ inputs[:3]).flatten() / 100
        context = Context(number, step, LAYOUT, b"key", state=state)
        layers = [pulls[..., span].clone() for span in LAYOUT.spans.values()]
        moves, probes = probed_moves(layers, torch.ones(1, 3), step, context)
        state = {"probes": probes}
    (_, common, rare) = moves[0].norm(dim=2) / 8**0.5
    assert [common[0], *rare] == pytest.approx([1, 1, 1], abs=0.6)
    assert common[1] < 0.02


@pytest.mark.parametrize("name", GOSSIP_RULES)
@pytest.mark.parametrize("value", [0.0, 2.0])
@pytest.mark.parametrize("alone", [False, True])
def test_ties_and_empty_neighbourhoods_leave_the_model_as_it_is(name, value, alone):
    heard = HEARD & (torch.arange(8) == 0) if alone else HEARD
    models = torch.full_like(MODELS, value)
    outcome = mix(name, models, heard, scorer=lambda m, *_: torch.ones(m[0].shape[:2]), step=0.0)
    assert outcome.aggregate.numpy() == pytest.approx(value)
    assert all(tensor.isfinite().all() for tensor in outcome.state.values())


@pytest.mark.parametrize(
    "name", ["lpe-tsr", "clipped-gossip", "balance", "ubar", "ios", "median", "krum"]
)
def test_the_largest_floats_move_nobody_far(name):
    models = MODELS.float()
    models[SOURCES[0, 1]] = 3e38
    outcome = mix(name, models)
    assert outcome.aggregate[0].abs().max() < 3
    assert all(tensor[0].isfinite().all() for tensor in outcome.state.values())


HOSTILE = HEARD & torch.tensor(
    [[0, 1, 0, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0, 0, 0], [0, 1, 1, 1, 0, 0, 0, 0]], dtype=torch.bool
)


NOISE = torch.randn(int(HOSTILE.sum()), 400, generator=GENERATOR)


def forge(name, **options):
    inbox = Inbox(MODELS, range(10), SOURCES, HEARD & ~HOSTILE, WEIGHTS)
    attack = ATTACKS[name](**{**ATTACKS[name].gossip_defaults, **options})
    return attack.per_receiver(
        EdgeView(inbox, HOSTILE, lambda: torch.eye(400)[:3], lambda: NOISE, None, None)
    ).numpy()


@pytest.mark.parametrize("row", range(3))
def test_attacks(row):
    honest = (HEARD & ~HOSTILE)[row]
    x, w = MODELS[SOURCES[row, honest]].numpy(), WEIGHTS[row, honest].numpy()
    theirs = WEIGHTS[row, HOSTILE[row]].sum().item()
    assert forge("sign-flip")[row] == pytest.approx(-10 * x.mean(0))
    assert forge("scale", factor=0.6)[row] == pytest.approx(0.6 * x.mean(0))
    assert forge("own-classes")[row] == pytest.approx(x.mean(0) + 30 * np.eye(400)[row])
    assert not forge("same-value").any()
    assert w @ x + theirs * forge("isolation")[row] == pytest.approx(x[0])
    assert forge("dissensus")[row] == pytest.approx(x[0] - 1.5 * w @ (x - x[0]) / theirs)
    usual = np.sort(norm(x[1:] - x[0], axis=1))[(len(x) - 2) // 2]
    assert norm(forge("creep")[row] - x.mean(0)) == pytest.approx(usual / 2)
    assert (forge("creep", sideways=True)[row] - x.mean(0)) @ x[0] == pytest.approx(0, abs=1e-9)

    degree, attackers = int(HEARD[row].sum()) - 1, int(HOSTILE[row].sum())
    supporters = (degree + 1) // 2 - attackers
    z = gaussian.ppf((degree - supporters) / degree) if supporters > 0 else 1.5
    std = x[1:].std(0, ddof=1) if len(x) > 2 else 0
    assert forge("lie")[row] == pytest.approx(x[1:].mean(0) + z * std)


def test_gaussian_noise_is_fresh_on_each_edge():
    noise = forge("gaussian")
    assert len(noise) == HOSTILE.sum()
    assert (noise.mean(), noise.std()) == pytest.approx((0, 30), abs=1.5)


@pytest.mark.parametrize("multiple", [0.1, 0.7, 9])
def test_the_search_ends_just_inside_what_a_rule_admits(multiple):
    def rehearse(models):
        far = (models - view.mean).norm(dim=1, keepdim=True) > multiple * usual_distance(view)
        return Outcome(view.mean.where(far, models), {"far": far & HOSTILE})

    inbox = Inbox(MODELS, range(10), SOURCES, HEARD & ~HOSTILE, WEIGHTS)
    view = EdgeView(inbox, HOSTILE, None, None, None, lambda: rehearse)
    pulls = (strongest_pull(view, "fixed") - view.mean) / usual_distance(view)
    reach = (pulls * torch.nn.functional.normalize(fixed_direction(view))).sum(dim=1)
    assert ((0.8 * multiple < reach) & (reach <= multiple)).all()


SPARSE = {"mode": "gossip", "clients": 12, "attack.fraction": 0.1, "topology.p": 0.3}
SPARSE |= {"model.name": "linear", "data.partition": "classes", "device": "cpu"}


def test_a_rehearsal_on_the_same_sample_and_secret_foretells_the_round(monkeypatch):
    # With a whole shard as the sample, only the secret sets the two apart.
    monkeypatch.setattr("hedgerow.gossip.nodes.simulation_secret", lambda seed: b"")
    config, foretold = resolve({**SPARSE, "attack.name": "creep", "defense.samples": 999}), []

    class Rehearsing(type(config.attack)):
        def per_receiver(self, view):
            rehearse = view.rehearsal()
            rehearse(view.relabel(view.mean))
            models = super().per_receiver(view)
            foretold.extend(rehearse(models).aggregate)
            return models

    protocol = config.protocol()
    nodes = Nodes(protocol, config.blocks()[0])
    adversary = Adversary(Rehearsing(factor=3), protocol.network, protocol.task, 0, nodes)
    for number in range(1, 6):
        foretold.clear()
        nodes.step(number)
        nodes.mix(number, adversary.forge(number, nodes.outgoing()))
    assert 0 < len(foretold) < len(nodes.nodes)
    assert (torch.stack(foretold)[:, None] - nodes.progress.models).norm(dim=2).amin(1).max() < 1e-5


def test_the_default_holds_a_ring_together_under_dissensus(run):
    keys = {**SPARSE, "topology.name": "ring", "topology.p": "", "attack.name": "dissensus"}
    keys |= {"rounds": 100, "report-every": 100}
    ours, oracle = (run({**keys, "defense.name": name}).summary for name in ("lpe-tsr", "oracle"))
    assert ours["worst_accuracy"] > oracle["worst_accuracy"] - 0.05


def test_attackers_at_rest_pass_on_the_neighbourhoods_mean():
    config = resolve({**SPARSE, "attack.name": "scale", "attack.start": 2, "attack.period": 1})
    protocol = config.protocol()
    nodes = Nodes(protocol, config.blocks()[0])
    nodes.step(1)
    adversary = Adversary(config.attack, protocol.network, protocol.task, 0)
    asleep, awake, resting = (adversary.forge(n, nodes.outgoing()).models for n in (1, 2, 3))
    assert asleep.any()
    assert torch.equal(asleep, resting)
    assert torch.equal(10 * asleep, awake)


def test_flipped_models_cannot_hold_nodes_of_low_degree_near_zero(run):
    keys = {"mode": "gossip", "clients": 8, "seed": 1, "rounds": 60, "report-every": 60}
    keys |= {"model.name": "linear", "attack.name": "sign-flip", "attack.fraction": 0.25}
    assert run(keys).summary["accuracy"] > 0.8

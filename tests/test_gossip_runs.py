"""Whole gossip runs, in this process."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from flwr.app import Array

from hedgerow.client_app import blocks, gossip
from hedgerow.errors import HedgerowError
from hedgerow.experiments.keys import resolve
from hedgerow.gossip.sampler import Sampler
from hedgerow.gossip.scoring import Scorer
from hedgerow.tasks.classifier import build_classifier
from tests.conftest import assert_same_gossip
from tests.stops import interrupted_after

GOSSIP = {"mode": "gossip", "clients": 12, "attack.fraction": 0.17, "model.name": "linear"}
GOSSIP |= {"rounds": 150, "report-every": 50, "data.partition": "classes"}
SHORT = {**GOSSIP, "rounds": 6, "report-every": 3}


def test_dsgd_equals_a_plain_loop_over_nodes(run):
    keys = {
        **SHORT,
        "attack.name": "none",
        "defense.name": "fedavg",
        "train.batch-size": 999,
        "model.name": "mlp",
    }
    finished, config = run(keys), resolve({**keys, "device": "cpu"})
    task, edges = config.task(), config.protocol().network.edges
    mixing = torch.zeros(12, 12)
    mixing[edges.receivers, edges.senders] = torch.tensor(edges.weights).float()
    modules = [copy.deepcopy(task.module) for _ in range(12)]
    for _ in range(6):
        stepped = []
        for module, shard in zip(modules, task.shards, strict=True):
            loss = torch.nn.functional.cross_entropy(
                module(task.train.inputs[shard]), task.train.labels[shard]
            )
            pairs = zip(
                module.parameters(),
                torch.autograd.grad(loss, list(module.parameters())),
                strict=True,
            )
            stepped.append(torch.cat([(p - 0.2 * g).detach().flatten() for p, g in pairs]))
        mixed = mixing @ torch.stack(stepped)
        for module, vector in zip(modules, mixed, strict=True):
            torch.nn.utils.vector_to_parameters(vector, module.parameters())

    saved = safetensors.numpy.load(finished.model)
    assert saved["1.weight"][5] == pytest.approx(modules[5][1].weight.detach().numpy(), abs=1e-5)
    accuracies = [
        (m(task.test.inputs).argmax(1) == task.test.labels).double().mean().item() for m in modules
    ]
    spread = (mixed - mixed.mean(0)).square().sum(1).mean().sqrt().item()
    scores = [finished.summary[key] for key in ("accuracy", "worst_accuracy", "disagreement")]
    assert scores == pytest.approx([np.mean(accuracies), min(accuracies), spread], abs=3e-3)


@pytest.mark.parametrize("measure", ["accuracy", "loss"])
@pytest.mark.parametrize("classes", [2, 10])
def test_local_scores_equal_plain_torch(measure, classes):
    config = resolve({**SHORT, "model.name": "cnn", "device": "cpu"})
    task = config.task()
    task = replace(task, train=replace(task.train, labels=task.train.labels % classes))
    task = replace(task, classifier=build_classifier(config.model, (1, 8, 8), classes, 0))
    models = 0.1 * torch.randn(2, 3, task.layout.size, generator=torch.Generator().manual_seed(0))
    layers = [models[..., span] for span in task.layout.spans.values()]
    scores = Scorer(task, Sampler(task, 0), np.array([0, 4]), (), {})(layers, measure, 999, 1.0)
    module, shard = copy.deepcopy(task.module), task.shards[4]
    torch.nn.utils.vector_to_parameters(models[1, 2], module.parameters())
    logits, labels = module(task.train.inputs[shard]), task.train.labels[shard]
    expected = {
        "accuracy": (logits.argmax(1) == labels).float().mean(),
        "loss": -torch.nn.functional.cross_entropy(logits, labels),
    }
    assert scores[1, 2].item() == pytest.approx(expected[measure].item(), abs=1e-5)


@pytest.mark.parametrize(
    ("attack", "factor"),
    [
        *((name, "") for name in ("gaussian", "sign-flip", "same-value", "own-classes")),
        ("dissensus", 3),
        ("scale", 0.6),
        ("scale", 1.5),
    ],
)
def test_the_default_stops_what_harms_plain_dsgd(run, attack, factor):
    keys = {**GOSSIP, "attack.name": attack, "attack.factor": factor}
    ours, plain = run(keys).summary, run({**keys, "defense.name": "fedavg"}).summary
    assert ours["accuracy"] > max(0.92, plain["accuracy"] + 0.01)
    assert ours["tpr"] > 0.8
    assert ours["fpr"] < 0.05


@pytest.mark.parametrize(
    "keys",
    [
        *({"defense.name": name} for name in ("lpe-tsr-paper", "clipped-gossip", "ubar", "median")),
        *({"defense.name": name, "defense.assumed-count": 2} for name in ("ios", "trimmed-mean")),
        {"defense.name": "balance", "model.random-start": True},
    ],
    ids=lambda keys: keys["defense.name"],
)
def test_every_other_rule_stops_noise_that_wrecks_dsgd(run, keys):
    noisy = {**GOSSIP, "attack.name": "gaussian", "data.partition": "iid", "rounds": 50}
    assert run({**noisy, **keys}).summary["accuracy"] > 0.85
    assert run({**noisy, "defense.name": "fedavg"}).summary["accuracy"] < 0.3


@pytest.mark.parametrize("topology", ["ring", "line"])
def test_rings_and_lines_make_progress(run, topology):
    # Alone, a node with 4 of the 10 classes could not pass 0.45.
    summary = run(
        {**GOSSIP, "attack.name": "none", "topology.name": topology, "rounds": 400}
    ).summary
    assert summary["accuracy"] > 0.8
    assert summary["worst_accuracy"] > 0.55


@pytest.mark.parametrize("attack", ["sign-flip", "same-value", "own-classes"])
def test_one_honest_neighbour_among_four_is_enough(run, attack):
    keys = {
        **GOSSIP,
        "clients": 20,
        "topology.name": "k-regular",
        "attack.name": attack,
        "attack.fraction": 0.2,
        "rounds": 300,
    }
    assert (6, 4, 3) in resolve(keys).protocol().network.neighbourhoods()
    assert run(keys).summary["worst_accuracy"] > 0.88


def test_krum_on_a_ring_does_not_just_keep_its_own_model(run):
    keys = {**GOSSIP, "attack.name": "none", "topology.name": "ring", "defense.name": "krum"}
    assert run(keys).summary["fpr"] < 0.7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"defense.name": "balance"}, "model.random-start"),
        (
            {"defense.name": "trimmed-mean", "defense.assumed-count": 1, "topology.name": "ring"},
            "n > 2f, but n = 2",
        ),
    ],
)
def test_rules_that_would_isolate_every_node_are_refused(run, keys, message):
    with pytest.raises(HedgerowError, match=message):
        run({**SHORT, "attack.name": "none", **keys})


def test_resuming_on_another_graph_is_refused(run, tmp_path):
    edges, out = tmp_path / "edges", str(tmp_path / "run")
    edges.write_text("0 1\n1 2\n")
    run(
        {
            **SHORT,
            "attack.name": "none",
            "clients": 3,
            "topology.name": "edge-list",
            "topology.path": str(edges),
            "out": out,
        }
    )
    (tmp_path / "other").write_text("0 2\n1 2\n")
    with pytest.raises(HedgerowError, match="not the one"):
        run({"out": out, "resume": True, "topology.path": str(tmp_path / "other")})


def test_rates_are_over_edges_into_honest_nodes(run):
    keys = {**SHORT, "defense.name": "oracle"}
    finished, network = run(keys), resolve(keys).protocol().network
    expected = np.isin(network.edges.receivers[network.hostile], network.honest).sum()
    assert (finished.summary["tpr"], finished.summary["fpr"]) == (1, 0)
    assert sum(r["a known attacker"] for r in finished.summary["refused"].values()) == 6 * expected


@pytest.mark.parametrize("attack", ["gaussian", "lie", "none"])
def test_one_host_equals_several(run, attack):
    keys = {**SHORT, "attack.name": attack, "topology.p": 0.4}
    assert_same_gossip(run(keys), run({**keys, "hosts": 3}, hosts=2))


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_resumed_run_equals_an_unbroken_one(run, tmp_path, hosts):
    keys = {
        **GOSSIP,
        "attack.name": "scale",
        "attack.factor": 0.9,
        "rounds": 30,
        "report-every": 10,
        "hosts": hosts,
    }
    with interrupted_after(10):
        run({**keys, "out": str(tmp_path)})
    assert (
        run({"out": str(tmp_path), "resume": True}).model == run({**keys, "report-every": 30}).model
    )


def test_a_failed_condition_names_its_node_before_training(run, tmp_path):
    with pytest.raises(
        HedgerowError, match=r"at node 0, with 2 neighbours: krum needs n >= 2f \+ 3"
    ):
        run(
            {
                **SHORT,
                "attack.name": "none",
                "topology.name": "ring",
                "defense.name": "krum",
                "defense.assumed-count": 1,
                "out": str(tmp_path / "run"),
            }
        )
    assert not (tmp_path / "run").exists()


def spoil(monkeypatch, change):
    """Make the first host's answers pass through `change`."""
    run_nodes = gossip.run_nodes

    def spoiled(config, content):
        reply = run_nodes(config, content)
        if content[blocks.TURN]["block"] == 0:
            change(reply)
        return reply

    monkeypatch.setattr(gossip, "run_nodes", spoiled)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (None, "sent no model"),
        (np.zeros(1, np.float32), "its model has shape (1,), not (650,)"),
        (np.full(650, np.nan, np.float32), "its model is not finite"),
    ],
)
def test_a_neighbours_bad_model_is_dropped_with_a_reason(run, monkeypatch, model, reason):
    def change(reply):
        del reply[blocks.MAIL]["0"]
        reply[blocks.MAIL]["11"] = Array(np.full(650, np.nan, np.float32))  # not this host's node
        if model is not None:
            reply[blocks.MAIL]["0"] = Array(model)

    spoil(monkeypatch, change)
    keys = {
        **SHORT,
        "attack.name": "none",
        "topology.name": "ring",
        "defense.name": "fedavg",
        "hosts": 2,
    }
    assert run(keys).summary["refused"] == {"0": {reason: 6}}


def test_a_crashed_host_costs_only_its_nodes_and_skips_broken_conditions(run, monkeypatch):
    spoil(monkeypatch, lambda reply: 1 / 0)
    finished = run(
        {
            **SHORT,
            "attack.name": "none",
            "topology.name": "ring",
            "defense.name": "multi-krum",
            "hosts": 2,
        }
    )
    assert "ZeroDivisionError" in finished.rounds[0]["failed_hosts"]["0"]
    assert finished.summary["refused"]["5"]["sent no model"] == 6
    assert finished.summary["refused"]["7"] == {
        "round skipped: multi-krum needs n >= 2f + 3, but n = 2, f = 0": 6
    }


def test_an_overflowing_attack_leaves_every_model_finite(run):
    finished = run(
        {**SHORT, "defense.name": "fedavg", "attack.name": "scale", "attack.factor": 1e30}
    )
    assert any(
        "its model is not finite" in reasons for reasons in finished.summary["refused"].values()
    )
    assert all(
        np.isfinite(stack).all() for stack in safetensors.numpy.load(finished.model).values()
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("defense", ["lpe-tsr", "lpe-tsr-paper", "median", "krum", "ubar", "ios"])
def test_a_gpu_agrees_with_the_cpu(run, defense):
    keys = {**SHORT, "defense.name": defense, "attack.name": "lie", "dro.steps": 2, "shift.q": 0.3}
    on_gpu, on_cpu = run({**keys, "device": "cuda"}), run(keys)
    assert on_gpu.summary["accuracy"] == pytest.approx(on_cpu.summary["accuracy"], abs=0.03)

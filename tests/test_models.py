"""Users' own modules and the optimizers, against plain torch."""

import copy
import sys
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn.functional import cross_entropy

from hedgerow.errors import HedgerowError
from hedgerow.experiments.keys import resolve
from hedgerow.tasks.classifier import ModelSettings, build_classifier
from hedgerow.tasks.data import DataSettings
from hedgerow.tasks.dro import DroSettings
from hedgerow.tasks.models import MODELS
from hedgerow.tasks.sgd import Sgd, TrainSettings
from hedgerow.tasks.shifts import ShiftSettings, survive_ascent
from hedgerow.tasks.task import load_task
from hedgerow.tasks.training import Job, draw_batches, train, train_nodes
from tests.stops import interrupted_after

OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
}
SMALL = {"clients": 5, "data.max-train": 300, "data.partition": "iid", "train.epochs": 1}
GOSSIP = {"mode": "gossip", "clients": 5, "data.partition": "iid", "topology.name": "complete"}


def own(name):
    return name if name in MODELS else f"tests.own_models:{name}"


def task_of(name, clients=3):
    data = DataSettings(max_train=150)
    return load_task(data, ModelSettings(name=own(name)), clients, 0, "cpu")


def jobs_of(task, shards, size=16):
    generator, start = np.random.default_rng(0), task.vector(task.initial)
    return [Job(start, draw_batches(s, 2, size, generator), (n,)) for n, s in enumerate(shards)]


def plain_loop(task, batches, optimizer):
    module = task.classifier.replica().module.train()
    optimizer = optimizer(module.parameters())
    for rows in batches:
        optimizer.zero_grad()
        cross_entropy(module(task.train.inputs[rows]), task.train.labels[rows]).backward()
        optimizer.step()
    return module.state_dict()


def assert_same(task, vector, statistics, expected):
    ours = task.parameters(vector) | {name: statistics[name] for name in task.classifier.statistics}
    assert ours.keys() == task.initial.keys()
    for name, tensor in ours.items():
        torch.testing.assert_close(tensor, expected[name], atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    "name", ["mlp", "cnn", "plain", "normalised", "Recurrent", "Odd", "reusing", "Closing"]
)
def test_training_equals_a_plain_loop_with_torch_optim(name, optimizer):
    task = task_of(name)
    assert task.classifier.habits.stacks == (name in ("mlp", "cnn", "plain"))
    jobs = jobs_of(task, [np.arange(21), np.arange(21, 64), np.arange(64, 96)])
    settings = TrainSettings(optimizer=optimizer, weight_decay=0.1)
    trained = train(task, jobs, lambda: Sgd(task, settings), 0.01)
    theirs = partial(OPTIMIZERS[optimizer], lr=0.01, weight_decay=0.1)
    for job, vector in zip(jobs, trained, strict=True):
        expected = plain_loop(task, [batch[batch >= 0] for batch in job.batches], theirs)
        assert_same(task, vector, job.statistics, expected)
        assert (vector != job.start).double().mean() > 0.9


@pytest.mark.parametrize("name", ["mlp", "normalised"])
def test_a_gossip_node_keeps_its_moments_and_statistics_and_survives_divergence(name):
    task, rows = task_of(name), torch.arange(48).view(3, 2, 8)
    sgd, shares = Sgd(task, TrainSettings(optimizer="adam", weight_decay=0.1)), torch.ones(2, 8) / 8
    models = task.vector(task.initial).repeat(2, 1)
    models[0] = 1e30
    state = first = models, sgd.private(models)
    for batch in rows:
        state = train_nodes(task, sgd, state, [(batch, shares)], 0.01, [(0,), (1,)])
    expected = plain_loop(task, rows[:, 1], partial(torch.optim.Adam, lr=0.01, weight_decay=0.1))
    assert_same(task, state[0][1], {key: stack[1] for key, stack in state[1].items()}, expected)
    assert torch.equal(state[0][0], models[0])
    assert all(torch.equal(stack[0], first[1][key][0]) for key, stack in state[1].items())


def test_a_lone_last_row_joins_its_epoch_and_a_lone_client_leaves_the_statistics_alone():
    task = task_of("normalised")
    odd, lone = jobs = jobs_of(task, [np.arange(17), np.arange(1)])
    trained = train(task, jobs, lambda: Sgd(task, TrainSettings()), 0.1)
    epochs = odd.batches[odd.batches >= 0].reshape(2, 17)
    expected = plain_loop(task, epochs, partial(torch.optim.SGD, lr=0.1))
    assert_same(task, trained[0], odd.statistics, expected)
    assert all(
        np.array_equal(lone.statistics[name], task.initial[name]) for name in lone.statistics
    )
    assert not torch.equal(trained[1], lone.start)


def test_the_dro_ascent_is_not_counted_in_the_statistics():
    task = task_of("normalised")
    [job] = jobs_of(task, [np.arange(32)])
    train(task, [job], lambda: Sgd(task, TrainSettings(), DroSettings()), 0.1)
    assert job.statistics["2.num_batches_tracked"] == 4


@pytest.mark.parametrize("name", ["dropping", "Recomputing"])
def test_dropout_follows_the_key_and_not_the_threads(name):
    task, untouched = task_of(name), torch.get_rng_state()
    assert task.classifier.habits.threads == (name == "dropping")
    [job] = jobs_of(task, [np.arange(96)], size=8)

    def trained(keys, threads):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            jobs = [Job(job.start, job.batches, (key,)) for key in keys]
            return train(task, jobs, lambda: Sgd(task, TrainSettings()), 0.1)
        finally:
            torch.set_num_threads(before)

    alone = torch.cat([trained([key], 1) for key in range(4)])
    # A module that trains in turn uses both threads for each sum, which rounds differently.
    rounding = 0 if task.classifier.habits.threads else 1e-6
    torch.testing.assert_close(trained(range(4), 2), alone, atol=rounding, rtol=0)
    assert not torch.allclose(alone[0], alone[1], atol=1e-3)
    assert torch.equal(torch.get_rng_state(), untouched)


@pytest.mark.parametrize("name", ["dropping", "Odd"])
def test_a_run_saves_a_state_dict_that_scores_as_it_reported(run, name):
    keys = {**SMALL, "rounds": 6, "model.name": own(name), "attack.name": "label-flip"}
    finished, task = run(keys), resolve({**keys, "device": "cpu"}).task()
    module, saved = copy.deepcopy(task.module), safetensors.torch.load(finished.model)
    module.load_state_dict(saved)
    logits = module.eval()(task.test.inputs.clone())
    loss = cross_entropy(logits, task.test.labels).item()
    assert finished.rounds[-1]["loss"] == pytest.approx(loss, abs=1e-5)
    assert loss < finished.rounds[0]["loss"]
    if name == "Odd":
        assert torch.equal(saved["frozen.weight"], task.module.frozen.weight)
        assert not {"frozen.weight", "second.weight", "offset"} & task.initial.keys()
        assert saved["level"] != 0
    else:
        admitting = sum(bool(line["admitted"]) for line in finished.rounds)
        assert saved["2.num_batches_tracked"] == 4 * admitting


def test_the_server_takes_the_median_of_the_clients_statistics(run):
    keys = {**SMALL, "rounds": 1, "model.name": own("Odd"), "attack.name": "none"}
    keys |= {"defense.name": "fedavg", "train.batch-size": 999}
    task = resolve({**keys, "device": "cpu"}).task()
    optimizer = partial(torch.optim.SGD, lr=0.2)
    levels = torch.stack([plain_loop(task, [rows], optimizer)["level"] for rows in task.shards])
    saved = safetensors.torch.load(run(keys).model)["level"]
    assert saved.item() == pytest.approx(levels.median().item(), rel=1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        {**SMALL, "rounds": 3, "defense.name": "median"},
        {**GOSSIP, "rounds": 6, "report-every": 2, "hosts": 2, "train.optimizer": "adam"},
    ],
    ids=["central", "gossip"],
)
def test_a_run_resumed_on_other_hosts_is_bit_identical(run, keys, tmp_path):
    keys = {**keys, "model.name": own("dropping")}
    unbroken = run(keys)
    with interrupted_after(keys.get("report-every", 1)):
        run({**keys, "out": str(tmp_path)})
    again = {"out": str(tmp_path), "resume": True, "model.name": keys["model.name"]}
    assert run(again, hosts=3).model == unbroken.model


def test_gossip_scores_each_node_with_its_own_statistics(run):
    keys = {**GOSSIP, "rounds": 30, "report-every": 15, "model.name": own("normalised")}
    finished = run({**keys, "train.optimizer": "momentum", "shift.q": 1e-6, "shift.steps": 1})
    task, saved = resolve({**keys, "device": "cpu"}).task(), safetensors.torch.load(finished.model)
    assert saved["2.num_batches_tracked"].tolist() == [30] * len(saved.pop("nodes"))
    module, accuracies = copy.deepcopy(task.module).eval(), []
    for node in range(4):
        module.load_state_dict({name: stack[node] for name, stack in saved.items()})
        accuracies.append((module(task.test.inputs).argmax(1) == task.test.labels).double().mean())
    for key in ("accuracy", "accuracy_l2"):
        assert finished.summary[key] == pytest.approx(np.mean(accuracies), abs=2e-3)
    assert finished.summary["accuracy"] > 0.75
    assert finished.summary["tpr"] > 0.9


def test_a_module_of_linear_layers_is_not_taken_for_affine():
    task = task_of("Bent")
    inputs, labels = task.test.inputs.flatten(1), task.test.labels
    expected = survive_ascent(task.module, inputs, labels, "l2", 0.3, 3).double().mean().item()
    shifted = ShiftSettings(q=0.3, steps=3).accuracies(task, task.vector(task.initial)[None])
    assert shifted["accuracy_l2"] == pytest.approx(expected)


def test_resnet18_trains_as_a_plain_loop_does():
    task = task_of("resnet18")
    job = Job(task.vector(task.initial), draw_batches(np.arange(9), 1, 8, np.random.default_rng(0)))
    [trained] = train(task, [job], lambda: Sgd(task, TrainSettings()), 0.01)
    expected = plain_loop(task, [job.batches[job.batches >= 0]], partial(torch.optim.SGD, lr=0.01))
    assert_same(task, trained, job.statistics, expected)


@pytest.mark.parametrize(("side", "features"), [(32, 32), (64, 32), (96, 24)])
def test_resnet18_keeps_the_resolution_of_small_images(side, features):
    module = torch.nn.Sequential(*list(MODELS["resnet18"]((1, side, side), 3).children())[:4])
    assert module(torch.zeros(1, 1, side, side)).shape == (1, 64, features, features)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (own("too_wide"), r"shape \(1, 8, 8\).*3x64 and 784x10"),
        (own("too_few"), r"returns \(3, 7\), but 10 classes need logits of shape \(3, 10\)"),
        (own("paired"), "returns a tuple"),
        (own("all_frozen"), "no weights to train"),
        (own("unseeded"), "'first.weight' other values each time"),
        (own("only_one"), "each call must make new layers"),
        (own("forgetful"), "returned NoneType"),
        (own("demanding"), r"given shape = \(1, 8, 8\) and classes = 10.*heads"),
        (own("absent"), "has no attribute 'absent'"),
        (own("np"), "must name a function"),
        ("nowhere_at_all:make", "set model.path"),
        ("models/net.py:make", "without .py"),
        ("resnet-18", "did you mean 'resnet18'"),
    ],
)
def test_a_model_that_cannot_serve_says_why(name, message):
    with pytest.raises(HedgerowError, match=message):
        build_classifier(ModelSettings(name=name), (1, 8, 8), 10, 0)


@pytest.mark.parametrize("module", ["my_net", "code"])
def test_a_file_in_the_working_directory_is_found_from_anywhere(tmp_path, monkeypatch, module):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for width in (3, 4):
        folder = tmp_path / str(width)
        folder.mkdir()
        (folder / f"beside_{width}.py").write_text(f"WIDTH = {width}")
        (folder / f"{module}.py").write_text(
            f"import torch, beside_{width} as beside\n"
            "def make(): return torch.nn.Linear(beside.WIDTH, 2)"
        )
        monkeypatch.chdir(folder)
        settings = resolve({"model.name": f"{module}:make"}).tables()["model"]
        monkeypatch.chdir(tmp_path)
        built = build_classifier(ModelSettings.model_validate(settings), (width,), 2, 0)
        assert built.initial["weight"].shape == (2, width)


def test_a_random_start_leaves_a_users_weights_alone():
    name = "hedgerow.tasks.models:_linear"  # it returns zeros, where a user's returns trained ones
    for given, is_redrawn in ((name, False), ("linear", True)):
        built = build_classifier(ModelSettings(name=given, random_start=True), (4,), 2, 0)
        assert built.initial["1.weight"].any() == is_redrawn


def test_each_optimizer_has_a_rate_that_suits_it():
    choices = [{}, {"optimizer": "momentum"}, {"momentum": 0.5}, {"optimizer": "adam"}]
    assert [TrainSettings(**keys).lr for keys in choices] == [0.2, 0.02, 0.1, 0.001]
    trains = [{f"train.{key}": value for key, value in keys.items()} for keys in choices]
    configs = [resolve({"data.name": "images", **keys}) for keys in [*trains, {"train.lr": 0.3}]]
    assert [config.train.lr for config in configs] == [0.02, 0.002, 0.01, 0.001, 0.3]
    with pytest.raises(HedgerowError, match=r"train\.momentum = 1"):
        resolve({"train.momentum": 1})

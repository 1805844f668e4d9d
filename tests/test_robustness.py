"""Wasserstein DRO, test shifts, and the Spambase task that they are shown on."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from hedgerow.errors import HedgerowError
from hedgerow.tasks.classifier import ModelSettings
from hedgerow.tasks.data import DataSettings, load_dataset
from hedgerow.tasks.dro import DroSettings
from hedgerow.tasks.sgd import Sgd, SgdSettings
from hedgerow.tasks.shifts import SHIFTS, survive_ascent, survive_exactly
from hedgerow.tasks.task import load_task

FEATURES = np.random.default_rng(0).exponential(size=(90, 57)).round(2)
TABLE = np.column_stack([FEATURES, FEATURES[:, 0] > 0.7])


def write_spam(path, separator=",", decimal=".", above=""):
    rows = [separator.join(f"{value:g}".replace(".", decimal) for value in row) for row in TABLE]
    path.write_text(above + "\r\n".join(rows) + "\r\n")
    return path


def load_spam(path):
    return load_dataset(DataSettings(name="spambase", path=str(path)))


def test_spambase_as_people_save_it(tmp_path):
    write_spam(tmp_path / "spambase.data")
    clean = load_spam(tmp_path)
    assert (len(clean.train.labels), len(clean.test.labels)) == (60, 30)
    everything = torch.cat([clean.train.inputs, clean.test.inputs])
    assert everything.sum(0).numpy() == pytest.approx(np.log1p(FEATURES).sum(0), rel=1e-5)
    header = "Spam 1999\n\n" + ";".join(f"word_{n}" for n in range(58)) + "\n"
    saved = load_spam(write_spam(tmp_path / "excel.csv", ";", ",", header))
    assert torch.equal(saved.train.inputs, clean.train.inputs)
    with pytest.raises(HedgerowError, match="line 1: expected 57 features"):
        load_spam(write_spam(tmp_path / "bad.csv", above="1,2\n"))


@pytest.mark.parametrize("model", ["logistic", "mlp", "cnn"])
def test_a_dro_step_follows_the_paper(tmp_path, model):
    spam = DataSettings(name="spambase", path=str(write_spam(tmp_path / "spam")), partition="iid")
    task = load_task(
        spam if model == "logistic" else DataSettings(), ModelSettings(name=model), 2, 0, "cpu"
    )
    models = 0.2 * torch.randn(2, task.layout.size, generator=torch.Generator().manual_seed(0))
    module, rows = copy.deepcopy(task.module), torch.arange(16).view(2, 8)
    torch.nn.utils.vector_to_parameters(models[1].clone(), module.parameters())
    inputs, labels = task.train.inputs[rows[1]], task.train.labels[rows[1]]

    def loss(z):
        if model == "logistic":
            return binary_cross_entropy_with_logits(
                module[1](z)[:, 0], labels.float(), reduction="sum"
            )
        return cross_entropy(module(z), labels, reduction="sum")

    z = inputs.clone().requires_grad_()
    for _ in range(5):
        z = z + 0.05 * torch.autograd.grad(loss(z) - 3 / 2 * (z - inputs).square().sum(), z)[0]
    gradients = torch.autograd.grad(loss(z.detach()) / 8, list(module.parameters()))
    expected = models[1] - 0.1 * torch.cat([gradient.flatten() for gradient in gradients])

    Sgd(task, SgdSettings(), DroSettings()).step(
        task.parameters(models), rows, torch.full((2, 8), 1 / 8), 0.1
    )
    assert torch.allclose(models[1], expected, atol=1e-5)


def test_the_gossip_schedules():
    assert SgdSettings(lr=0.81, schedule="inverse-sqrt").rate(9, 99) == pytest.approx(0.27)
    steps = SgdSettings(lr=0.01, schedule="steps")
    assert [steps.rate(r, 999) for r in (100, 101, 201)] == pytest.approx([0.01, 0.009, 0.0081])


def linear(classes):
    generator = torch.Generator().manual_seed(0)
    weights, inputs = (
        torch.randn(classes, 6, generator=generator),
        torch.randn(500, 6, generator=generator),
    )
    return weights, lambda x: x @ weights.T + 0.1, inputs, (inputs @ weights.T).argmax(1)


@pytest.mark.parametrize("shift", SHIFTS)
def test_both_solvers_find_the_known_worst_shift_for_two_classes(shift):
    weights, logits, inputs, labels = linear(2)
    theta = weights[1] - weights[0]
    step = {
        "l2": theta / theta.norm(),
        "l1": theta.sign() * (theta.abs() == theta.abs().max()),
        "l1_mild": theta / theta.abs().sum(),
    }[shift]
    expected = logits(inputs - 0.4 * (2 * labels[:, None] - 1) * step).argmax(1) == labels
    assert 0.5 < expected.float().mean() < 0.95
    assert torch.equal(survive_exactly(logits, inputs, labels, shift, 0.4), expected)
    assert torch.equal(survive_ascent(logits, inputs, labels, shift, 0.4, 20), expected)


def test_with_many_classes_the_exact_l1_shift_is_the_worst_corner():
    _, logits, inputs, labels = linear(5)
    corners = 0.4 * torch.cat([torch.eye(6), -torch.eye(6)])
    expected = (logits(inputs[:, None] + corners).argmax(2) == labels[:, None]).all(1)
    assert torch.equal(survive_exactly(logits, inputs, labels, "l1", 0.4), expected)
    assert survive_ascent(logits, inputs, labels, "l1", 0.4, 20)[expected].all()


@pytest.mark.parametrize(
    "mode", [{"rounds": 15}, {"mode": "gossip", "rounds": 150, "report-every": 150}]
)
def test_dro_holds_up_better_under_a_shift_in_either_mode(run, mode):
    keys = {**mode, "attack.name": "none", "defense.name": "fedavg", "clients": 4, "shift.q": 2.0}
    plain, robust = run(keys).summary, run({**keys, "dro.lambda": 0.3, "dro.lr": 0.8}).summary
    assert robust["accuracy_l2"] > plain["accuracy_l2"] + 0.02
    assert (
        plain["accuracy"]
        >= plain["accuracy_l1_mild"]
        >= plain["accuracy_l1"]
        > plain["accuracy_l2"]
    )

"""Prediction with a run's saved model."""

import csv
import io
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from PIL import Image
from typer.testing import CliRunner

from hedgerow.cli import app
from hedgerow.errors import HedgerowError
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.prediction import load_model

PLAIN = {"clients": 3, "rounds": 3, "attack.name": "none", "defense.name": "fedavg"}
FORMULA = "=1+1"


def predict(*arguments):
    return CliRunner().invoke(app, ["predict", *map(str, arguments)])


def accuracy(model, keys):
    test = resolve({**keys, "device": "cpu"}).task().test
    return (model.probabilities(test.inputs).argmax(1) == test.labels).double().mean().item()


@pytest.fixture
def picture(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "blank.png")
    return tmp_path / "blank.png"


def test_a_table_is_scaled_and_named_as_in_training(run, tmp_path):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {"mass": generator.normal(5000, 100, 300), "hue": generator.choice(["red", "blue"], 300)}
    )
    table["label"] = np.where((table.mass > 5000) & (table.hue == "red"), FORMULA, "écru")
    table.to_csv(tmp_path / "train.csv", index=False)
    folder = run({**PLAIN, "data.name": "table", "data.path": str(tmp_path / "train.csv")}).path
    (tmp_path / "train.csv").unlink()
    # Other statistics, another order, and no label.
    new = pd.DataFrame({"hue": ["red", "red", "blue"], "mass": [5200.0, 4800.0, 5150.0]})
    alone = shutil.copy(folder / "model.safetensors", tmp_path)
    answers = load_model(alone).predict(new)
    assert answers.prediction.tolist() == [FORMULA, "écru", "écru"]

    gapped = load_model(alone).predict(new.assign(mass=[5200.0, "?", 5150]))
    assert gapped.loc[[0, 2]].equals(answers.loc[[0, 2]])

    new.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    out = tmp_path / "out.csv"
    assert predict(folder, tmp_path / "new.csv", "--out", out).exit_code == 0
    rows = list(csv.DictReader(io.StringIO(written := out.read_text("utf-8"))))
    assert [row["prediction"] for row in rows] == [f"'{FORMULA}", "écru", "écru"]
    assert [float(row["p(écru)"]) for row in rows] == pytest.approx(answers["p(écru)"], abs=1e-6)
    assert predict(folder, tmp_path / "new.csv", "--out", out).exit_code == 1
    assert out.read_text("utf-8") == written
    with pytest.raises(HedgerowError, match="mass"):
        load_model(folder).predict(new[["hue"]])


def test_code_is_imported_only_when_it_is_trusted(run, tmp_path, picture, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (code := tmp_path / "code").mkdir()
    (code / "marking.py").write_text(
        f"open({str(tmp_path / 'imported')!r}, 'w').close()\nfrom tests.own_models import Odd"
    )
    keys = {**PLAIN, "model.name": "marking:Odd", "model.path": str(code), "seed": 4}
    finished = run(keys)
    del sys.modules["marking"]
    (tmp_path / "imported").unlink()
    refused = predict(finished.path, picture)
    assert refused.exit_code == 1
    assert "'marking:Odd'" in refused.output
    assert not (tmp_path / "imported").exists()

    model = load_model(finished.path, trust_code=True)
    assert (tmp_path / "imported").exists()
    test = resolve({**keys, "device": "cpu"}).task().test
    loss = torch.nn.functional.nll_loss(model.probabilities(test.inputs).log(), test.labels)
    assert loss.item() == pytest.approx(finished.rounds[-1]["loss"], abs=1e-5)

    moved = code.rename(tmp_path / "moved")
    assert "has no module marking" in predict(finished.path, picture, "--trust-code").output
    answer = predict(finished.path, picture, "--trust-code", "--set", f"model.path={moved}")
    assert answer.stdout.splitlines()[1].startswith('"blank.png",')
    (tmp_path / "marking.py").write_text("from tests.own_models import Bent as Odd")
    with pytest.raises(HedgerowError, match=r"'first.bias'|'first.weight' is \(16, 16\) in"):
        load_model(finished.path, trust_code=True, model_path=tmp_path)


@pytest.mark.parametrize("name", ["linear", "tests.own_models:Odd"])
def test_each_gossip_node_has_its_own_model(run, picture, name):
    keys = {**PLAIN, "mode": "gossip", "model.name": name, "topology.name": "ring", "clients": 5}
    finished = run(keys)
    assert "from 0, 1, 2, 3, 4" in predict(finished.path, picture, "--trust-code").output
    models = [load_model(finished.path, node=node, trust_code=True) for node in range(5)]
    scores = [accuracy(model, keys) for model in models]
    expected = [finished.summary[key] for key in ("accuracy", "worst_accuracy")]
    assert [np.mean(scores), min(scores)] == pytest.approx(expected)


def test_a_model_of_the_first_release_is_described_by_its_config(run, picture):
    finished = run(PLAIN)
    file = finished.path / "model.safetensors"
    file.write_bytes(safetensors.numpy.save(safetensors.numpy.load(finished.model)))
    model = load_model(finished.path)
    assert model.classes == list("0123456789")
    assert accuracy(model, PLAIN) == pytest.approx(finished.summary["accuracy"])
    assert "no node to choose" in predict(finished.path, picture, "--node", 0).output
    (finished.path / "config.toml").write_text('data = { name = "huggingface", repo = "any/set" }')
    assert "does not describe its inputs" in predict(finished.path, picture).output
    file.write_bytes(finished.model[:-1])
    assert "cannot read the model" in predict(finished.path, picture).output

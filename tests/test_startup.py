"""Help, the list and a config's errors come without the slow libraries."""

import json
import pickle
import subprocess
import sys

import pytest
import torch
from sklearn.datasets import load_digits

from hedgerow import late
from hedgerow.attacks import ATTACKS
from hedgerow.defenses import DEFENSES
from hedgerow.experiments.sweeps.grid import SWEEPS
from hedgerow.tasks.sources.base import SourceSettings
from hedgerow.tasks.sources.small_sets import read_digits

KRUM = "--set defense.name=krum --set clients=4 --set defense.assumed-count=1"

# Prints each command's exit code and output. A slow import ends it with the culprit's traceback.
_PROGRAM = """
import json, sys

SLOW = {"flwr", "matplotlib", "networkx", "pandas", "pywt", "ray", "scipy", "sklearn", "torch"}
SLOW -= set(sys.argv[1:])

def refuse_slow_imports(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] in SLOW:
        raise ImportError(f"{arguments[0]} was imported: see hedgerow/late.py")

sys.addaudithook(refuse_slow_imports)
from typer.testing import CliRunner
from hedgerow.cli import app

results = [CliRunner().invoke(app, words, catch_exceptions=False) for words in json.load(sys.stdin)]
assert not SLOW & sys.modules.keys()
print(json.dumps([(result.exit_code, result.output) for result in results]))
"""


def answers(commands, folder, *allowed):
    ended = subprocess.run(
        [sys.executable, "-c", _PROGRAM, *allowed],
        input=json.dumps([command.split() for command in commands]),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def test_help_lists_and_errors_import_nothing_slow(tmp_path):
    (tmp_path / "broken.toml").write_text("rounds = ")
    (tmp_path / "grid.toml").write_text("[sweep]\nseed = [1, 2]")
    (tmp_path / "old").mkdir()
    (tmp_path / "old/config.toml").write_text("seed = 1")
    expected = {
        "--help": (0, "Federated learning"),
        "deploy --help": (0, "real sites"),
        "list": (0, "specshield"),
        f"sweep {min(SWEEPS)} --dry-run": (0, ": pending"),
        "run --set round=3": (1, "did you mean 'rounds'?"),
        "run --set rounds=-1": (1, "greater than 0"),
        "run --set device=tpu": (1, "device = 'tpu'"),
        "run --set data.name=mnst": (1, "did you mean 'mnist'?"),
        "run --set model.name=cn": (1, "did you mean 'cnn'?"),
        "run --set mode=gossip --set topology.name=rin": (1, "did you mean 'ring'?"),
        "run --set steps.names=nmm": (1, "did you mean 'nnm'?"),
        "run specshield-mnst": (1, "did you mean 'specshield-mnist'?"),
        "run broken.toml": (1, "cannot read broken.toml"),
        f"run {KRUM}": (1, "krum needs"),
        "run --set data.name=table --set data.path=no.csv": (1, "no.csv does not exist"),
        "run --set mode=gossip --set attack.noise=1": (1, "not an option of gossip"),
        "run --out old": (1, "is not empty"),
        "run --resume --out nowhere": (1, "there is no run"),
        "run --resume --out old --set seed=2": (1, "cannot resume"),
        "sweep broken.toml": (1, "cannot read broken.toml"),
        "sweep grid.toml --workers 0": (1, "--workers must"),
        "sweep grid.toml --data mnst=here": (1, "did you mean 'mnist'?"),
        f"sweep grid.toml {KRUM}": (1, "krum needs"),
    }
    # Each method's own checks run before the one that finds no honest client.
    for section, modes in (
        ("defense", {name: kind.modes for name, kind in DEFENSES.items()}),
        ("attack", {name: kind.modes() for name, kind in ATTACKS.items()}),
    ):
        for name, (mode, *_) in modes.items():
            keys = f"--set {section}.name={name} --set mode={mode} --set attack.nodes=20"
            expected[f"run {keys}"] = (1, "attack.nodes")

    for command, (code, output) in zip(expected, answers(expected, tmp_path), strict=True):
        assert code == expected[command][0], (command, output)
        assert expected[command][1] in output, command


def test_a_condition_in_gossip_needs_only_the_graph(tmp_path):
    command = f"run {KRUM} --set mode=gossip --set topology.name=ring"
    [(code, output)] = answers([command], tmp_path, "networkx")
    assert code == 1
    assert "with 2 neighbours: krum needs" in output


def test_a_late_module_is_the_module_itself(monkeypatch):
    assert late.torch.zeros is torch.zeros
    assert pickle.loads(pickle.dumps(late.functional)).normalize is torch.nn.functional.normalize
    monkeypatch.setattr(torch, "zeros", torch.ones)
    assert late.torch.zeros is torch.ones


def test_the_stand_in_for_tensor_gives_no_false_answer():
    with pytest.raises(TypeError):
        isinstance(torch.zeros(1), late.Tensor)


def test_the_digits_are_those_of_scikit_learn():
    source, digits = read_digits(SourceSettings()), load_digits()
    for pool in (source.train, source.test):
        assert (pool.inputs.pixels[pool.rows, 0] == digits.images[pool.rows]).all()
        assert (pool.labels.astype(int) == digits.target[pool.rows]).all()
    assert len(source.train) + len(source.test) == len(digits.target)

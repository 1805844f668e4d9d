import json
import os
import random
import secrets
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import settings

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
# These models are tiny, and on a busy machine torch's threads mostly wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _same_luck_every_time(monkeypatch):
    """Secrets differ from draw to draw, but not from one run of a test to the next.

    Set LUCK to any number to see whether a test holds under other draws.
    """
    import torch

    luck = int(os.environ.get("LUCK", "0"))
    stream = random.Random(luck)
    monkeypatch.setattr(secrets, "token_bytes", lambda size=None: stream.randbytes(size or 32))
    monkeypatch.setattr(secrets, "randbits", stream.getrandbits)
    for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
        seed(luck)  # Flower's strategies and the tests' clients use the global generators


class Finished:
    """A run folder, read back."""

    def __init__(self, path):
        self.path = path
        self.summary = json.loads((path / "summary.json").read_text())
        self.rounds = [
            json.loads(line) for line in (path / "rounds.jsonl").read_text().splitlines()
        ]
        self.model = (path / "model.safetensors").read_bytes()


def assert_same_gossip(first, second):
    assert [line["refused"] for line in first.rounds] == [line["refused"] for line in second.rounds]
    assert_same_model(first, second)


def assert_same_model(first, second):
    models = [safetensors.numpy.load(finished.model) for finished in (first, second)]
    for name, stack in models[0].items():
        assert stack == pytest.approx(models[1][name], abs=1e-5)


@pytest.fixture
def run(tmp_path_factory):
    """Run the Flower app in this process with the given keys."""
    from hedgerow.server_app.in_process import run_in_process

    def run(keys=None, hosts=1):
        keys = {"out": str(tmp_path_factory.mktemp("run")), "device": "cpu", **(keys or {})}
        run_in_process(keys, hosts)
        return Finished(Path(keys["out"]))

    return run

import re
import tomllib

import pytest

from benchmarks.flower import ROOT
from hedgerow.errors import HedgerowError
from hedgerow.experiments.dotted import flatten, read_file
from hedgerow.experiments.keys import (
    PRESETS,
    known_keys,
    parse_assignment,
    resolve,
)

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_flower_is_told_of_every_key_and_masks_no_preset():
    assert flatten(PYPROJECT["tool"]["flwr"]["app"]["config"]) == dict.fromkeys(known_keys(), "")


def test_flower_is_told_to_reinstall_nothing():
    project = PYPROJECT["project"]
    groups = project["optional-dependencies"] | PYPROJECT["dependency-groups"]
    extras = [item for group in groups.values() for item in group]
    names = {re.match(r"[\w-]+", item)[0] for item in project["dependencies"] + extras}
    assert names == set(PYPROJECT["tool"]["uv"]["exclude-dependencies"])


def test_every_key_is_documented():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [key for key in known_keys() if f"`{key}`" not in text] == []


@pytest.mark.parametrize("preset", PRESETS)
def test_a_resolved_config_resolves_to_itself(preset):
    config = resolve({"preset": preset})
    assert resolve(flatten(config.tables())) == config


def test_a_preset_lies_under_the_users_keys():
    config = resolve({"preset": "specshield-mnist", "rounds": 2, "train.lr": 1})
    assert (config.rounds, config.train.lr, config.clients, config.train.epochs) == (2, 1, 50, 3)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("defense.name=multi-krum", "multi-krum"),
        ('defense.name="krum"', "krum"),
        ("out=2027", "2027"),
        ("data.path=/a b/c=d", "/a b/c=d"),
        ("rounds = 3", 3),
        ("train.lr=1e-2", 0.01),
        ("train.lr=.5", 0.5),
        ("attack.probe-aware=true", True),
    ],
)
def test_set_needs_no_quotes(text, value):
    assert list(parse_assignment(text).values()) == [value]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"defence.name": "krum"}, "did you mean 'defense.name'"),
        ({"train.batch_size": 3}, "did you mean 'train.batch-size'"),
        ({"defense.name": "Krumm"}, "did you mean 'krum'"),
        ({"attack.name": "minmax"}, "did you mean 'min-max'"),
        ({"data.name": "fashion"}, "did you mean 'fashion-mnist'"),
        ({"preset": "specshield-mnst"}, "did you mean 'specshield-mnist'"),
        ({"defense.name": ["krum"]}, "expected text"),
        ({"rounds": 0}, "rounds = 0"),
        ({"rounds": True}, "rounds = True"),
        ({"rounds": "3"}, "valid integer"),
        ({"train.lr": float("nan")}, "finite"),
        ({"data.partition": "even"}, "it should be 'iid', 'dirichlet'"),
        ({"device": "gpu"}, "device = 'gpu'"),
        ({"mode": "gosip"}, "did you mean 'gossip'"),
        ({"defense.name": "lpe-tsr"}, "needs mode = 'gossip'"),
        ({"mode": "gossip", "attack.name": "fang"}, "needs mode = 'central'"),
        ({"topology.name": "ring"}, "topology is not an option of central mode"),
        ({"mode": "gossip", "train.epochs": 1}, "train.epochs is not an option of gossip mode"),
        ({"dro.lambda": 50}, "diverges"),
        ({"attack.fraction": 0.99}, "no honest client"),
        ({"attack.name": "lie", "attack.factor": 2}, "not an option of lie"),
        ({"defense.name": "krum", "clients": 20, "participation": 0.1}, r"2f \+ 3"),
        ({"defense.name": "specshield-paper", "defense.budget.equation": 25}, "is required"),
    ],
)
def test_bad_keys_name_their_cause(keys, message):
    with pytest.raises(HedgerowError, match=message):
        resolve(keys)


def test_a_file_saved_on_windows(tmp_path):
    file = tmp_path / "run.toml"
    file.write_bytes(b'\xef\xbb\xbfrounds = 3\r\n"data.beta" = 1\r\n\r\n[train]\r\nlr = 0.5\r\n')
    assert read_file(file) == {"rounds": 3, "data.beta": 1, "train.lr": 0.5}

"""Sweep files, and the cells that they lay out."""

import json
import tomllib

import pytest
from typer.testing import CliRunner

from hedgerow.cli import app
from hedgerow.errors import HedgerowError
from hedgerow.experiments.sweep_folder import CellFolder, read_sweep
from hedgerow.experiments.sweeps.cluster import Placement
from hedgerow.experiments.sweeps.conduct import claimed
from hedgerow.experiments.sweeps.engine import read_copies, unfinished
from hedgerow.experiments.sweeps.grid import SWEEPS, grid_of, read_grid
from hedgerow.experiments.sweeps.plan import plan

TIED = """
rounds = 2
[sweep]
seed = [1, 2]
[sweep.rule]
"Krum 0.3" = { defense.name = "krum", defense.assumed-fraction = 0.3 }
median = { defense.name = "median" }
"""


def planned(text, overrides=None, only=()):
    return plan(grid_of("test", tomllib.loads(text), overrides or {}), only)


def names(text, overrides=None):
    return [cell.name for cell in planned(text, overrides)[1]]


def test_a_grid_is_the_product_of_its_axes_and_tied_keys_go_together():
    sweep, cells = planned(TIED)
    assert sweep.axes == {"seed": [1, 2], "rule": ["Krum 0.3", "median"]}
    assert [
        (c.labels["rule"], c.keys["seed"], c.keys.get("defense.assumed-fraction")) for c in cells
    ] == [("Krum 0.3", 1, 0.3), ("median", 1, None), ("Krum 0.3", 2, 0.3), ("median", 2, None)]
    assert {cell.keys["rounds"] for cell in cells} == {2}


@pytest.mark.parametrize(
    "text", ["[sweep]\ndata.beta = [0.1, 1.0]", "[sweep.data]\nbeta = [0.1, 1]"]
)
def test_a_dotted_key_needs_no_quotes(text):
    assert names(text) == names('[sweep]\n"data.beta" = [0.1, 1.0]')


def test_a_union_of_grids_runs_a_shared_cell_once(tmp_path):
    _, cells = planned("[[sweep]]\nseed = [0, 1]\n[[sweep]]\nclients = [20, 30]")
    assert len(cells) == 4
    assert len(unfinished(tmp_path, cells)) == 3


def test_a_cell_with_a_damaged_summary_is_tried_again(tmp_path):
    _, cells = planned(TIED)
    for cell, text in zip(cells, ['{"format": 1, "status": "completed"}', "{"], strict=False):
        CellFolder(tmp_path, cell.name).path.mkdir(parents=True)
        (CellFolder(tmp_path, cell.name).path / "summary.json").write_text(text)
    assert unfinished(tmp_path, cells) == cells[1:]


def test_set_changes_every_cell_and_narrows_or_replaces_an_axis():
    sweep, cells = planned(TIED, {"rounds": 1, "seed": 7, "sweep.clients": [10, 12]})
    assert sweep.axes["seed"] == [7]
    assert {(c.keys["rounds"], c.keys["seed"], c.keys["clients"]) for c in cells} == {
        (1, 7, 10),
        (1, 7, 12),
    }


def test_only_chooses_cells_and_leaves_the_rest_in_the_sweep():
    sweep, cells = planned(TIED, only=["rule=median", "seed=2"])
    assert [cell.labels for cell in cells] == [{"seed": 2, "rule": "median"}]
    assert len(sweep.cells) == 4


def test_a_cell_keeps_its_name_in_a_wider_grid_or_on_another_device():
    wider = TIED.replace("[1, 2]", '[3, 2, 1]\n"data.beta" = [0.1, 0.5]')
    assert set(names(TIED)) < set(names(wider, {"device": "cpu"}))
    assert not set(names(TIED)) & set(names(TIED, {"rounds": 3}))
    assert len(set(names('[sweep]\ndevice = ["cpu", "cuda"]'))) == 2


def test_a_cell_is_named_after_what_its_data_holds(tmp_path):
    def name(path, kind="spambase"):
        return names("[sweep]\nseed = [1]", {"data.name": kind, "data.path": str(path)})

    first, copy = tmp_path / "first", tmp_path / "copy"
    first.write_text("1")
    copy.write_text("1")
    assert name(first) == name(copy)
    own, public = name(tmp_path, "images"), name(tmp_path)
    copy.write_text("2")
    assert name(first) != name(copy)
    assert name(tmp_path, "images") != own
    assert name(tmp_path) == public


@pytest.mark.parametrize("source", ["nets.py", "nets/__init__.py"])
def test_a_cell_is_named_after_its_models_source_and_nothing_beside_it(source, tmp_path):
    (tmp_path / "nets").mkdir()
    keys = {"model.name": "nets:build", "model.path": str(tmp_path)}
    (tmp_path / source).write_text("width = 1")
    before = names(TIED, keys)
    (tmp_path / "notes.txt").touch()
    assert names(TIED, keys) == before
    (tmp_path / source).write_text("width = 2")
    assert not set(names(TIED, keys)) & set(before)


@pytest.mark.parametrize("source", ["nets/layers.py", "nets/deep/sizes.py", "shared.py"])
def test_a_cell_is_named_after_what_its_model_imports_from_its_folder(source, tmp_path):
    (tmp_path / "nets/deep").mkdir(parents=True)
    (tmp_path / "nets/main.py").write_text("import torch\nfrom . import layers")
    (tmp_path / "nets/layers.py").write_text("from .deep.sizes import WIDTH\nimport nets.main")
    (tmp_path / "nets/deep/sizes.py").write_text("def late():\n    import shared")
    (tmp_path / "shared.py").write_text("not Python at all!")
    keys = {"model.name": "nets.main:build", "model.path": str(tmp_path)}
    before = names(TIED, keys)
    (tmp_path / "nets/unused.py").touch()
    assert names(TIED, keys) == before
    (tmp_path / source).write_text((tmp_path / source).read_text() + "\n# changed")
    assert not set(names(TIED, keys)) & set(before)


@pytest.mark.parametrize(
    ("text", "overrides", "only", "message"),
    [
        ("rounds = 2", {}, [], r"needs a \[sweep\] table"),
        ("sweep = 3", {}, [], "expected a table of axes"),
        ("[sweep]\nseed = 1", {}, [], "must be a list"),
        ("[sweep]\nseed = []", {}, [], "must be a list"),
        ("[sweep]\nseed = [[1]]", {}, [], "must be a list"),
        ("[sweep]\nseed = [1, 1]", {}, [], "lists a value twice"),
        ("[sweep]\nsede = [1]", {}, [], "did you mean 'seed'"),
        ('[sweep]\nout = ["a"]', {}, [], "no setting of a cell"),
        ('[sweep]\n"data.beta" = [1]\ndata.beta = [2]', {}, [], "set twice"),
        ("[sweep]\nseed = [1]\nother.a = { seed = 2 }", {}, [], "both set seed"),
        ("[sweep]\nclients = [20, 0]", {}, [], "clients=0: clients = 0"),
        (TIED, {"defense.name": "fedavg"}, [], "--only rule=LABEL"),
        (TIED, {}, ["rule=medain"], "did you mean 'median'"),
        (TIED, {}, ["rules=median"], "did you mean 'rule'"),
        ('[sweep]\ndata.name = ["mnist", "fashion-mnist"]', {"data.path": "a"}, [], "NAME=PATH"),
        (
            "[sweep]\n"
            + "".join(f"{k} = {[*range(999)]}\n" for k in ("seed", "rounds", "clients")),
            {},
            [],
            "997,002,999 cells, and the limit is 20,000",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_sweep_is_refused_with_its_cause(text, overrides, only, message):
    with pytest.raises(HedgerowError, match=message):
        planned(text, overrides, only)


@pytest.mark.parametrize("text", ["mnist", "mnits=a", "table=a"])
def test_a_copy_must_be_of_a_public_data_set(text):
    with pytest.raises(HedgerowError):
        read_copies([text])


def test_one_bad_cell_stops_the_command_before_anything_is_written(tmp_path):
    file, out = tmp_path / "grid.toml", tmp_path / "out"
    file.write_text('[sweep]\n"defense.name" = ["median", "krumm"]')
    result = CliRunner().invoke(app, ["sweep", str(file), "--out", str(out)])
    assert result.exit_code == 1
    assert "did you mean 'krum'" in result.output
    assert not out.exists()


def test_a_folder_is_refused_if_it_is_anothers_in_use_or_of_a_later_format(tmp_path):
    sweep, _ = planned(TIED)
    out = tmp_path / "out"
    with claimed(out, sweep):
        assert read_sweep(out) == sweep
        with pytest.raises(HedgerowError, match="still going"), claimed(out, sweep):
            pass
    with pytest.raises(HedgerowError, match="neither empty nor"), claimed(tmp_path, sweep):
        pass
    (out / "sweep.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(HedgerowError, match="has format 2"), claimed(out, sweep):
        pass


@pytest.mark.parametrize(
    ("placement", "gpus", "expected"),
    [
        (Placement(), 0, (16, 0)),
        (Placement(), 2, (2, 1)),
        (Placement(gpu_share=0.25), 2, (8, 0.25)),
        (Placement(gpu_share=0.01), 2, (16, 0.01)),
        (Placement(workers=5), 2, (5, 0.3333)),
    ],
)
def test_workers_share_the_gpus_where_there_are_any(placement, gpus, expected):
    assert placement.divide({"CPU": 16, "GPU": gpus}, wants_gpu=True) == expected


def test_a_gpu_share_never_falls_to_the_cpu():
    with pytest.raises(HedgerowError, match="Ray has no GPU"):
        Placement(gpu_share=0.5).divide({"CPU": 2}, wants_gpu=True)


@pytest.mark.parametrize("name", SWEEPS)
def test_every_cell_of_a_papers_sweep_resolves_and_is_what_its_labels_say(name):
    sweep, cells = plan(read_grid(name, {}))
    assert len({cell.name for cell in cells}) == len(sweep.cells) > 1
    for cell in cells:
        for axis, label in cell.labels.items():
            if label not in ("any", "erm"):
                assert str(label).startswith(
                    str(cell.keys.get(axis, cell.keys.get(f"{axis}.name")))
                )

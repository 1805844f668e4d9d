"""Whole runs, in this process."""

import json

import pytest
import safetensors.numpy
import torch
from flwr.app import ConfigRecord, Message, RecordDict
from typer.testing import CliRunner

from benchmarks.specshield import FORGERS
from hedgerow import client_app
from hedgerow.attacks import ATTACKS
from hedgerow.cli import app
from hedgerow.client_app import blocks
from hedgerow.client_app.host import Host
from hedgerow.defenses import DEFENSES
from hedgerow.experiments.dotted import flatten
from hedgerow.experiments.keys import PRESETS, resolve
from hedgerow.experiments.run_folder import RunFolder
from hedgerow.records import to_record
from hedgerow.server_app.grids.blocks import BlockGrid
from hedgerow.server_app.grids.local import LocalGrid
from hedgerow.server_app.hosts import Hosts
from tests.conftest import Finished


def hedgerow(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def verdicts(finished):
    return [(line["admitted"], line["refused"]) for line in finished.rounds]


def test_the_demo_learns_and_names_the_attackers_that_wreck_fedavg(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    result = hedgerow("run")
    [folder] = (tmp_path / "runs").iterdir()
    demo = Finished(folder)
    assert result.exit_code == 0
    assert demo.summary["status"] == "completed"
    assert demo.summary["accuracy"] >= 0.9
    assert demo.summary["tpr"] >= 0.9
    assert demo.summary["fpr"] <= 0.05
    assert "pushes along the probe" in result.stdout
    assert str(folder) in result.stdout
    assert {"profile", "cluster", "evidence", "bar"} <= demo.rounds[0]["notes"]["0"].keys()
    task = resolve({}).task()
    accuracy, _ = map(float, task.evaluate(task.vector(safetensors.numpy.load(demo.model))[None]))
    assert accuracy == pytest.approx(demo.summary["accuracy"], abs=0.003)
    assert run({"defense.name": "fedavg"}).summary["accuracy"] < 0.3


@pytest.mark.parametrize("attack", FORGERS)
def test_specshield_refuses_four_in_five_forgers(run, attack):
    summary = run({"attack.name": attack, "attack.fraction": 0.8, "rounds": 4}).summary
    assert summary["tpr"] >= 0.97
    assert summary["fpr"] <= 0.07


def test_probe_aware_attackers_pass_the_probe_and_meet_the_second_line(run):
    finished = run(
        {"attack.name": "ipm", "attack.fraction": 0.2, "attack.probe-aware": True, "rounds": 5}
    )
    assert set(finished.rounds[-1]["refused"]) == set(map(str, finished.summary["attackers"]))
    assert set(finished.rounds[-1]["refused"].values()) == {
        "keeps pulling against the other proven clients"
    }


def test_omniscient_attackers_see_this_rounds_honest_updates(run):
    # With equal shards, half the clients sending minus the honest mean cancel it.
    keys = {
        "attack.name": "ipm",
        "attack.factor": 1,
        "attack.fraction": 0.5,
        "defense.name": "fedavg",
    }
    finished = run(
        {**keys, "clients": 4, "data.partition": "iid", "model.name": "linear", "rounds": 2}
    )
    assert max(abs(a).max() for a in safetensors.numpy.load(finished.model).values()) < 2e-3


def test_rates_count_every_client_asked_in_every_round(run):
    finished = run({"defense.name": "multi-krum", "participation": 0.5, "rounds": 6})
    attackers = set(finished.summary["attackers"])
    asked = [
        (int(c), c in line["refused"])
        for line in finished.rounds
        for c in [*line["admitted"], *line["refused"]]
    ]
    assert len(asked) == 60
    for key, attacking in (("tpr", True), ("fpr", False)):
        group = [refused for client, refused in asked if (client in attackers) == attacking]
        assert finished.summary[key] == sum(group) / len(group)
    assert run({"attack.name": "none", "rounds": 1}).summary["tpr"] is None


@pytest.mark.parametrize("attack", ["fang", "gaussian"])
def test_a_seed_repeats_whatever_the_packing(run, attack):
    keys = {"attack.name": attack, "rounds": 3, "participation": 0.7, "defense.name": "median"}
    first, again, spread, other = run(keys), run(keys), run(keys, hosts=3), run({**keys, "seed": 1})
    assert first.model == again.model != other.model
    assert verdicts(first) == verdicts(spread)
    assert first.rounds[-1]["loss"] == pytest.approx(spread.rounds[-1]["loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("after_the_line", "keys"),
    [
        (False, {"attack.name": "lie", "defense.audit-every": 2}),
        (
            True,
            {
                "attack.name": "poisonedfl",
                "defense.name": "centered-clipping",
                "steps.names": "clip, bucketing",
            },
        ),
        (False, {"attack.name": "mimic", "defense.name": "foolsgold"}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(run, tmp_path, monkeypatch, after_the_line, keys):
    keys = {**keys, "rounds": 6, "participation": 0.6}
    record_round = RunFolder.record_round

    def interrupt(self, line, checkpoint):
        if line["round"] == 4:
            with (self.path / "rounds.jsonl").open("a") as stream:
                stream.write('{"round": 4, "sec' * after_the_line)
            raise KeyboardInterrupt
        record_round(self, line, checkpoint)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(RunFolder, "record_round", interrupt)
        run({**keys, "out": str(tmp_path)})
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "interrupted"
    assert hedgerow("run", "--out", tmp_path, "--resume").exit_code == 0
    resumed, unbroken = Finished(tmp_path), run(keys)
    assert resumed.model == unbroken.model
    assert verdicts(resumed) == verdicts(unbroken)
    assert resumed.summary | {"seconds": 0} == unbroken.summary | {"seconds": 0}


def test_an_existing_folder_is_never_overwritten(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    result = hedgerow("run", "--out", tmp_path)
    assert (result.exit_code, "not empty" in result.stderr) == (1, True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["nonesuch"],
        ["nonesuch.toml"],
        ["--set", "rounds"],
        ["--set", "clients=5000"],
        ["--set", "device=cuda:99"],
        ["--set", "data.name=mnist", "--set", "data.path=/nonesuch"],
        ["--resume"],
    ],
)
def test_bad_input_is_one_line_before_any_training(tmp_path, arguments):
    result = hedgerow("run", *arguments, "--out", tmp_path / "run")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert not (tmp_path / "run").exists()


def test_a_run_that_admits_nobody_fails_loudly_with_a_finite_model(tmp_path):
    result = hedgerow("run", "--out", tmp_path, "--set", "rounds=2", "--set", "train.lr=1e30")
    finished = Finished(tmp_path)
    assert (result.exit_code, finished.summary["status"]) == (1, "failed")
    assert "NOBODY WAS ADMITTED" in result.stdout
    assert all(abs(a).max() < 1 for a in safetensors.numpy.load(finished.model).values())


def test_a_crashed_host_costs_only_its_own_block(run, monkeypatch):
    answer = Host.answer
    monkeypatch.setattr(
        Host, "answer", lambda self, block: answer(self, block) if 0 in block else 1 / 0
    )
    [line] = run({"rounds": 1, "defense.name": "median"}, hosts=2).rounds
    assert line["admitted"] == list(range(0, 20, 2))
    assert all("ZeroDivisionError" in reason for reason in line["refused"].values())


def test_a_crashed_client_costs_nobody_else_their_round(run, monkeypatch):
    train = Host._train
    monkeypatch.setattr(
        Host,
        "_train",
        lambda self, rs: 1 / 0 if any(r.client == 3 for r in rs) else train(self, rs),
    )
    [line] = run({"rounds": 1, "defense.name": "median", "attack.name": "none"}).rounds
    assert line["refused"] == {"3": "failed with \"ZeroDivisionError('division by zero')\""}


def test_attackers_can_be_named_and_a_rule_set_too_low_is_pointed_out(run, capsys):
    finished = run({"attack.nodes": "1, 2,3,4,9", "defense.name": "multi-krum", "rounds": 1})
    assert finished.summary["attackers"] == [1, 2, 3, 4, 9]
    assert "multi-krum assumes only 4 attackers" in capsys.readouterr().out


def test_a_host_cannot_answer_for_another_hosts_clients():
    class Forging(LocalGrid):
        def exchange(self, messages, timeout):
            replies = super().exchange(messages, timeout)
            if messages[0].metadata.dst_node_id == 3:
                replies[0].content["0/forged"] = ConfigRecord()
                replies[0].metadata.__dict__["_src_node_id"] = 2
            return replies

    config = resolve({})
    grid = BlockGrid(Hosts(Forging(client_app.app, 2), ConfigRecord(flatten(config.tables()))), 20)
    request = {
        blocks.ARRAYS: to_record(config.task().initial),
        blocks.CONFIG: ConfigRecord({"server-round": 1}),
    }
    replies = grid.send_and_receive([Message(RecordDict(request), c, "train") for c in (0, 1)])
    assert [(r.metadata.src_node_id, set(r.content)) for r in replies] == [
        (client, {"arrays", "metrics"}) for client in (0, 1)
    ]


def test_list_names_everything():
    listed = {line.split()[0] for line in hedgerow("list").stdout.splitlines()}
    assert listed >= {*PRESETS, *DEFENSES, *ATTACKS, "digits", "cnn"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("defense", ["specshield", "specshield-paper", "median", "multi-krum"])
def test_a_gpu_agrees_with_the_cpu(run, defense):
    keys = {"defense.name": defense, "attack.name": "agr-tailored", "rounds": 2}
    on_gpu, on_cpu = run({**keys, "device": "cuda"}), run(keys)
    assert on_gpu.summary["accuracy"] == pytest.approx(on_cpu.summary["accuracy"], abs=0.03)

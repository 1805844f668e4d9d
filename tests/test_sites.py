"""Central runs on sites with bundles and data of their own, all in this process."""

import numpy as np
import pytest
from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from PIL import Image

from hedgerow import server_app
from hedgerow.client_app import assignment, blocks
from hedgerow.client_app.worker import answer
from hedgerow.deploy.roster import Roster
from hedgerow.deploy.server import found
from hedgerow.deploy.site import Site
from hedgerow.deploy.site_keys import assign
from hedgerow.deploy.submission import Submission
from hedgerow.errors import HedgerowError
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.grid import SynchronousGrid
from hedgerow.server_app import deployment, sites
from hedgerow.storage.state import load_state
from tests.conftest import Finished, assert_same_model
from tests.stops import interrupted_after

NAMES = ["a", "b", "c", "d", "e"]


class Federation(SynchronousGrid):
    """`tamper` sees each site's reply, and returns what arrives."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.server = folder, found(folder / "fed", "hub.example:1", NAMES)
        self.online, self.sent = set(NAMES), []
        self.tamper = lambda name, message, reply: reply
        for number, name in enumerate(NAMES):
            self.set(name, "data.name=digits", f"share={number}/5", "device=cpu")

    def set(self, name, *assignments):
        assign(Site(self.folder / "fed/sites" / name), list(assignments))

    def train(self, keys=None, out="run"):
        self._states = {name: RecordDict() for name in NAMES}
        assignment._assignment.cache_clear()
        assignment._forget_earlier_runs.cache_clear()
        given = {"sites": ",".join(NAMES), "rounds": 2, "device": "cpu", "out": out, **(keys or {})}
        given |= Submission(self.server.folder, self.folder, False).keys()
        server_app.app(self, Context(self.run.run_id, 1, {}, RecordDict(), given))
        return Finished(self.folder / out)

    def get_node_ids(self):
        return [node.node_id for node in self.get_nodes()]

    def get_nodes(self):
        members = Roster.read(self.server.folder).sites
        return [
            NodeInfo(node_id=10 + number, public_key=members[name].node_key.encode())
            for number, name in enumerate(NAMES)
            if name in self.online
        ]

    def exchange(self, messages, timeout):
        [message] = messages
        name = NAMES[message.metadata.dst_node_id - 10]
        self.sent.append((name, message))
        node_config = {"site": str(self.folder / "fed/sites" / name)}
        reply = answer(message, Context(1, 1, node_config, self._states[name], {}))
        return [reply] if (reply := self.tamper(name, message, reply)) else []


@pytest.fixture
def federation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sites, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(sites, "_LOOK_SECONDS", 1e-9)
    federation = Federation(tmp_path)
    yield federation
    federation.online = set()


def is_training(message, number=None):
    trains = message.metadata.message_type == "train"
    return trains and number in (None, message.content["config"]["server-round"])


def test_sites_train_as_their_simulation_does_and_nobody_knows_who_lies(federation, run):
    real = federation.train({"defense.name": "fedavg"})
    simulated = run({"defense.name": "fedavg", "attack.name": "none", "clients": 5, "rounds": 2})
    assert_same_model(real, simulated)
    assert real.summary["accuracy"] == pytest.approx(simulated.summary["accuracy"], abs=0.08)
    assert [real.summary[key] for key in ("tpr", "fpr", "attackers")] == [None] * 3
    assert real.summary["names"]["4"] == "e"


def test_a_site_attacks_only_if_its_operator_allows_it(federation):
    drill = {"attack.name": "sign-flip", "attack.nodes": "1"}
    with pytest.raises(HedgerowError, match="b cannot take part"):
        federation.train(drill)
    assert not (federation.folder / "run").exists()
    federation.set("b", "allow-attacks=sign-flip")
    assert federation.train(drill).summary["tpr"] == 1


def test_an_omniscient_attack_makes_do_with_the_sites_own_data(federation):
    federation.set("b", "allow-attacks=ipm")
    keys = {"attack.name": "ipm", "attack.factor": 10.0, "attack.nodes": "1", "rounds": 1}
    refused = federation.train(keys | {"defense.name": "multi-krum"}).rounds[0]["refused"]
    assert "1" in refused
    assert "failed" not in refused["1"]


def test_the_secret_is_random_and_no_site_is_sent_it_or_anothers_update(federation):
    updates = set()

    def note(name, message, reply):
        if is_training(message):
            updates.update(array.data for array in reply.content["arrays"].values())
        return reply

    federation.tamper = note
    runs = [federation.train({"rounds": 1}, out) for out in ("first", "second")]
    first, second = (load_state(run.path / "checkpoint.pt")["secret"] for run in runs)
    assert first != second
    for _, message in federation.sent:
        assert not {a.data for a in message.content.get("arrays", {}).values()} & updates
        text = repr([dict(record) for record in message.content.config_records.values()])
        assert first not in text
        assert repr(bytes.fromhex(first))[2:-1] not in text


def test_a_site_imports_only_models_that_it_allows_and_from_its_own_folder(federation, tmp_path):
    for owner in ("server", "site"):
        (tmp_path / owner).mkdir()
        (tmp_path / owner / "custom_net.py").write_text(
            "import pathlib, torch\n"
            "def build(classes):\n"
            f"    open({str(tmp_path / 'built')!r}, 'a').write('{owner} ')\n"
            "    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, classes))\n"
        )
    keys = {"model.name": "custom_net:build", "model.path": "server", "defense.name": "median"}
    with pytest.raises(HedgerowError, match="a, b, c, d, e cannot take part"):
        federation.train(keys)
    assert not (tmp_path / "built").exists()
    for name in NAMES:
        federation.set(name, "allow-models=custom_net:build", "model-path=site")
    federation.train(keys | {"rounds": 1})
    assert (tmp_path / "built").read_text().split().count("server") == 1  # the server's own


@pytest.mark.parametrize("kind", ["train.gossip", "train.forge"])
def test_a_site_hosts_no_simulation_on_the_servers_paths(federation, kind):
    content = RecordDict({blocks.RUN: ConfigRecord({"mode": "gossip", "data.path": "elsewhere"})})
    context = Context(1, 1, {"site": str(federation.folder / "fed/sites/a")}, RecordDict(), {})
    assert "no simulated clients" in answer(Message(content, 10, kind), context).error.reason


@pytest.mark.parametrize(
    "keys",
    [
        {"defense.name": "fltrust"},
        {"defense.name": "oracle"},
        {"attack.name": "sign-flip", "attack.rejoin": True},
        {"attack.name": "searched"},
        {"shift.q": 0.1},
        {"sites": "a,stranger"},
    ],
)
def test_what_real_sites_cannot_do_is_refused_before_any_is_asked(federation, keys):
    with pytest.raises(HedgerowError):
        federation.train(keys)
    assert not federation.sent


def test_another_version_is_named(federation, monkeypatch, capsys):
    monkeypatch.setattr(assignment, "_version", lambda: "0.0.1")
    with pytest.raises(HedgerowError, match="cannot take part"):
        federation.train()
    assert "UNFIT    it has Hedgerow 0.0.1, and the server" in capsys.readouterr().out


def use_tables(federation):
    rows = "".join(f"{n % 2 + n / 100},{n % 7},{'yes' if n % 2 else 'no'}\n" for n in range(40))
    for name in NAMES:
        (federation.folder / f"{name}.csv").write_text(f"x,y,label\n{rows}")
        federation.set(
            name, "share=", "data.name=table", f"data.path={name}.csv", "data.label=label"
        )


def test_a_test_set_at_the_server_scores_the_model_and_is_no_sites_data(federation, capsys):
    use_tables(federation)
    test = federation.folder / "test.csv"
    test.write_text("x,y,label\n" + "0.1,3,yes\n1.1,3,no\n" * 3)
    keys = {"data.name": "table", "data.path": "test.csv", "data.label": "label"}
    last = federation.train(keys | {"defense.name": "median", "rounds": 4}).rounds[-1]
    assert (last["evaluation"], last["accuracy"]) == ("server", 0)
    assert capsys.readouterr().out.count("32 + 8 examples") == 5


def test_a_resumed_run_notices_that_a_sites_data_has_changed(federation, capsys):
    use_tables(federation)
    keys, table = {"defense.name": "median"}, federation.folder / "c.csv"
    for out in ("first", "second"):
        with interrupted_after(1):
            federation.train(keys, out)
    table.write_text(table.read_text().replace("0.02,2,no", "0.03,2,no"))
    (federation.folder / "d.csv").rename(federation.folder / "moved.csv")
    federation.set("d", "data.path=moved.csv")

    assert federation.train(keys | {"resume": True}, "first").rounds[1]["admitted"] == [0, 1, 3, 4]
    assert "c  UNFIT    its data set is not the one that the run began" in capsys.readouterr().out
    identity = (federation.folder / "second/identity").read_text()
    (federation.folder / f"fed/sites/c/state/origins/{identity}.json").unlink()
    assert not federation.train(keys | {"resume": True}, "second").rounds[1]["refused"]
    assert not federation.train(keys | {"rounds": 1}, "new").rounds[0]["refused"]


def test_a_second_run_is_refused_while_one_is_going(federation, monkeypatch):
    def interfere(name, message, reply):
        if name == "a" and is_training(message):
            with pytest.raises(HedgerowError, match="busy with another run"):
                federation.train(out="second")
        return reply

    monkeypatch.setattr(deployment, "_WIND_DOWN_SECONDS", 0)
    federation.tamper = interfere
    assert not federation.train({"defense.name": "median", "rounds": 1}).rounds[0]["refused"]
    assert not (federation.folder / "second").exists()


def test_colour_images_at_the_sites_get_the_rate_that_suits_them(federation):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(16, 4, 4, 3))):
        (folder := federation.folder / f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    for name in NAMES:
        federation.set(name, "share=", "data.name=images", "data.path=images")
    for given, rate in (({}, 0.02), ({"train.lr": 0.3}, 0.3)):
        run = federation.train({"defense.name": "median", "rounds": 1, **given}, str(rate))
        assert SavedRun(run.path).keys()["train.lr"] == rate
        assert federation.sent[-1][1].content[blocks.RUN]["train.lr"] == rate


def test_a_misfit_is_named_and_an_unreadable_file_stays_in_the_sites_log(
    federation, capsys, caplog
):
    use_tables(federation)
    table = federation.folder / "c.csv"
    table.write_text(table.read_text().replace("x,y", "x,z"))
    federation.set("d", "data.path=patients-of-dr-who.csv")
    with pytest.raises(HedgerowError, match="c, d cannot take part"):
        federation.train()
    lines = capsys.readouterr().out.splitlines()
    assert "'y'" in lines[-3]
    assert lines[-2].endswith("it cannot load its data: see its log")
    assert "patients-of-dr-who" in caplog.text


def test_liars_can_neither_speak_for_another_nor_own_the_accuracy(federation):
    def lie(name, message, reply):
        if name in "ab" and message.metadata.message_type == "evaluate":
            reply.content["metrics"].update({"accuracy": 0.0, "num-examples": 10**9})
        if name == "a" and is_training(message, 2):
            reply.metadata.__dict__["_src_node_id"] = 14
            del reply.content["metrics"]
        return reply

    federation.tamper = lie
    last = federation.train({"defense.name": "median"}).rounds[-1]
    assert last["admitted"] == [1, 2, 3, 4]
    assert last["accuracy"] > 0.5


def test_a_reply_that_cannot_be_unpacked_costs_only_its_sender(federation, monkeypatch):
    def pull(keys, pull=federation.pull_messages):
        replies = pull(keys)
        if any(r.metadata.src_node_id == 10 and "arrays" in r.content for r in replies):
            raise ValueError("bad bytes")
        return replies

    monkeypatch.setattr(federation, "pull_messages", pull)
    line = federation.train({"defense.name": "median", "rounds": 1}).rounds[0]
    assert line["admitted"] == [1, 2, 3, 4]
    assert "unreadable" in line["refused"]["0"]


def test_a_silent_site_costs_one_timeout_and_a_revoked_one_is_not_asked(federation, monkeypatch):
    def hasty(self, kind, client, content, timeout, send=sites.Sites.send):
        """Only the silent site's time runs out, however slow the machine."""
        expires = client == 0 and kind not in ("query.describe", "query.ping")
        return send(self, kind, client, content, 0.01 if expires else timeout)

    def fail(name, message, reply):
        scores = name == "e" and message.metadata.message_type == "evaluate"
        if scores and message.content["config"]["server-round"] == 2:
            federation.server.revoke("b")
        return None if name == "a" and message.metadata.message_type != "query.describe" else reply

    federation.tamper = fail
    monkeypatch.setattr(sites.Sites, "send", hasty)
    rounds = federation.train({"defense.name": "median", "rounds": 3}).rounds
    asked = [message.metadata.message_type for name, message in federation.sent if name == "a"]
    assert asked == ["query.describe", "query.ready", "query.ping"]
    assert [line["admitted"] for line in rounds] == [[1, 2, 3, 4], [1, 2, 3, 4], [2, 3, 4]]
    assert rounds[-1]["absent"] == [0]


def test_a_round_is_not_left_to_the_few_when_most_sites_fail(federation):
    def fail(name, message, reply):
        failed = Message(Error(2, "its data is gone"), reply_to=message)
        return failed if name != "e" and is_training(message) else reply

    federation.tamper = fail
    with pytest.raises(HedgerowError, match=r"no majority .* a: 'its data is gone'"):
        federation.train({"defense.name": "median"})
    assert not Finished(federation.folder / "run").rounds


def test_a_minority_trains_nothing_and_the_run_resumes_unharmed(federation, monkeypatch):
    def leave(name, message, reply):
        if name in "abc" and is_training(message, 2):
            federation.online.discard(name)
            return None
        return reply

    wait = sites.Sites.await_majority
    monkeypatch.setattr(sites.Sites, "await_majority", lambda self, seconds: wait(self, 0))
    keys = {"defense.name": "median"}
    unbroken = federation.train(keys, "unbroken")
    federation.tamper = leave
    with pytest.raises(HedgerowError, match="only 2 of 5 sites are answering"):
        federation.train(keys)
    assert len(Finished(federation.folder / "run").rounds) == 1
    federation.online, federation.tamper = set(NAMES), lambda name, message, reply: reply
    assert federation.train(keys | {"resume": True}).model == unbroken.model

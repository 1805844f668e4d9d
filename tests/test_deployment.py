"""The guide's first run, with real Flower processes on separate hosts, and whom they refuse."""

import json
import os
import re
import shutil
import ssl
from contextlib import closing, suppress
from http.client import HTTPSConnection
from pathlib import Path

import httpx
import pytest
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.runtime import RuntimeHttpClient

from benchmarks.hosts import await_that, can_make_hosts, network
from hedgerow.deploy.proxy import MAX_REQUEST_BYTES
from hedgerow.deploy.server import Server, found
from hedgerow.deploy.site import Site
from hedgerow.deploy.site_service import knock
from hedgerow.errors import HedgerowError
from hedgerow.flower_private.control import control_at
from hedgerow.flower_private.fleet import RefusedError, fleet_at
from tests import guide
from tests.conftest import Finished

pytestmark = pytest.mark.skipif(
    not (os.environ.get("CI") or (can_make_hosts() and shutil.which("haproxy"))),
    reason="it needs root, ip and haproxy",
)
ADDRESS = "192.0.2.1:9443"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    guide.write_tables(folder)
    with network(folder, guide.HOSTS) as hosts:
        (folder / "printed.log").write_text(guide.follow(hosts, guide.BLOCKS[:3]))
        yield hosts


@pytest.fixture
def folder(hosts):
    return hosts["server"].folder


def test_the_guide_trains_on_the_sites_own_tables(folder):
    run = Finished(folder / "runs" / "first")
    assert run.summary["status"] == "completed"
    assert run.summary["accuracy"] > 0.7
    assert (run.summary["tpr"], run.summary["fpr"]) == (None, None)
    [line] = run.rounds
    assert (list(line["notes"]), line["absent"]) == (["0", "1", "2"], [])  # each was probed
    assert json.loads((run.path / "schema.json").read_text())["classes"] == list("0123456789")


def test_a_key_lies_only_in_its_own_private_file(folder):
    files = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        with suppress(FileNotFoundError):  # the services are running
            files[path] = path.read_bytes()
    keys = {
        path: re.search(rb"PRIVATE KEY-----\n(.*?)\n-", t, re.DOTALL) for path, t in files.items()
    }
    keys = {path: found[1].splitlines()[-2] for path, found in keys.items() if found}
    assert sorted({path.name for path in keys}) == [
        "authority.key",
        "node.key",
        "peer.key",
        "server.pem",
    ]
    for path, line in keys.items():
        assert path.stat().st_mode & 0o077 == 0
        assert [other for other, text in files.items() if line in text] == [path]


def test_a_site_never_unpacks_the_servers_code(folder):
    assert list(folder.glob("fed/server/state/flwr/apps/*"))
    assert not list(folder.glob("fed/sites/*/state/flwr/apps/*"))


def test_a_participant_cannot_submit_a_run_or_add_a_node(hosts, folder):
    authority = Site(folder / "fed/sites/north").authority
    app = next(folder.glob("fed/server/state/flwr/apps/*"))
    superlink = f"192.0.2.1:{(folder / 'fed/server/state/port').read_text()}"
    for address, refusal in ((ADDRESS, "403 Forbidden"), (superlink, "Connection refused")):
        for call in (lambda c: c.start(app, {}), lambda c: c.register("key"), lambda c: c.nodes()):
            with (
                hosts["north"].entered(),
                pytest.raises(HedgerowError, match=refusal),
                control_at(address, authority, "") as control,
            ):
                call(control)


def test_another_user_of_the_servers_machine_cannot_run_code_or_take_a_run(hosts, folder):
    server = Server(folder / "fed/server")
    address = f"127.0.0.1:{(server.state / 'port').read_text()}"
    with hosts["server"].entered():
        with control_at(address, server.authority, server.secret_file.read_text()) as control:
            assert len(control.nodes()) == 3
        with (
            pytest.raises(HedgerowError, match="only the bundle's owner"),
            control_at(address, server.authority, "a guess") as control,
        ):
            control.nodes()
        with (
            RuntimeHttpClient.from_server_address(address, False, server.authority, []) as runtime,
            pytest.raises(httpx.HTTPStatusError, match="401"),
        ):
            runtime.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP]))


@pytest.mark.parametrize(
    ("target", "length", "status"),
    [
        ("/v1/fleet/pull-messages", 0, 401),
        ("/v1/fleet/push-object", MAX_REQUEST_BYTES + 1, 413),
        ("/v1/fleet/register-node", 0, 403),
        ("/v1/fleet/../control/list-nodes", 0, 403),
        ("/v1/fleet/%2e%2e/control/list-nodes", 0, 403),
        ("/v1/control/list-nodes?/v1/fleet/pull-messages", 0, 403),
        ("/v1/runtime/acquire-task", 0, 403),
    ],
)
def test_the_proxy_passes_only_a_nodes_calls(hosts, folder, target, length, status):
    trusting = ssl.create_default_context(cafile=folder / "fed/sites/north/authority.crt")
    with hosts["north"].entered(), closing(HTTPSConnection(ADDRESS, context=trusting)) as link:
        headers = {"Content-Type": "application/protobuf", "Content-Length": str(length)}
        link.request("POST", target, headers=headers)
        assert link.getresponse().status == status


@pytest.mark.parametrize(("sender", "answers"), [("server", ""), ("south", "an-id"), ("north", "")])
def test_a_site_can_send_only_replies_and_only_as_itself(hosts, folder, sender, answers):
    nodes = {
        name: int((folder / f"fed/sites/{name}/state/node").read_text()) for name in guide.SITES
    }
    envelope = {"src_node_id": nodes.get(sender, 1), "reply_to_message_id": answers}
    request = PushMessagesRequest(
        node={"node_id": nodes["north"]}, messages_list=[{"metadata": envelope}]
    )
    north = Site(folder / "fed/sites/north")
    key = (north.folder / "node.key").read_bytes()
    with hosts["north"].entered(), fleet_at(ADDRESS, north.authority, key) as fleet:
        with pytest.raises(httpx.HTTPStatusError) as refusal:
            fleet._client.PushMessages(request)
        assert "only its own replies" in refusal.value.response.text


def test_another_authority_and_an_unknown_key_are_refused(hosts, folder, tmp_path):
    found(tmp_path, ADDRESS, ["stranger"])
    stranger = Site(tmp_path / "sites" / "stranger")
    with hosts["west"].entered():
        with pytest.raises(RefusedError, match="not this federation's server"):
            knock(stranger)
        shutil.copy(folder / "fed/server/authority.crt", stranger.folder)
        with pytest.raises(RefusedError, match="does not know this key"):
            knock(stranger)


def test_a_running_site_is_shut_out_once_revoked(hosts, folder):
    with hosts["east"].entered():
        knock(Site(folder / "fed/sites/east"))
    Server(folder / "fed/server").revoke("east")
    await_that(lambda: not hosts["east"].processes(), "east to stop")
    assert "FAILED: the server does not know this key, or revoked it" in hosts["east"].log()

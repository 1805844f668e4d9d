"""The bundles that `hedgerow deploy` writes, and the life of their keys."""

import subprocess
import sys
import tomllib

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError
from typer.testing import CliRunner

from hedgerow.cli import app
from hedgerow.deploy.addresses import free_port
from hedgerow.deploy.certificates import certifies
from hedgerow.deploy.processes import children_of
from hedgerow.deploy.roster import Roster
from hedgerow.deploy.server import IDENTITY, Server
from hedgerow.deploy.site import Site
from hedgerow.errors import HedgerowError
from hedgerow.experiments.dotted import flatten
from hedgerow.experiments.keys import known_keys


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "")

    def deploy(line, code=0):
        result = CliRunner().invoke(app, ["deploy", *line.split(" ")], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    deploy("init fed --address hub.example:9443 --site a=a.example:9444 --site b")
    return deploy


def members(folder):
    return Roster.read(folder / "fed/server").sites


def test_only_the_servers_certificate_names_the_server(deploy, tmp_path):
    server, site = Server(tmp_path / "fed/server"), Site(tmp_path / "fed/sites/a")
    trust = PolicyBuilder().store(Store([x509.load_pem_x509_certificate(site.authority)]))

    def verify(certificate, name):
        leaf = x509.load_pem_x509_certificate(certificate)
        trust.build_server_verifier(x509.DNSName(name)).verify(leaf, [])

    verify((server.folder / IDENTITY).read_bytes(), "hub.example")
    verify(site.certificate, members(tmp_path)["a"].peer_name)
    for name in ("hub.example", members(tmp_path)["b"].peer_name):
        with pytest.raises(VerificationError):
            verify(site.certificate, name)


def test_a_site_joins_and_rotates_without_sending_a_private_key(deploy, tmp_path):
    deploy("request c")
    assert "PRIVATE" not in (tmp_path / "c/request.toml").read_text()
    deploy("add fed/server c --request c/request.toml --peer c.example:1 --out first")
    assert "PRIVATE" not in (tmp_path / "first").read_text()
    deploy("join c first")
    deploy("set c data.name=digits listen=127.0.0.1:2")
    site, before = Site(tmp_path / "c"), members(tmp_path)["c"]
    old_key = site.peer_key

    deploy("request c")
    assert site.peer_key == old_key
    assert "answers another request" in deploy("join c first", 1)
    assert "--replace" in deploy("add fed/server c --request c/request.toml --out second", 1)
    deploy("add fed/server c --request c/request.toml --replace --out second")
    deploy("join c second")
    after = members(tmp_path)["c"]
    assert after.node_key != before.node_key
    assert after.peer_name != before.peer_name
    assert after.peer_address == "c.example:1"
    assert site.peer_key != old_key
    assert certifies(site.certificate, site.peer_key)
    assert (site.settings.data, site.settings.listen) == ({"name": "digits"}, "127.0.0.1:2")


def test_revoked_keys_cannot_come_back(deploy, tmp_path):
    deploy("request c")
    deploy("add fed/server c --request c/request.toml --out first")
    deploy("revoke fed/server c")
    for name in ("c --replace", "d"):
        line = f"add fed/server {name} --request c/request.toml --out second"
        assert "these keys were given to 'c'" in deploy(line, 1)
    assert list(Roster.read(tmp_path / "fed/server").active()) == ["a", "b"]


def test_set_keeps_text_as_text_and_paths_absolute(deploy, tmp_path):
    deploy('set fed/sites/a data.name=table data.path=x"y.csv data.label=5 allow-attacks=lie,ipm')
    settings = Site(tmp_path / "fed/sites/a").settings
    assert settings.data == {"name": "table", "path": str(tmp_path / 'x"y.csv'), "label": "5"}
    assert settings.allow_attacks == ["lie", "ipm"]
    deploy("set fed/sites/a allow-attacks=")
    assert Site(tmp_path / "fed/sites/a").settings.allow_attacks == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("init fed --address hub.example:1", "not empty"),
        ("init new --address hub.example", "not an address"),
        ("init new --address hub.example:1\nbind:2", "not an address"),
        ("init new --address x.site.invalid:1", "not an address"),
        ("init new --address hub.example:1 --site ../x", "cannot name a site"),
        ("init new --address hub.example:1 --site x --site x", "named twice"),
        ("add fed/server c --out fed/sites/a", "not empty"),
        ("add fed/server c --request fed/server/server.toml --out new", "node-key is required"),
        ("revoke fed/server aa", "did you mean 'a'"),
        ("revoke fed/sites/a a", "needs the server's"),
        ("set fed/sites/a data.nmae=table", "did you mean 'data.name'"),
        ("set fed/sites/a allow-attacks=sign-flop", "did you mean 'sign-flip'"),
        ("set fed/sites/a device=gpu", "device"),
        ("start fed/sites/a", "no data.name"),
        ("start fed", "not a bundle"),
        ("status fed/server", "not running"),
        ("run fed/server", "not running"),
        ("run fed/server --set clients=3", "the run has 2 sites"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(deploy, tmp_path, line, cause):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}

    before = files()
    assert cause in deploy(line, 1)
    assert files() == before


def test_a_key_that_others_can_read_is_not_used(deploy, tmp_path):
    (tmp_path / "fed/sites/a/node.key").chmod(0o644)
    assert "other users can read" in deploy("start fed/sites/a", 1)


def test_telemetry_is_off_in_all_that_is_started(deploy, tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.delenv("FLWR_DISABLE_UPDATE_CHECK")
    site = Site(tmp_path / "fed/sites/a")
    with children_of(site) as children:
        children.start("shell", ["sh", "-c", "env > seen; exit 3"])
        with pytest.raises(HedgerowError, match="the shell ended with status 3"):
            children.await_port(free_port())
    seen = (site.folder / "seen").read_text().splitlines()
    assert {"FLWR_TELEMETRY_ENABLED=0", "FLWR_DISABLE_UPDATE_CHECK=1"} <= set(seen)


def test_the_app_folder_declares_every_key(deploy, tmp_path):
    deploy("app app")
    declared = tomllib.loads((tmp_path / "app/pyproject.toml").read_text())["tool"]["flwr"]["app"]
    assert flatten(declared["config"]) == dict.fromkeys(known_keys(), "")


def test_a_used_folder_is_refused_before_any_site_is_awaited(deploy):
    assert "is not empty" in deploy("run fed/server --out fed", code=1)
    assert "there is no run" in deploy("run fed/server --out new --resume", code=1)
    assert "is not running" in deploy("run fed/server --out new", code=1)


def test_a_serverapp_that_is_stuck_ends_with_its_parent():
    stuck = (
        "import threading; from hedgerow.deploy import processes\n"
        "processes._ORPHAN_SECONDS = 0; processes.end_with_parent()\n"
        "print(flush=True); threading.Event().wait(300); print('outlived')"
    )
    shell = ["sh", "-c", '"$0" -c "$1" & wait', sys.executable, stuck]
    with subprocess.Popen(shell, stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "\n"
        parent.kill()
        assert parent.stdout.read() == ""

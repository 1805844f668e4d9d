"""Every command of docs/deployment.md, on separate hosts."""

from benchmarks.hosts import network
from tests import guide
from tests.conftest import Finished


def test_the_whole_guide(tmp_path):
    guide.write_tables(tmp_path)
    with network(tmp_path, guide.HOSTS) as hosts:
        printed = guide.follow(hosts, guide.BLOCKS)
        states = hosts["server"].call("hedgerow", "deploy", "status", "fed/server").stdout
    runs = {name: Finished(tmp_path / "runs" / name).summary for name in ("first", "drill")}
    assert [summary["tpr"] for summary in runs.values()] == [None, 1]
    assert min(summary["accuracy"] for summary in runs.values()) > 0.7
    assert len(list(tmp_path.glob("fed/sites/*/state/*/model.safetensors"))) == 3
    assert printed.count("192.0.2.1:9443 accepts west") == 2
    assert "east: connected\nwest: revoked" in states

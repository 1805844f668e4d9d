"""What can be checked of `docker/` without an engine."""

import re

import yaml
from typer.main import get_command

from benchmarks.flower import ROOT
from hedgerow.cli import app

DOCKER = ROOT / "docker"


def services(name):
    return yaml.safe_load((DOCKER / name).read_text())["services"]


def test_the_start_command_and_the_health_check_are_real_commands():
    member = services("common.yaml")["member"]
    for group, name, *arguments in (member["command"], member["healthcheck"]["test"][2:]):
        command = get_command(app).commands[group].commands[name]
        assert str(command.make_context(name, arguments).params["bundle"]) == "/bundle"


def test_each_member_mounts_its_own_bundle_alone_on_a_folder_that_its_user_owns():
    owned = re.search(r"--mode 700 (.*?)\n\n", (DOCKER / "Dockerfile").read_text(), re.S)[1].split()
    mounts = {
        name: dict(volume.split(":") for volume in service["volumes"] if volume[0] != ".")
        for name, service in services("compose.yaml").items()
    }
    assert {target for volumes in mounts.values() for target in volumes.values()} <= set(owned)
    bundles = mounts.pop("bundles").keys()
    assert {name: bundles & volumes.keys() for name, volumes in mounts.items()} == {
        name: {name} for name in bundles
    }

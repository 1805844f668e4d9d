"""Runs the commands of docs/deployment.md, each on the host that its block names."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sklearn.datasets import load_digits

from benchmarks.hosts import await_that

SITES = ["north", "south", "east"]
HOSTS = ["server", *SITES, "west"]
_PAGE = Path(__file__).parent.parent / "docs" / "deployment.md"
BLOCKS = re.findall(r"```sh\n(.*?)```", _PAGE.read_text().replace("\\\n", ""), re.DOTALL)


def write_tables(folder):
    table = load_digits(as_frame=True).frame.sample(frac=1, random_state=0)
    table["digit"] = table.pop("target")
    for number, site in enumerate(HOSTS[1:]):
        table[number::4].to_csv(folder / f"{site}.csv", index=False)


def follow(hosts, blocks):
    """Return all that the commands print."""
    printed = []
    for block in blocks:
        place, commands = block.split("\n", 1)
        names = SITES if "each site" in place else [place.split()[-1]]
        scripts = [commands.replace(SITES[0], n) if len(names) > 1 else commands for n in names]
        with ThreadPoolExecutor() as pool:
            printed += pool.map(_run, [hosts[name] for name in names], scripts)
    return "".join(printed)


def _run(host, script):
    printed = ""
    for *command, last in map(shlex.split, script.splitlines()):
        if last == "&":
            process = host.start(*command)
            await_that(lambda p=process: " is up" in host.log() or p.poll() is not None, host.name)
            assert process.poll() is None, host.log()
        else:
            printed += host.call(*command, last).stdout
    return printed

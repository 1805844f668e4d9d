"""Before a deployed run: which sites are there, and whether their versions and data fit."""

import time
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from hedgerow.client_app import blocks
from hedgerow.client_app.assignment import IDENTITY
from hedgerow.deploy.roster import Roster
from hedgerow.errors import HedgerowError, named, quote
from hedgerow.experiments.config import CentralConfig, Config
from hedgerow.experiments.dotted import flatten
from hedgerow.server_app.deployed import has_test_set
from hedgerow.server_app.sites import Sites
from hedgerow.tasks.agreement import agree
from hedgerow.tasks.schema import Schema
from hedgerow.tasks.sites import load_server
from hedgerow.tasks.task import Task, make_task

_CONNECT_SECONDS = 120
_MAX_LINE = 500


@dataclass
class Survey:
    sites: Sites
    config: Config
    """Once the survey is finished, it holds the server's task."""
    identity: str
    ready: dict[int, str] = field(default_factory=dict)
    unfit: dict[int, str] = field(default_factory=dict)
    """The sites that answered, and cannot take part as they are."""

    @classmethod
    def begin(cls, grid: Grid, server: Path, config: Config, identity: str) -> "Survey":
        if isinstance(config, CentralConfig) and config.shift and not has_test_set(config):
            raise HedgerowError("shift.* needs a test set at the server: give data.path")
        known = Roster.read(server).sites
        for name in config.site_names:
            named("site", name, known)
        survey = cls(Sites(grid, server, config.site_names), config, identity)
        survey._await_sites()
        return survey

    def agree(self) -> Schema | None:
        """None if no site describes its data."""
        names, data = self.sites.names, self.config.data
        descriptions = {names[c]: text for c, text in self._ask("query.describe", "").items()}
        if not descriptions:
            return None
        agreement = agree(descriptions, data.declared_schema(), data.class_names)
        self.unfit |= {names.index(name): why for name, why in agreement.misfits.items()}
        for note in agreement.notes:
            print(f"note: {_printable(note)}")
        return agreement.schema

    def finish(self, config: Config, schema: Schema | None) -> None:
        """Have each site load its data and build the model, and show who can take part."""
        if schema:
            self.config = config.holding(cache(partial(_task, config, schema)))
            self.config.check()
            self.ready = self._ask("query.ready", schema.to_json())
        self._show()

    def require(self, *, everyone: bool, all_fit: bool) -> None:
        names, needed = self.sites.names, self.sites.majority()
        if self.unfit and all_fit:
            raise HedgerowError(
                f"{', '.join(names[client] for client in sorted(self.unfit))} cannot take part: "
                "mend the cause, or name the others with --set sites=..."
            )
        if len(self.ready) < (len(self.sites.members()) if everyone else needed):
            raise HedgerowError(f"only {len(self.ready)} of {len(names)} sites are ready")

    def _await_sites(self) -> None:
        began, told = time.monotonic(), False
        seconds = min(_CONNECT_SECONDS, self.config.timeout)
        while missing := self.sites.members().keys() - self.sites.connected():
            if time.monotonic() > began + seconds:
                return
            if not told:
                names = ", ".join(self.sites.names[client] for client in sorted(missing))
                print(f"waiting up to {seconds:.0f} s for {names}")
            told = True
            time.sleep(0.5)

    def _ask(self, kind: str, schema: str) -> dict[int, str]:
        self.sites.common[blocks.RUN] = ConfigRecord(flatten(self.config.tables()))
        self.sites.common[blocks.TERMS] = ConfigRecord(
            {blocks.VERSION: version("hedgerow"), blocks.SCHEMA: schema, IDENTITY: self.identity}
        )
        asked = {client: RecordDict() for client in self.sites.members().keys() - self.unfit}
        statements = {}
        for client, reply in self.sites.ask(kind, asked, self.config.timeout).items():
            if reply.has_error():
                self.unfit[client] = str(reply.error.reason)
                continue
            record = reply.content.config_records.get(blocks.STATEMENT, ConfigRecord())
            statements[client] = str(record.get(blocks.STATEMENT, ""))
        return statements

    def _show(self) -> None:
        names, members = self.sites.names, self.sites.members()
        for client, name in enumerate(names):
            if client in self.ready:
                state = f"ready    {_printable(self.ready[client])}"
            elif client in self.unfit:
                state = f"UNFIT    {_printable(self.unfit[client])}"
            else:
                state = "ABSENT   it joins once it answers" if client in members else "revoked"
            print(f"{client:<3}{name:{max(map(len, names))}}  {state}")


def _printable(text: str) -> str:
    return text if text.isprintable() and len(text) <= _MAX_LINE else quote(text)


def _task(config: Config, schema: Schema) -> Task:
    """The model, with no training data, and a test set only if the server was given one."""
    dataset = load_server(config.data if has_test_set(config) else None, schema)
    return make_task(dataset, [], config.model, config.seed, config.device)

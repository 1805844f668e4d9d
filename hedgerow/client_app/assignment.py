"""A run as one real site takes it: on its own data, and within what its operator allows."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Message
from pydantic import TypeAdapter

from hedgerow.client_app import blocks
from hedgerow.deploy.site import Site, SiteSettings
from hedgerow.deploy.site_keys import own_data, share_of
from hedgerow.errors import HedgerowError, quote
from hedgerow.experiments.config import Config
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.origin import Origin
from hedgerow.gossip.peers.legs import Token
from hedgerow.storage.files import make_folder, replace_file
from hedgerow.tasks.data import forget_sources
from hedgerow.tasks.models import MODELS
from hedgerow.tasks.schema import MisfitError, Schema
from hedgerow.tasks.sites import describe_site, load_site
from hedgerow.tasks.task import Task, make_task

IDENTITY = "identity"
"""Among the terms: what names a run, through all its resumptions. A mere check has none."""
LOGGER = logging.getLogger("hedgerow.site")
_TOKEN = TypeAdapter[str](Token)
_OWN_KEYS = ("data.", "device", "model.path")
"""What a site decides for itself, whatever the server sends."""


@dataclass(frozen=True)
class Assignment:
    site: Site
    config: Config
    client: int

    @classmethod
    def of(cls, site: Site, message: Message) -> "Assignment":
        terms = message.content.config_records[blocks.TERMS]
        if (theirs := terms[blocks.VERSION]) != _version():
            raise HedgerowError(f"it has Hedgerow {_version()}, and the server {quote(theirs)}")
        keys: tuple[tuple[str, Any], ...] = tuple(message.content[blocks.RUN].items())
        schema, settings = str(terms[blocks.SCHEMA]), site.settings.model_dump_json()
        identity = terms[IDENTITY] and _TOKEN.validate_python(terms[IDENTITY])
        return _assignment(site, message.metadata.run_id, str(identity), keys, schema, settings)

    def describe_data(self) -> str:
        with _keeping_cells_private():
            return describe_site(self.config.data, share_of(self.site.settings, self.config.seed))


@cache
def _version() -> str:
    """That of the code in memory, which an upgrade on disk does not change."""
    return version("hedgerow")


@lru_cache(maxsize=1)
def _forget_earlier_runs(run: int) -> None:
    forget_sources()


@lru_cache(maxsize=1)
def _assignment(
    site: Site,
    run: int,
    identity: str,
    keys: tuple[tuple[str, Any], ...],
    schema: str,
    current: str,
) -> Assignment:
    """Data is read once for a run, and again if the site's settings change."""
    _forget_earlier_runs(run)
    settings = SiteSettings.model_validate_json(current)
    taken = {key: value for key, value in keys if not key.startswith(_OWN_KEYS)}
    # Other paths are the server's own, such as that of a graph, which comes in the message.
    taken |= {key: os.devnull for key in taken if key.endswith("path")}
    if taken.get("model.name") not in MODELS:
        if taken.get("model.name") not in settings.allow_models:
            raise HedgerowError(f"its allow-models lacks {taken.get('model.name')!r}")
        if settings.model_path:
            taken["model.path"] = settings.model_path
    config = resolve(taken | {"device": settings.device})
    if settings.name not in config.site_names:
        raise HedgerowError(f"the run does not name it: it is {settings.name!r}")
    client = config.site_names.index(settings.name)
    if client in config.attackers() and config.attack.name not in settings.allow_attacks:
        raise HedgerowError(f"its allow-attacks lacks {config.attack.name!r}")
    config = config.model_copy(update={"data": own_data(settings)})
    origin = site.state / "origins" / f"{identity}.json" if identity else None
    task = cache(partial(_task, config, settings, schema, origin))
    return Assignment(site, config.holding(task), client)


def _task(config: Config, settings: SiteSettings, schema: str, origin: Path | None) -> Task:
    with _keeping_cells_private():
        dataset = load_site(config.data, Schema.from_json(schema), share_of(settings, config.seed))
    shards = [np.arange(len(dataset.train.labels))] * config.clients
    task = make_task(dataset, shards, config.model, config.seed, config.device)
    if origin:
        _hold_to(origin, Origin.of(config, task, None).checksums)
    return task


def _hold_to(origin: Path, checksums: dict[str, int]) -> None:
    """They stay at the site, since a server could test its guesses of the data against them."""
    if not origin.exists():
        make_folder(origin.parent)
        replace_file(origin, json.dumps(checksums).encode(), private=True)
    for name, checksum in json.loads(origin.read_bytes()).items():
        if checksums.get(name) != checksum:
            raise HedgerowError(
                f"its {name} is not the one that the run began on: restore it, or delete "
                f"state/origins/{origin.name} in its bundle to go on with the new one"
            )


@contextmanager
def _keeping_cells_private() -> Iterator[None]:
    """An error goes to the server, and one from reading a file may quote it."""
    try:
        yield
    except MisfitError:
        raise
    except HedgerowError as error:
        LOGGER.error("%s", error)
        raise HedgerowError("it cannot load its data: see its log") from error

"""Takes a run that `hedgerow deploy` submitted from its survey to its end."""

import os
import secrets
from pathlib import Path

from flwr.serverapp import Grid

from hedgerow.deploy.processes import end_with_parent
from hedgerow.deploy.server import Server
from hedgerow.deploy.submission import Submission
from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import CentralConfig, GossipConfig
from hedgerow.experiments.dotted import Keys
from hedgerow.experiments.keys import nested, resolve, with_preset
from hedgerow.experiments.launch import configure, open_folder, starts_a_run
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.flower_private import is_deployed
from hedgerow.gossip.peers.transport import ATTEMPT_BYTES
from hedgerow.server_app.central import CentralDriver
from hedgerow.server_app.deployed import Deployed
from hedgerow.server_app.peers import PeerDriver
from hedgerow.server_app.session import Driver, complete
from hedgerow.server_app.survey import Survey
from hedgerow.storage.files import replace_file
from hedgerow.storage.locks import lock
from hedgerow.tasks.optimizers import defaults_for
from hedgerow.tasks.schema import Images, Schema

_SCHEMA, _IDENTITY = "schema.json", "identity"
_WIND_DOWN_SECONDS = 10  # for a run that was stopped a moment ago


def run_deployed(grid: Grid, keys: Keys, submission: Submission) -> None:
    os.chdir(submission.cwd)
    if is_deployed(grid):
        end_with_parent()  # or it could hold its locks for ever
    # A site answers one message after another, so two runs would starve each other's neighbours.
    busy = "the sites are busy with another run: let it end, or stop it"
    with lock(Server(submission.server).state / "run.lock", busy, _WIND_DOWN_SECONDS):
        if submission.check_only:
            _survey(grid, submission.server, keys, "", None).require(everyone=True, all_fit=True)
        else:
            _run(grid, submission.server, keys)


def _run(grid: Grid, server: Path, keys: Keys) -> None:
    identity = _kept(keys, _IDENTITY) or secrets.token_hex(ATTEMPT_BYTES)
    schema = _kept(keys, _SCHEMA)
    survey = _survey(grid, server, keys, identity, Schema.from_json(schema) if schema else None)
    survey.require(everyone=False, all_fit=schema is None)
    config = survey.config
    folder = open_folder(keys, config)
    with folder.locked():
        for name, text in {_IDENTITY: identity, _SCHEMA: config.task().schema.to_json()}.items():
            if not (folder.path / name).exists():
                replace_file(folder.path / name, text.encode())
        complete(_driver(survey), config, folder)


def _kept(keys: Keys, name: str) -> str | None:
    """A file that the run being resumed has written."""
    file = None if starts_a_run(keys) else SavedRun(keys.get("out", "")).path / name
    return file.read_text("utf-8") if file and file.exists() else None


def _survey(grid: Grid, server: Path, keys: Keys, identity: str, schema: Schema | None) -> Survey:
    """A resumed run gives the schema that it began with, since sites may have come or gone."""
    config = configure(keys)
    if not config.sites:
        raise HedgerowError("that run is a simulation: resume it with `hedgerow run`")
    survey = Survey.begin(grid, server, config, identity)
    schema = schema or survey.agree()
    if schema and starts_a_run(keys):
        config = resolve(_suited_to(schema, keys))
    survey.finish(config, schema)
    return survey


def _suited_to(schema: Schema, keys: Keys) -> Keys:
    """A simulation picks its default rate by `data.name`, which here only the sites know."""
    keys = with_preset(keys)
    if isinstance(schema.inputs, Images) and schema.inputs.channels > 1:
        defaults = defaults_for("images", nested(keys).get("train", {}))
        return {f"train.{key}": value for key, value in defaults.items()} | keys
    return keys


def _driver(survey: Survey) -> Driver:
    config = survey.config
    if isinstance(config, GossipConfig):
        return PeerDriver(survey.sites, config)
    assert isinstance(config, CentralConfig)
    return CentralDriver(Deployed(survey.sites, config), config)

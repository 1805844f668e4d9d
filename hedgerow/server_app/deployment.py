"""Takes a run that `hedgerow deploy` submitted from its survey to its end."""

import os
from collections.abc import Mapping
from typing import Any

from flwr.serverapp import Grid

from hedgerow.deploy.submission import Submission
from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import CentralConfig, Config, GossipConfig
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.launch import prepare
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.server_app.central import CentralDriver
from hedgerow.server_app.deployed import Deployed
from hedgerow.server_app.peers import PeerDriver
from hedgerow.server_app.session import Driver, complete
from hedgerow.server_app.survey import Survey
from hedgerow.storage.files import replace_file
from hedgerow.tasks.schema import Schema

_SCHEMA = "schema.json"


def run_deployed(grid: Grid, keys: Mapping[str, Any], submission: Submission) -> None:
    os.chdir(submission.cwd)
    if submission.check_only:
        survey = Survey.take(grid, submission.server, resolve(keys), None)
        survey.require(everyone=True, all_fit=True)
        return
    schema, surveys = _earlier_schema(keys), []

    def check(config: Config) -> None:
        if not config.sites:
            raise HedgerowError("that run is a simulation: resume it with `hedgerow run`")
        surveys.append(Survey.take(grid, submission.server, config, schema))
        surveys[0].require(everyone=False, all_fit=schema is None)

    _, folder = prepare(keys, check)
    config = surveys[0].config
    with folder.locked():
        if schema is None:
            replace_file(folder.path / _SCHEMA, config.task().schema.to_json().encode())
        complete(_driver(surveys[0]), config, folder)


def _earlier_schema(keys: Mapping[str, Any]) -> Schema | None:
    """Sites may have come or gone since, so a resumed run does not agree anew."""
    if keys.get("resume") and "out" in keys:
        file = SavedRun(keys["out"]).path / _SCHEMA
        if file.exists():
            return Schema.from_json(file.read_text("utf-8"))
    return None


def _driver(survey: Survey) -> Driver:
    config = survey.config
    if isinstance(config, GossipConfig):
        return PeerDriver(survey.sites, config)
    assert isinstance(config, CentralConfig)
    return CentralDriver(Deployed(survey.sites, config), config)

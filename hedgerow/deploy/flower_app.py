"""A folder that `flwr run` takes as an app, and that runs the installed Hedgerow."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import tomli_w

from hedgerow.deploy.files import new_folder
from hedgerow.experiments.keys import known_keys, nested
from hedgerow.storage.files import replace_file


def write_app(folder: Path, extra_keys: Iterable[str] = ()) -> None:
    """It declares no dependency, since Flower would install each afresh for every run."""
    app = {
        "publisher": "hedgerow",
        "components": {
            "serverapp": "hedgerow.server_app:app",
            "clientapp": "hedgerow.client_app:app",
        },
        # Flower refuses a key that is not declared. "" means unset, so that no preset is masked.
        "config": nested(dict.fromkeys([*known_keys(), *extra_keys], "")),
    }
    project = {"name": "hedgerow-app", "version": version("hedgerow"), "dependencies": []}
    project["description"] = "Runs the installed Hedgerow"
    project["license"] = "Apache-2.0"
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    replace_file(new_folder(folder) / "pyproject.toml", text.encode())

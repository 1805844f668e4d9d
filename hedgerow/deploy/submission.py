"""What `hedgerow deploy` tells the ServerApp, beside the user's keys."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SERVER, _CWD, _CHECK = "deploy.server", "deploy.cwd", "deploy.check"


@dataclass(frozen=True)
class Submission:
    server: Path
    cwd: Path
    """The command's, against which the user's paths are meant."""
    check_only: bool

    def keys(self) -> dict[str, Any]:
        return {_SERVER: str(self.server), _CWD: str(self.cwd), _CHECK: self.check_only}

    @classmethod
    def take_from(cls, keys: MutableMapping[str, Any]) -> "Submission | None":
        """Remove it from a run's keys. None in a simulation."""
        if _SERVER not in keys:
            return None
        return cls(Path(keys.pop(_SERVER)), Path(keys.pop(_CWD)), keys.pop(_CHECK))

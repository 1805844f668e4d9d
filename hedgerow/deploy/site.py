"""A site's bundle: who it is, what data it holds, and what its operator allows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hedgerow.deploy.addresses import Address, Name
from hedgerow.deploy.files import Bundle, read_settings
from hedgerow.errors import HedgerowError
from hedgerow.settings import Device, Settings, absolute

NODE_CONFIG_KEY = "site"
"""In a deployed node's config: its bundle."""
SETTINGS, NODE_KEY, PEER_KEY, CERTIFICATE = "site.toml", "node.key", "peer.key", "peer.crt"

_Names = Annotated[
    list[str],
    BeforeValidator(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v),
]


class SiteSettings(Settings):
    name: Name
    server: Address
    listen: Address | None = None
    """Where it listens for gossip neighbours."""
    device: Device = "auto"
    allow_attacks: _Names = Field(default_factory=list)
    """The attacks that a run may ask of it."""
    allow_models: _Names = Field(default_factory=list)
    """The values of `model.name`, beyond the built-in ones, that a run may ask of it."""
    model_path: str | None = None
    """The folder that holds their modules, unless they are installed."""
    share: str | None = Field(None, pattern=r"^\d{1,6}/\d{1,6}$")
    """For a rehearsal: "2/6" keeps only what a simulation would give client 2 of 6."""
    data: dict[str, Any] = Field(default_factory=dict)
    """The `data.*` keys of its own data."""

    def check_has_data(self) -> None:
        if "name" not in self.data:
            raise HedgerowError(
                f"{self.name} has no data.name: give its data with `hedgerow deploy set`"
            )


class Site(Bundle):
    settings_file = SETTINGS

    @classmethod
    def of(cls, node_config: Mapping[str, Any]) -> "Site | None":
        """None on a node that hosts simulated clients."""
        folder = node_config.get(NODE_CONFIG_KEY)
        return None if folder is None else cls(absolute(Path(folder)))

    @property
    def settings(self) -> SiteSettings:
        return read_settings(SiteSettings, self.folder / SETTINGS)

    @property
    def certificate(self) -> bytes:
        return (self.folder / CERTIFICATE).read_bytes()

    @property
    def peer_key(self) -> bytes:
        return (self.folder / PEER_KEY).read_bytes()

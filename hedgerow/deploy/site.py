"""A site's bundle: who it is, what data it holds, and what its operator allows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from hedgerow.deploy.addresses import Address, Name
from hedgerow.deploy.files import AUTHORITY, read_settings
from hedgerow.settings import Settings

NODE_CONFIG_KEY = "site"
"""In a deployed node's config: its bundle."""
SETTINGS, NODE_KEY, PEER_KEY, CERTIFICATE = "site.toml", "node.key", "peer.key", "peer.crt"


class SiteSettings(Settings):
    name: Name
    server: Address
    listen: Address | None = None
    """Where it listens for gossip neighbours."""
    device: str = "auto"
    allow_attacks: list[str] = Field(default_factory=list)
    """The attacks that a run may ask of it."""
    allow_models: list[str] = Field(default_factory=list)
    """The values of `model.name`, beyond the built-in ones, that a run may ask of it."""
    share: str | None = Field(None, pattern=r"^\d{1,6}/\d{1,6}$")
    """For a rehearsal: "2/6" keeps only what a simulation would give client 2 of 6."""
    data: dict[str, Any] = Field(default_factory=dict)
    """The `data.*` keys of its own data."""


@dataclass(frozen=True)
class Site:
    folder: Path

    @classmethod
    def of(cls, node_config: Mapping[str, Any]) -> "Site | None":
        """None on a node that hosts simulated clients."""
        return cls(Path(node_config[NODE_CONFIG_KEY])) if NODE_CONFIG_KEY in node_config else None

    @property
    def settings(self) -> SiteSettings:
        return read_settings(SiteSettings, self.folder / SETTINGS)

    @property
    def authority(self) -> bytes:
        return (self.folder / AUTHORITY).read_bytes()

    @property
    def certificate(self) -> bytes:
        return (self.folder / CERTIFICATE).read_bytes()

    @property
    def peer_key(self) -> bytes:
        return (self.folder / PEER_KEY).read_bytes()

    @property
    def state(self) -> Path:
        """A private folder for what the site keeps between runs."""
        (self.folder / "state").mkdir(mode=0o700, exist_ok=True)
        return self.folder / "state"

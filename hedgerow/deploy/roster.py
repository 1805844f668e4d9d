"""The server's list of sites: the only record of who may take part."""

from pathlib import Path

from hedgerow.deploy.addresses import Address, Name
from hedgerow.deploy.files import read_settings
from hedgerow.settings import Settings

ROSTER = "roster.toml"


class Member(Settings):
    node_key: str
    """The public key of its SuperNode, in PEM."""
    peer_name: str
    """The name in the certificate that it shows its gossip neighbours."""
    peer_address: Address | None = None
    """Where they reach it."""
    revoked: bool = False


class Roster(Settings):
    sites: dict[Name, Member]

    @classmethod
    def read(cls, server: Path) -> "Roster":
        return read_settings(cls, server / ROSTER)

    def active(self) -> dict[str, Member]:
        return {name: member for name, member in self.sites.items() if not member.revoked}

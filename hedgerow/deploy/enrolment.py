"""How a site joins: it makes keys, sends their public halves, and is sent an invitation."""

from dataclasses import dataclass
from pathlib import Path

from hedgerow.deploy.addresses import Address, Name
from hedgerow.deploy.certificates import KeyPair, certifies
from hedgerow.deploy.files import AUTHORITY, new_folder, write_settings
from hedgerow.deploy.site import CERTIFICATE, NODE_KEY, PEER_KEY, SETTINGS, Site, SiteSettings
from hedgerow.errors import HedgerowError
from hedgerow.settings import Settings
from hedgerow.storage.files import replace_file

REQUEST = "request.toml"


class Request(Settings):
    node_key: str
    peer_key: str


class Invitation(Settings):
    """It holds no secret, but a site trusts the server that it names."""

    name: Name
    server: Address
    listen: Address | None = None
    authority: str
    certificate: str


@dataclass(frozen=True)
class SiteKeys:
    node: KeyPair
    peer: KeyPair

    @classmethod
    def new(cls) -> "SiteKeys":
        return cls(KeyPair.for_node(), KeyPair.new())

    @property
    def request(self) -> Request:
        return Request(node_key=self.node.public, peer_key=self.peer.public)

    def set_aside(self, folder: Path) -> None:
        """Keep them until they are invited, while any earlier keys stay in use."""
        for name, pair in ((NODE_KEY, self.node), (PEER_KEY, self.peer)):
            replace_file(_waiting(folder, name), pair.private, private=True)


def request(folder: Path) -> Path:
    """Make keys for a new or an existing site, and return the file to send to the server."""
    if (folder / REQUEST).exists():  # it may have been sent, so its keys must not be lost
        return folder / REQUEST
    if not (folder / SETTINGS).exists():
        new_folder(folder)
    keys = SiteKeys.new()
    keys.set_aside(folder)
    write_settings(folder / REQUEST, keys.request)
    return folder / REQUEST


def join(folder: Path, invitation: Invitation) -> None:
    """Put the waiting keys to use. A site keeps its own settings."""
    if not _waiting(folder, PEER_KEY).exists():
        raise HedgerowError(f"{folder} has no keys waiting: run `hedgerow deploy request` first")
    if not certifies(invitation.certificate.encode(), _waiting(folder, PEER_KEY).read_bytes()):
        raise HedgerowError(f"the invitation answers another request than that of {folder}")
    kept = Site(folder).settings.model_dump(exclude_unset=True) if Site(folder).exists() else {}
    replace_file(folder / AUTHORITY, invitation.authority.encode())
    replace_file(folder / CERTIFICATE, invitation.certificate.encode())
    keys = {
        "listen": invitation.listen,
        **kept,
        **invitation.model_dump(include={"name", "server"}),
    }
    write_settings(folder / SETTINGS, SiteSettings.model_validate(keys))
    for name in (NODE_KEY, PEER_KEY):
        if _waiting(folder, name).exists():  # a join that was cut short can be repeated
            _waiting(folder, name).replace(folder / name)
    (folder / REQUEST).unlink(missing_ok=True)


def _waiting(folder: Path, key: str) -> Path:
    return folder / f"{key}.new"

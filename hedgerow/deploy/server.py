"""The server's bundle: its authority, its certificate and its roster."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from hedgerow.deploy import enrolment
from hedgerow.deploy.addresses import LOOPBACK, Address, checked_name, listening, split
from hedgerow.deploy.certificates import Authority, KeyPair, canonical, peer_name
from hedgerow.deploy.enrolment import Invitation, Request, SiteKeys
from hedgerow.deploy.files import AUTHORITY, Bundle, new_folder, read_settings, write_settings
from hedgerow.deploy.roster import ROSTER, Member, Roster
from hedgerow.errors import HedgerowError, named
from hedgerow.settings import Settings
from hedgerow.storage.files import replace_file

IDENTITY = "server.pem"
"""Its TLS certificate and key, in one file so that they are replaced together."""
_AUTHORITY_KEY = "authority.key"


class ServerSettings(Settings):
    address: Address
    """Where the sites reach it."""
    listen: Address


class Server(Bundle):
    settings_file = "server.toml"

    @classmethod
    def create(cls, folder: Path, address: str) -> "Server":
        settings = ServerSettings(address=address, listen=listening(address))
        server, authority = cls(new_folder(folder)), Authority.new()
        replace_file(folder / _AUTHORITY_KEY, authority.key, private=True)
        replace_file(folder / AUTHORITY, authority.certificate)
        write_settings(folder / ROSTER, Roster(sites={}))
        write_settings(folder / cls.settings_file, settings)
        server.renew()
        return server

    @property
    def settings(self) -> ServerSettings:
        return read_settings(ServerSettings, self.folder / self.settings_file)

    def renew(self) -> None:
        """Replace its TLS key, with a certificate for the address in its settings."""
        pair, hosts = KeyPair.new(), sorted({split(self.settings.address)[0], LOOPBACK})
        certificate = self._authority().certify_server(pair.public, hosts)
        replace_file(self.folder / IDENTITY, certificate, pair.private, private=True)

    def admit(
        self, name: str, request: Request, peer_address: str | None, replace: bool = False
    ) -> Invitation:
        """Enter a site's public keys in the roster. Replacing them revokes its earlier ones."""
        checked_name(name)
        node_key, peer = canonical(request.node_key), peer_name(request.peer_key)
        with self._members() as members:
            if name in members and not replace:
                raise HedgerowError(f"there is a site {name!r}: --replace gives it new keys")
            for other, member in members.items():
                repeats = other == name and not member.revoked
                if not repeats and (node_key == member.node_key or peer == member.peer_name):
                    raise HedgerowError(f"these keys were given to {other!r}: make new ones")
            if name in members:
                peer_address = peer_address or members[name].peer_address
            members[name] = Member(node_key=node_key, peer_name=peer, peer_address=peer_address)
            return Invitation(
                name=name,
                server=self.settings.address,
                listen=listening(peer_address) if peer_address else None,
                authority=self.authority.decode(),
                certificate=self._authority().certify_site(request.peer_key, name).decode(),
            )

    def add(self, name: str, folder: Path, peer_address: str | None, replace: bool = False) -> None:
        """Write a whole bundle for a site, keys included."""
        keys = SiteKeys.new()
        new_folder(folder)
        invitation = self.admit(name, keys.request, peer_address, replace)
        keys.set_aside(folder)
        enrolment.join(folder, invitation)

    def invite(
        self, name: str, request: Path, out: Path, peer_address: str | None, replace: bool = False
    ) -> None:
        """Answer a site that made its own keys."""
        if out.exists() or not out.parent.is_dir():
            raise HedgerowError(f"{out} must be a new file in a folder that exists")
        write_settings(
            out, self.admit(name, read_settings(Request, request), peer_address, replace)
        )

    def revoke(self, name: str) -> None:
        with self._members() as members:
            members[name] = named("site", name, members).model_copy(update={"revoked": True})

    def _authority(self) -> Authority:
        return Authority((self.folder / _AUTHORITY_KEY).read_bytes(), self.authority)

    @contextmanager
    def _members(self) -> Iterator[dict[str, Member]]:
        with FileLock(self.folder / f".{ROSTER}.lock"):
            members = dict(Roster.read(self.folder).sites)
            yield members
            write_settings(self.folder / ROSTER, Roster(sites=members))


def found(folder: Path, address: str, sites: list[str]) -> Server:
    """Write a whole federation. Each site is `NAME`, or `NAME=HOST:PORT` if it is to gossip."""
    peers = {checked_name(name): peer for name, _, peer in (s.partition("=") for s in sites)}
    if len(peers) < len(sites):
        raise HedgerowError("a site is named twice")
    for given in [address, *filter(None, peers.values())]:
        split(given)
    server = Server.create(new_folder(folder) / "server", address)
    for name, peer in peers.items():
        server.add(name, folder / "sites" / name, peer or None)
    return server

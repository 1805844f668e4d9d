"""A gossip federation in this process: real certificates and sockets, and a thread a site."""

import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import safetensors.numpy
import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Error, Message, RecordDict

from hedgerow.client_app.peers import play_site
from hedgerow.deploy import site as bundle
from hedgerow.deploy.addresses import LOOPBACK
from hedgerow.deploy.certificates import Authority, KeyPair, peer_name
from hedgerow.deploy.files import AUTHORITY
from hedgerow.deploy.roster import Member
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.run_folder import RunFolder
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.flower_private import ensure_task_identity
from hedgerow.gossip.peers.transport import Credentials, Neighbour
from hedgerow.server_app.peers import PeerDriver
from hedgerow.server_app.session import complete

_HELD = []


def held_address():
    """A port that nothing else is given, and at which only gRPC, which reuses it, can listen."""
    _HELD.append(holder := socket.socket())
    holder.bind((LOOPBACK, 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return f"{LOOPBACK}:{holder.getsockname()[1]}"


def _repeatable_key(curve):
    """A site's batches are drawn from its key."""
    return ec.derive_private_key(secrets.randbits(256), curve)


def enrol(authority, name="site"):
    """Return a new site as it knows itself, and as its neighbours know it."""
    with patch.object(ec, "generate_private_key", _repeatable_key):
        pair = KeyPair.new()
    certificate = authority.certify_site(pair.public, name)
    return (
        Credentials(authority.certificate, certificate, pair.private),
        Neighbour(address=held_address(), peer_name=peer_name(pair.public)),
    )


class Federation:
    """Stands in for `Sites`. `serve` answers for a site, and a test may replace it."""

    def __init__(self, folder, keys):
        ensure_task_identity()
        self.names = [f"s{client}" for client in range(keys["clients"])]
        self._folder, self._simulated = folder, resolve(keys)
        self.config = resolve({**keys, "sites": ",".join(self.names)})
        self.roster, self.sites, self.replies, self.offline = {}, [], [], set()
        self.over = threading.Event()
        authority = Authority.new()
        for client, name in enumerate(self.names):
            credentials, known = enrol(authority, name)
            settings = {"name": name, "server": f"{LOOPBACK}:1", "listen": known.address}
            files = {
                bundle.SETTINGS: tomli_w.dumps(settings).encode(),
                bundle.PEER_KEY: credentials.key,
                bundle.CERTIFICATE: credentials.certificate,
                AUTHORITY: credentials.authority,
            }
            (folder / name).mkdir(parents=True)
            for file, content in files.items():
                (folder / name / file).write_bytes(content)
            self.sites.append(bundle.Site(folder / name))
            self.roster[client] = Member(
                node_key="", peer_name=known.peer_name, peer_address=known.address
            )

    def run(self, out="run"):
        """Start the run, or resume it."""
        config, path = self.config.holding(self._simulated.task), self._folder / out
        folder = RunFolder(path) if path.exists() else RunFolder.create(path, config)
        self._workers = [ThreadPoolExecutor(1) for _ in self.names]
        try:
            complete(PeerDriver(self, config), config, folder)
        finally:
            self.over.set()
            for worker in self._workers:
                worker.shutdown()
        saved = SavedRun(path)
        return SimpleNamespace(path=path, summary=saved.summary(), rounds=list(saved.lines()))

    def model(self, finished, client):
        path = self.sites[client].folder / finished.summary["site_model"]
        return safetensors.numpy.load_file(path)

    def serve(self, client, content):
        task, honest = self._simulated.task(), self._simulated.network().honest.tolist()
        own = task.shards[honest.index(client) if client in honest else 0]
        config = self.config.holding(lambda: replace(task, shards=[own] * len(self.names)))
        return play_site(config, content, self.sites[client], client)

    def members(self):
        return self.roster

    def connected(self):
        return sorted(self.roster.keys() - self.offline)

    def send(self, kind, client, content, timeout):
        if client not in self.connected():
            return None
        asked = Message(RecordDict(), client + 2, kind)

        def answer():
            try:
                self.replies.append(reply := self.serve(client, content))
            except Exception as error:
                return Message(Error(0, str(error)), reply_to=asked)
            return Message(reply, reply_to=asked)

        future = self._workers[client].submit(answer)
        return SimpleNamespace(done=future.done, reply=future.result)

"""A real site's part in a gossip run: it plays a leg with its neighbours, and keeps its model."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from hedgerow.deploy.site import Site
from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import GossipConfig
from hedgerow.gossip import wire
from hedgerow.gossip.adversary import Adversary
from hedgerow.gossip.links import play
from hedgerow.gossip.network import Network
from hedgerow.gossip.nodes import Nodes
from hedgerow.gossip.peers.legs import ANSWER, GRAPH, LEG, Answer, Leg, Report, site_folder
from hedgerow.gossip.peers.link import Activity, PeerLink, Seat
from hedgerow.gossip.peers.settings import PeerSettings
from hedgerow.gossip.peers.transport import Credentials
from hedgerow.records import from_record, from_tensors, to_tensors
from hedgerow.seeds import derive_seed
from hedgerow.storage.files import make_folder, replace_file
from hedgerow.storage.state import load_state, save_state
from hedgerow.tasks.model_file import model_bytes
from hedgerow.topologies.edges import Edges

Connect = Callable[[], AbstractContextManager[PeerLink]]


def play_site(config: GossipConfig, content: RecordDict, site: Site, client: int) -> RecordDict:
    """The caller has checked that the site's operator allows all that the run asks."""
    if (address := site.settings.listen) is None:
        raise HedgerowError("the site cannot gossip: its settings lack `listen`")
    leg = Leg.model_validate_json(str(content.config_records[LEG][LEG]))
    graph = from_record(content.array_records[GRAPH])
    edges, task = Edges(**{name: array.copy() for name, array in graph.items()}), config.task()
    seat = Seat(
        client,
        edges,
        leg.neighbours,
        leg.absent,
        bytes.fromhex(leg.attempt),
        range(leg.done + 1, config.rounds + 1),
        (config.peers or PeerSettings()).timeout,
    )
    credentials = Credentials(site.authority, site.certificate, site.peer_key)
    connect = partial(PeerLink.open, seat, address, credentials, task.vector(task.initial))
    if client in config.attackers():
        _attack(config, leg, edges, connect)
        answer = Answer(reports={})
    else:
        answer = _Peer(config, leg, seat, site).play(connect)
    return RecordDict({ANSWER: ConfigRecord({ANSWER: answer.model_dump_json()})})


def _attack(config: GossipConfig, leg: Leg, edges: Edges, connect: Connect) -> None:
    """An attacker hears its neighbours out, and then answers each. It keeps nothing."""
    honest = np.setdiff1d(np.arange(config.clients), list(config.attackers()))
    adversary = Adversary(config.attack, Network(edges, honest), config.task(), config.seed)
    deadline = time.monotonic() + leg.seconds
    with connect() as link:
        for number in link.rounds(leg.done + 1, leg.stops[-1]):
            link.post(number, adversary.forge(number, link.gather(number).screened()))
            if time.monotonic() > deadline and number in leg.stops:
                break


class _Peer:
    def __init__(self, config: GossipConfig, leg: Leg, seat: Seat, site: Site) -> None:
        self._config, self._leg, self._task = config, leg, config.task()
        self._folder = site.state / site_folder(leg.run)
        self._checkpoint = self._folder / "checkpoint.pt"
        seed = derive_seed(config.seed, site.peer_key)  # the neighbours know the run's seed
        # The only node that a site knows to be honest is itself.
        network = Network(seat.edges, np.array([seat.node]))
        self._nodes = Nodes(replace(config.protocol(network), seed=seed), network.honest)
        inbound = network.into(network.honest)[1:]
        self._inbound = dict(zip(seat.edges.senders[inbound].tolist(), inbound, strict=True))
        self._reports: dict[int, Report] = {}
        """Those that the server has not yet recorded."""
        if saved := self._load():
            self._nodes.progress = wire.read_progress(from_tensors(saved["progress"]), self._nodes)
            reports = Answer.model_validate_json(saved["reports"]).reports
            self._reports = {stop: report for stop, report in reports.items() if stop > leg.done}

    def play(self, connect: Connect) -> Answer:
        leg, nodes = self._leg, self._nodes
        deadline = time.monotonic() + leg.seconds
        if stops := [stop for stop in leg.stops if stop > nodes.progress.stepped]:
            with connect() as link:
                for stop in stops:
                    play(nodes, link, link.rounds(max(nodes.progress.stepped, leg.done) + 1, stop))
                    self._reports[stop] = self._report(link.drain())
                    self._save()
                    if time.monotonic() > deadline:
                        break
        return Answer(reports={n: r for n, r in self._reports.items() if n in leg.stops})

    def _report(self, activity: Activity) -> Report:
        config, nodes, task = self._config, self._nodes, self._task
        counts = {reason: edges.cpu().numpy() for reason, edges in nodes.refusals.items()}
        nodes.refusals.clear()
        refused = {
            sender: {reason: int(n[edge]) for reason, n in counts.items() if n[edge]}
            for sender, edge in self._inbound.items()
        }
        model = nodes.progress.models, nodes.progress.private
        can_score = len(task.test.labels) > 0
        shift = config.shift if nodes.progress.stepped == config.rounds and can_score else None
        return Report(
            **vars(activity),
            accuracy=float(task.evaluate(*model)[0]) if can_score else None,
            shifted=shift.accuracies(task, *model) if shift else {},
            refused=refused,
        )

    def _save(self) -> None:
        """The checkpoint goes last, so that it vouches for the model's file."""
        task, progress = self._task, self._nodes.progress
        statistics = {n: progress.private[n][0].cpu().numpy() for n in task.classifier.statistics}
        model = task.layout.unflatten(progress.models[0].cpu().numpy(), statistics)
        make_folder(self._folder)
        file = model_bytes(task.classifier, task.schema, model)
        replace_file(self._folder / "model.safetensors", file, private=True)
        saved = {
            "progress": to_tensors(wire.write_progress(self._nodes)),
            "reports": Answer(reports=self._reports).model_dump_json(),
        }
        save_state(self._checkpoint, saved)

    def _load(self) -> dict[str, Any] | None:
        if self._checkpoint.exists():
            return load_state(self._checkpoint)
        if self._leg.has_reported and (not self._folder.exists() or any(self._folder.iterdir())):
            raise HedgerowError(
                f"{self._checkpoint} is gone: restore it, or leave an empty folder there for the "
                "site to rejoin with the first model"
            )
        return None

"""Drives a gossip run on real sites. It sends them on legs and hears reports, but sees no model."""

import secrets
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from statistics import median
from typing import Any

from flwr.app import ConfigRecord, Message, RecordDict
from pydantic import ValidationError

from hedgerow.errors import HedgerowError, quote
from hedgerow.experiments.config import GossipConfig
from hedgerow.experiments.run_folder import Checkpoint
from hedgerow.gossip.peers import legs
from hedgerow.gossip.peers.legs import Answer, Leg, Report
from hedgerow.gossip.peers.settings import PeerSettings
from hedgerow.gossip.peers.transport import ATTEMPT_BYTES, Neighbour
from hedgerow.records import to_record
from hedgerow.server_app.sites import Sites
from hedgerow.strategies.attributed import Asked
from hedgerow.tasks.shifts import SHIFTS

_POLL_SECONDS = 0.05
_TRIES = 3
_OVERRUN = 4
"""How many times its planned length a leg may last."""
_GRACE_IF_ABSENT = 0.1  # in timeouts

Reports = dict[int, Report]


class PeerDriver:
    def __init__(self, sites: Sites, config: GossipConfig) -> None:
        self._sites, self._config, self._peers = sites, config, config.peers or PeerSettings()
        network = config.network()
        self.edges, self._honest = network.edges, set(network.honest.tolist())
        self._neighbours: dict[int, list[int]] = defaultdict(list)
        for sender, receiver in zip(
            self.edges.senders.tolist(), self.edges.receivers.tolist(), strict=True
        ):
            # Two attackers would each wait to hear the other out.
            if sender != receiver and self._honest & {sender, receiver}:
                self._neighbours[receiver].append(sender)
        self._attempt = secrets.token_hex(ATTEMPT_BYTES)
        self._seconds = min(self._peers.leg, config.timeout / (2 * _OVERRUN))
        self._stops_a_leg = 1
        self._unrecorded: dict[int, Reports] = {}
        """For each stop, each site's report."""
        self._seconds_a_stop = 0.0
        self._busy: dict[int, Asked] = {}
        """Earlier legs that are still unanswered. Their sites get no new one meanwhile."""
        self._failures: dict[int, str] = {}
        """Why sites gave no answer in the latest leg."""

    def begin(self) -> Checkpoint:
        state = {"run": secrets.token_hex(ATTEMPT_BYTES), "reached": {}, "shifted": {}}
        return Checkpoint(0, {}, b"", state)

    def advance(self, last: Checkpoint) -> tuple[Checkpoint, dict[str, Any]]:
        if not self._unrecorded:
            began = time.monotonic()
            self._play_leg(last)
            self._seconds_a_stop = (time.monotonic() - began) / len(self._unrecorded)
        stop = min(self._unrecorded)
        reports = self._unrecorded.pop(stop)
        shifts = defaultdict(list)
        for report in reports.values():
            for name, accuracy in report.shifted.items():
                shifts[name].append(accuracy)
        state = {
            "run": last.state["run"],
            "reached": last.state["reached"] | dict.fromkeys(reports, stop),
            "shifted": {name: _median(accuracies) for name, accuracies in shifts.items()},
        }
        return Checkpoint(stop, {}, b"", state), self._line(reports)

    def closing(self, checkpoint: Checkpoint) -> dict[str, Any]:
        path = f"state/{legs.site_folder(checkpoint.state['run'])}/model.safetensors"
        print(f"each site keeps its own model, as {path} in its bundle")
        reached = checkpoint.state["reached"]
        rounds = {self._sites.names[site]: reached.get(site, 0) for site in sorted(self._honest)}
        return {"site_model": path, "site_rounds": rounds, **checkpoint.state["shifted"]}

    def _play_leg(self, last: Checkpoint) -> None:
        config = self._config
        ends = range(last.round + config.span, config.rounds + config.span, config.span)
        stops = [min(end, config.rounds) for end in ends[: self._stops_a_leg]]
        orders = self._orders(last, stops)
        needed = max(1, -(-len(self._honest & orders.keys()) // 2))
        answers = self._ask(orders, needed)
        alone = self._sites.members().keys() & (self._honest - orders.keys())
        self._failures |= dict.fromkeys(alone, "all its neighbours are revoked")
        for site, failure in self._failures.items():
            print(f"site {self._sites.names[site]}: {failure}", file=sys.stderr)

        # What fewer than half of the sites claim to have played counts for nothing.
        reached = sorted((max(a.reports, default=0) for a in answers.values()), reverse=True)
        if len(reached) < needed or not reached[needed - 1]:
            causes = [f"; {self._sites.names[s]}: {why}" for s, why in self._failures.items()]
            raise HedgerowError(
                f"fewer than {needed} sites reached round {stops[0]}{''.join(causes[:3])}"
            )
        self._unrecorded = {
            stop: {site: a.reports[stop] for site, a in answers.items() if stop in a.reports}
            for stop in stops
            if stop <= reached[needed - 1]
        }
        # Not by this clock: a site that stalled once in each leg would shrink legs to nothing.
        pace = median(
            sum(r.seconds for r in a.reports.values()) / sum(r.played for r in a.reports.values())
            for a in answers.values()
        )
        fitting = self._seconds / max(pace * config.span, self._seconds / legs.MAX_REPORTS)
        self._stops_a_leg = max(1, int(fitting))

    def _orders(self, last: Checkpoint, stops: list[int]) -> dict[int, Leg]:
        members, known = self._sites.members(), {}
        for site, member in members.items():
            if member.peer_address is None:
                raise HedgerowError(f"site {self._sites.names[site]} has no peer address")
            known[site] = Neighbour(address=member.peer_address, peer_name=member.peer_name)
        absent = self._failures.keys() | (members.keys() - self._sites.connected())
        orders = {}
        for site in members:
            neighbours = {n: known[n] for n in self._neighbours[site] if n in known}
            if not neighbours:
                continue
            orders[site] = Leg(
                run=last.state["run"],
                attempt=self._attempt,
                done=last.round,
                stops=stops,
                seconds=_OVERRUN * self._seconds,
                has_reported=site in last.state["reached"],
                neighbours=neighbours,
                absent=sorted(absent & neighbours.keys()),
            )
        return orders

    def _ask(self, orders: Mapping[int, Leg], needed: int) -> dict[int, Answer]:
        """Ask again whoever fails or comes back while the others are still playing."""
        answers: dict[int, Answer] = {}
        pending: dict[int, Asked] = {}
        tries: Counter[int] = Counter()
        failures: dict[int, str] = {}
        deadline = time.monotonic() + self._config.timeout

        def enough(sites: Collection[int]) -> bool:
            return len(self._honest.intersection(sites)) >= needed

        def collect() -> None:
            time.sleep(_POLL_SECONDS)
            for site in [site for site, asked in pending.items() if asked.done()]:
                try:
                    answers[site] = self._read(site, orders[site], pending.pop(site).reply())
                except ValueError as error:
                    failures[site] = str(error)

        told = False
        while not enough(answers) and time.monotonic() < deadline:
            self._busy = {site: asked for site, asked in self._busy.items() if not asked.done()}
            idle = [s for s in orders.keys() - answers.keys() - pending.keys() if tries[s] < _TRIES]
            if not enough([*answers, *pending, *idle]):
                break
            for site in idle:
                if site not in self._busy and (asked := self._send(site, orders[site])):
                    pending[site] = asked
                    tries[site] += 1
            if not (told or enough([*answers, *pending])):
                print(f"fewer than {needed} sites are answering, so the run waits", file=sys.stderr)
                told = True
            collect()

        first_in = time.monotonic()
        while pending and enough(answers):
            share = 1 if pending.keys() - self._failures.keys() else _GRACE_IF_ABSENT
            if time.monotonic() > first_in + share * self._peers.timeout:
                break
            collect()
        self._busy |= pending
        self._failures = {
            site: failures.get(site, "no reply in time" if site in self._busy else "not connected")
            for site in sorted(orders.keys() - answers.keys())
        }
        return {site: answers[site] for site in sorted(self._honest & answers.keys())}

    def _send(self, site: int, order: Leg) -> Asked | None:
        content = RecordDict(
            {
                legs.GRAPH: to_record(asdict(self.edges)),
                legs.LEG: ConfigRecord({legs.LEG: order.model_dump_json()}),
            }
        )
        return self._sites.send(legs.KIND, site, content, self._config.timeout)

    def _read(self, site: int, order: Leg, reply: Message | None) -> Answer:
        if reply is None:
            raise ValueError("no reply in time")
        if reply.has_error():
            raise ValueError(f"failed with {quote(reply.error.reason)}")
        text = reply.content.config_records.get(legs.ANSWER, ConfigRecord()).get(legs.ANSWER)
        if not isinstance(text, str) or len(text) > legs.MAX_ANSWER_BYTES:
            raise ValueError("its reply holds no report, or too long a one")
        try:
            answer = Answer.model_validate_json(text)
        except ValidationError as error:
            raise ValueError(
                f"its report is malformed: {quote(error.errors()[0]['msg'])}"
            ) from None
        starts = dict(zip(order.stops, [order.done, *order.stops], strict=False))
        shifts = {f"accuracy_{shift}" for shift in SHIFTS} if self._config.shift else set()
        for stop, report in answer.reports.items():
            if report.played > stop - starts.get(stop, stop):
                raise ValueError("it reports on rounds that it was not asked to play")
            if report.refused.keys() - self._neighbours[site] or report.shifted.keys() - shifts:
                raise ValueError("it reports on what it cannot have seen")
        if site in self._honest and not answer.reports:
            raise ValueError("it reports nothing")
        return answer

    def _line(self, reports: Reports) -> dict[str, Any]:
        """A site speaks only for its own edges, and its accuracy counts only in a median."""
        offered: Counter[int] = Counter()
        refused: dict[int, Counter[str]] = defaultdict(Counter)
        for site, report in reports.items():
            offered.update(dict.fromkeys(self._neighbours[site], report.played))
            for sender, reasons in report.refused.items():
                refused[sender].update(reasons)
        names, shown = self._sites.names, {"accuracy", "played", "turned_away"}
        return {
            "seconds": round(self._seconds_a_stop, 4),
            "accuracy": _median(report.accuracy for report in reports.values()),
            "evaluation": "sites",
            "offered": dict(sorted(offered.items())),
            "refused": {n: dict(reasons) for n, reasons in sorted(refused.items()) if reasons},
            "sites": {names[site]: r.model_dump(include=shown) for site, r in reports.items()},
            "failed_sites": {names[site]: why for site, why in self._failures.items()},
        }


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None

"""The link of one real site to its neighbours."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hedgerow.errors import HedgerowError
from hedgerow.gossip.mail import NOTHING, Mail
from hedgerow.gossip.peers.courier import Courier
from hedgerow.gossip.peers.listener import Listener
from hedgerow.gossip.peers.mailbox import Mailbox
from hedgerow.gossip.peers.transport import HEADER, Credentials, Neighbour, Terms
from hedgerow.topologies.edges import Edges

WRONG_SIZE = "its model has the wrong size"
_MAX_MESSAGE_BYTES = 2**31 - 1  # gRPC's


@dataclass(frozen=True)
class Seat:
    """A site's place in one attempt at a run."""

    node: int
    edges: Edges
    neighbours: Mapping[int, Neighbour]
    absent: Collection[int]
    """Those that are not awaited until they are heard."""
    attempt: bytes
    rounds: range
    timeout: float


@dataclass(frozen=True)
class Activity:
    played: int
    seconds: float
    turned_away: dict[str, int]


class PeerLink:
    def __init__(
        self,
        seat: Seat,
        like: Tensor,
        mailbox: Mailbox,
        listener: Listener,
        couriers: Mapping[int, Courier],
    ) -> None:
        self._seat, self._like = seat, like
        self._mailbox, self._listener, self._couriers = mailbox, listener, couriers
        self._numbers = like.cpu().numpy().dtype.newbyteorder("<")
        out = np.flatnonzero(seat.edges.senders == seat.node)
        self._edge_to = dict(zip(seat.edges.receivers[out].tolist(), out.tolist(), strict=True))
        self._played, self._seconds = 0, 0.0

    @classmethod
    @contextmanager
    def open(
        cls, seat: Seat, address: str, credentials: Credentials, like: Tensor
    ) -> Iterator["PeerLink"]:
        """Listen on `address` for models of the size, type and device of the vector `like`."""
        if HEADER.size + like.nbytes > _MAX_MESSAGE_BYTES:
            raise HedgerowError(f"the model has {like.nbytes} bytes, and sites trade under 2 GiB")
        terms = Terms(seat.attempt, seat.rounds, like.nbytes)
        mailbox = Mailbox(seat.neighbours, seat.absent, seat.rounds.start - 1, seat.timeout)
        with ExitStack() as stack:
            couriers = {
                node: stack.enter_context(closing(Courier(neighbour, credentials, seat.timeout)))
                for node, neighbour in seat.neighbours.items()
            }
            listener = Listener(
                address,
                credentials,
                seat.neighbours,
                terms,
                mailbox,
                lambda n: couriers[n].repeat(),
            )
            stack.callback(listener.close)
            yield cls(seat, like, mailbox, listener, couriers)
            finished = time.monotonic()
            for node in mailbox.present():
                couriers[node].flush(finished)

    def rounds(self, first: int, last: int) -> Iterator[int]:
        """Count up to `last`, leaving out the rounds that every neighbour has left behind."""
        number = first - 1
        while number < last:
            number = min(max(number + 1, self._mailbox.common_round()), last)
            yield number

    def receive(self, number: int, sent: Mail) -> Mail:
        self.post(number, sent)
        return self.gather(number)

    def post(self, number: int, sent: Mail) -> None:
        header, rows = HEADER.pack(self._seat.attempt, number), sent.rows.tolist()
        models, messages = sent.models.cpu().numpy(), {}
        for node, courier in self._couriers.items():
            if (row := rows[self._edge_to[node]]) != NOTHING:
                if row not in messages:
                    messages[row] = header + models[row].astype(self._numbers, copy=False).tobytes()
                courier.send(messages[row])

    def gather(self, number: int) -> Mail:
        """Wait for the neighbours, and put each one's model on all the edges that leave it."""
        try:
            arrived = self._mailbox.take(number)
        except TimeoutError as error:
            causes = [f"; node {n}: {c.failure}" for n, c in self._couriers.items() if c.failure]
            raise HedgerowError(f"{error}{''.join(causes[:1])}") from error
        self._listener.credit_a_round()
        self._played += 1
        self._seconds += self._mailbox.round_seconds

        edges, device = self._seat.edges, self._like.device
        fitting = [node for node, model in arrived.items() if model.nbytes == self._like.nbytes]
        models = np.empty((len(fitting), len(self._like)), self._numbers.newbyteorder("="))
        for model, node in zip(models, fitting, strict=True):
            model[:] = np.frombuffer(arrived[node], self._numbers)
        row_of = np.full(len(edges.places), NOTHING)
        row_of[fitting] = np.arange(len(fitting))
        dropped = {}
        if misfits := list(arrived.keys() - fitting):
            dropped[WRONG_SIZE] = torch.from_numpy(np.isin(edges.senders, misfits)).to(device)
        rows = torch.from_numpy(row_of[edges.senders])
        return Mail(torch.from_numpy(models).to(device), rows.to(device), dropped)

    def drain(self) -> Activity:
        """Return what has happened since the last call."""
        activity = Activity(self._played, self._seconds, self._listener.drain_refusals())
        self._played, self._seconds = 0, 0.0
        return activity

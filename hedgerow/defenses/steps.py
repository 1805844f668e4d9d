"""Steps that prepare a server's updates for any rule."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

from pydantic import Field, PositiveFloat, PositiveInt

from hedgerow.defenses.base import Context, share_of
from hedgerow.defenses.columns import product
from hedgerow.defenses.geometry import shrinkage
from hedgerow.defenses.inbox import Inbox, ranks
from hedgerow.late import Tensor, torch
from hedgerow.seeds import torch_generator
from hedgerow.settings import Settings


class Step(Settings):
    name: ClassVar[str]
    blends_clients: ClassVar[bool] = False
    pools_clients: ClassVar[bool] = False

    def outputs(self, clients: int) -> int:
        """How many updates the next step or rule will see."""
        return clients

    @abstractmethod
    def __call__(self, inbox: Inbox, context: Context) -> tuple[Inbox, Tensor]:
        """Return the new inbox, and for each old place the new place that stands for it."""


def _rewritten(inbox: Inbox, updates: Tensor) -> tuple[Inbox, Tensor]:
    return replace(inbox, updates=updates), inbox.sources[0]


def _clipped(inbox: Inbox, norms: Tensor, limit: Tensor | float) -> tuple[Inbox, Tensor]:
    factors, updates = shrinkage(norms, limit).to(inbox.updates), inbox.updates
    if not inbox.disposable:
        clipped = torch.mul(updates, factors[:, None], out=inbox.room_for(len(updates)))
        return _rewritten(inbox, clipped)
    for row, factor in enumerate(factors.tolist()):
        if factor < 1:
            updates[row].mul_(factor)
    return _rewritten(inbox, updates)


class Clip(Step):
    """Clips each update to `norm`, or by default to the median norm."""

    name = "clip"
    norm: PositiveFloat | None = None

    def __call__(self, inbox: Inbox, context: Context) -> tuple[Inbox, Tensor]:
        norms = inbox.norms()
        return _clipped(inbox, norms, self.norm or norms.median())


class Arc(Step):
    """Adaptive robust clipping, of the 2f(n - f)/n largest updates (Allouah et al., 2025)."""

    name = "arc"
    assumed_fraction: float = Field(0.2, ge=0, lt=0.5)

    def __call__(self, inbox: Inbox, context: Context) -> tuple[Inbox, Tensor]:
        norms, assumed = inbox.norms(), int(share_of(inbox.counts, self.assumed_fraction))
        largest = 2 * assumed * (len(norms) - assumed) // len(norms)
        return _clipped(inbox, norms, norms.sort(descending=True).values[largest])


class Nnm(Step):
    """Replaces each update by the mean of its n - f nearest (Allouah et al., 2023)."""

    name = "nnm"
    blends_clients = True
    assumed_fraction: float = Field(0.2, ge=0, lt=0.5)

    def __call__(self, inbox: Inbox, context: Context) -> tuple[Inbox, Tensor]:
        nearest = len(inbox.updates) - int(share_of(inbox.counts, self.assumed_fraction))
        near = ranks(inbox.distances()[0], inbox.heard) < nearest
        shares, out = near.to(inbox.updates) / nearest, inbox.room_for(len(near))
        return _rewritten(inbox, inbox.by_blocks(lambda block: product(shares, block[0]), out))


class Bucketing(Step):
    """Averages random groups of `bucket_size` updates (Karimireddy, He and Jaggi, 2022)."""

    name = "bucketing"
    pools_clients = True
    bucket_size: PositiveInt = 2

    def outputs(self, clients: int) -> int:
        return -(-clients // self.bucket_size)

    def __call__(self, inbox: Inbox, context: Context) -> tuple[Inbox, Tensor]:
        generator = torch_generator(context.secret, "buckets", context.round)
        clients = len(inbox.updates)
        count, size = self.outputs(clients), min(self.bucket_size, clients)
        seats = torch.randperm(clients, generator=generator).to(inbox.sources)
        # Each bucket is a receiver that hears its members. The last may have empty places.
        places = torch.arange(count * size, device=seats.device).view(count, size)
        members, heard = seats.argsort()[places.clamp(max=clients - 1)], places < clients
        weights = inbox.weights[0][members] * heard
        shares = (heard.to(weights) / heard.sum(dim=1, keepdim=True))[:, None]
        buckets = Inbox(inbox.updates, inbox.clients, members, heard, weights)
        # Rounding can make a mean of huge updates infinite, which a weight of zero turns into NaN.
        means = buckets.by_blocks(
            lambda block: (shares @ block)[:, 0].nan_to_num_(), inbox.room_for(count)
        )
        pooled = Inbox.at_server(means, None, weights.sum(dim=1).tolist(), inbox.disposable)
        return pooled, seats // size


STEPS: dict[str, type[Step]] = {step.name: step for step in (Clip, Arc, Nnm, Bucketing)}

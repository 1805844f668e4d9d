"""Steps that prepare a server's updates for any rule."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

from pydantic import Field, PositiveFloat, PositiveInt

from hedgerow.defenses.base import Context, share_of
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
    return _rewritten(inbox, inbox.updates * shrinkage(norms, limit)[:, None].to(inbox.updates))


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
        return _rewritten(inbox, (near.to(inbox.updates) / nearest) @ inbox.updates)


class Bucketing(Step):
    """Averages random groups of `bucket_size` updates (Karimireddy, He and Jaggi, 2022)."""

    name = "bucketing"
    pools_clients = True
    bucket_size: PositiveInt = 2

    def outputs(self, clients: int) -> int:
        return -(-clients // self.bucket_size)

    def __call__(self, inbox: Inbox, context: Context) -> tuple[Inbox, Tensor]:
        generator = torch_generator(context.secret, "buckets", context.round)
        buckets = (
            torch.randperm(len(inbox.updates), generator=generator).to(inbox.sources)
            // self.bucket_size
        )
        members = torch.nn.functional.one_hot(buckets).T.to(inbox.updates)
        means = (members / members.sum(dim=1, keepdim=True)) @ inbox.updates
        return Inbox.at_server(means, weights=(members @ inbox.weights[0]).tolist()), buckets


STEPS: dict[str, type[Step]] = {step.name: step for step in (Clip, Arc, Nnm, Bucketing)}

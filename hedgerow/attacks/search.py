"""What the optimised attacks share: a direction to push in, and a model of the rule to fool."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal

from hedgerow.attacks.base import Attack, View
from hedgerow.defenses.columns import gram_by_blocks
from hedgerow.defenses.inbox import squared_distances
from hedgerow.defenses.krum import krum_ranks
from hedgerow.late import Tensor, functional, torch


class Directed(Attack):
    """Sends the honest mean plus a step in one direction (Shejwalkar and Houmansadr, 2021)."""

    omniscient = True
    direction: Literal["std", "unit", "sign"] = "std"

    def __call__(self, view: View) -> Tensor:
        along = view.along(self.direction)
        push = -functional.normalize(along.double(), dim=0, eps=1e-300).to(along)
        return view.mean + self.step(view, push) * push

    @abstractmethod
    def step(self, view: View, push: Tensor) -> float:
        """How far to go along the unit vector `push`."""


def gram_with(view: View, push: Tensor, centre: Tensor | None = None) -> Tensor:
    """The float64 inner products of the honest updates, less `centre`, and then of `push`."""

    def block_of(columns: slice) -> Tensor:
        honest = view.honest[:, columns]
        block = honest.new_empty(len(honest) + 1, honest.shape[1], dtype=torch.float64)
        block[:-1], block[-1] = honest, push[columns]
        if centre is not None:
            block[:-1] -= centre[columns].double()
        return block

    return gram_by_blocks(block_of, view.honest.shape, push.device).cpu()


def krum_model(gram: Tensor, attackers: int) -> Callable[[float], Tensor]:
    """Return a function from a step to the Krum ranks of attackers who all send step * push.

    `gram` is from `gram_with`. Past the limit of n >= 2f + 3, Krum is taken to assume as many
    attackers as it can.
    """
    honest = len(gram) - 1
    clients = honest + attackers
    rows = torch.arange(clients).clamp(max=honest)
    heard = torch.ones(1, clients, dtype=torch.bool)
    assumed = torch.tensor([assumable(clients, attackers)])

    def ranks(step: float) -> Tensor:
        scales = torch.ones(len(gram), dtype=gram.dtype)
        scales[-1] = step
        distances = squared_distances(gram * scales * scales[:, None])[rows][:, rows]
        return krum_ranks(distances[None], heard, assumed)[0, honest:]

    return ranks


def assumable(clients: int, attackers: int) -> int:
    return max(0, min(attackers, (clients - 3) // 2))

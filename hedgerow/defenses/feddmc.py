from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import OVERSIZED, centred, oversized
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import torch

_SMALLEST_BRANCH = 3


class FedDmc(Defense):
    """Splits a Ward tree of the updates' main components, and remembers it (Mu et al., 2024)."""

    name = "feddmc"
    fewest_clients = 3
    knows_clients = True
    components: PositiveInt = 10
    memory: float = Field(0.8, ge=0, lt=1)
    """At 0.5 or less, the latest round alone would decide."""

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        gram = inbox.gram()[0].cpu()
        huge = oversized(gram.diagonal().sqrt())
        gram = gram[~huge][:, ~huge]
        values, vectors = torch.linalg.eigh(
            centred(gram, gram.new_full((len(gram),), 1 / len(gram)))
        )
        benign = torch.zeros_like(huge)
        points = (vectors * values.clamp(min=0).sqrt())[:, -self.components :]
        benign[~huge] = torch.from_numpy(benign_branch(points.numpy()))

        past = gram.new_tensor([context.state.get(client, 0.5) for client in inbox.clients])
        trust = self.memory * past + (1 - self.memory) * benign
        huge, doubted = huge[None].to(inbox.heard), (trust < 0.5)[None].to(inbox.heard)
        return Outcome(
            inbox.average(~huge & ~doubted),
            {OVERSIZED: huge, "often outside the majority branch": doubted},
            {**context.state, **dict(zip(inbox.clients, trust.tolist(), strict=True))},
        )


def benign_branch(points: NDArray[Any]) -> NDArray[np.bool_]:
    """Prune stray twigs from the root down, then take the branch that holds a majority, if any."""
    from scipy.cluster.hierarchy import to_tree, ward

    node, half = to_tree(ward(points)), len(points) / 2
    while not node.is_leaf():
        small, large = sorted((node.left, node.right), key=lambda child: child.count)
        if small.count >= _SMALLEST_BRANCH or large.count <= half:
            node = large if large.count > half else node
            break
        node = large
    return np.isin(np.arange(len(points)), node.pre_order())

"""One client's training request, as its host reads it."""

from dataclasses import dataclass

from flwr.app import RecordDict
from torch import Tensor

from hedgerow.layout import Arrays


@dataclass(frozen=True)
class Request:
    client: int
    round: int
    turn: int
    model: Tensor | Arrays
    """Views of the arrays that were sent, or other weights that an attacker trains from."""
    statistics: Arrays
    """The running statistics that came with the model's weights."""
    content: RecordDict

    def key(self, seed: int, purpose: str) -> tuple[object, ...]:
        # With the turn in the key, each probe meets fresh batches, as it would at a real client.
        return seed, self.round, self.client, self.turn, purpose

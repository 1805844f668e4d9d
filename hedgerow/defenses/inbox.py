"""The updates that receivers hear, and the arithmetic that rules share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import embedding_bag

# Columns are worked on in blocks of this many numbers, so that no rule copies all the updates.
_BLOCK_NUMBERS = {"cpu": 2**18, "cuda": 2**26}


@dataclass(frozen=True)
class Inbox:
    """Finite updates, and a table with one row of places for each receiver.

    A server is a single receiver that hears every update. In gossip each node is a receiver, and
    the updates are whole models.
    """

    updates: Tensor
    """n x d."""
    clients: Sequence[int]
    """The sender of each update."""
    sources: Tensor
    """Receivers x places: the row of `updates` at each place."""
    heard: Tensor
    """Receivers x places: false where a place is empty."""
    weights: Tensor
    """Receivers x places. The example counts that clients claim, or the edges' weights."""

    @classmethod
    def at_server(
        cls,
        updates: Tensor,
        clients: Sequence[int] | None = None,
        weights: Sequence[float] | None = None,
    ) -> "Inbox":
        count = len(updates)
        sources = torch.arange(count, device=updates.device)[None]
        return cls(
            updates,
            range(count) if clients is None else clients,
            sources,
            heard=torch.ones_like(sources, dtype=torch.bool),
            weights=updates.new_tensor([[1.0] * count if weights is None else weights]),
        )

    @property
    def counts(self) -> Tensor:
        """How many updates each receiver hears."""
        return self.heard.sum(dim=1)

    def gather(self, columns: slice = slice(None)) -> Tensor:
        """Receivers x places x d: a copy of each receiver's updates, with any at empty places."""
        rows = self.updates[:, columns].index_select(0, self.sources.flatten())
        return torch.unflatten(rows, 0, self.sources.shape)

    def combine(self, coefficients: Tensor) -> Tensor:
        """Return each receiver's sum of its updates times `coefficients`."""
        factors = (coefficients * self.heard).to(self.updates.dtype)
        return embedding_bag(self.sources, self.updates, per_sample_weights=factors, mode="sum")

    def average(self, weights: Tensor) -> Tensor:
        """Return each receiver's weighted mean, or zero where no place has weight."""
        weights = weights.double() * self.heard
        return self.combine((weights / weights.sum(dim=1, keepdim=True)).nan_to_num(0.0))

    def middle_mean(self, trim: Tensor) -> Tensor:
        """Average each coordinate without its `trim[receiver]` lowest and highest values."""
        ranks = torch.arange(self.heard.shape[1], device=trim.device)
        kept = (ranks >= trim[:, None]) & (ranks < (self.counts - trim)[:, None])
        shares = (kept.double() / kept.sum(dim=1, keepdim=True).clamp(min=1)).to(self.updates)
        means = [columns @ shares[..., None] for columns in self.sorted_columns()]
        return torch.cat(means, dim=1).squeeze(2)

    def sorted_columns(self) -> Iterator[Tensor]:
        """Yield receivers x some coordinates x places, sorted, with the empty places last."""
        empty = None if self.heard.all() else ~self.heard[:, None]
        for block in self._column_blocks():
            columns = block.mT.contiguous()
            if empty is not None:
                columns.masked_fill_(empty, torch.finfo(columns.dtype).max)
            yield sort_rows(columns)

    def only(self, places: Tensor) -> "Inbox":
        """A server's inbox with only the places marked, sharing the same updates."""
        tables = (table[places][None] for table in (self.sources, self.heard, self.weights))
        return Inbox(self.updates, self.clients, *tables)

    def norms(self, centre: Tensor | None = None) -> Tensor:
        """Each update's distance from `centre`, or from zero, in float64."""
        norms: Tensor = torch.stack(
            [vector_norm(row if centre is None else row - centre) for row in self.updates]
        ).double()
        for row in norms.isinf().nonzero().flatten():  # too large to square in its own type
            norms[row] = vector_norm(self.updates[row].double() - (0 if centre is None else centre))
        return norms

    def project(self, vector: Tensor) -> Tensor:
        """Each update's inner product with `vector`, in float64."""
        wide = vector.double()
        return torch.stack([row.double() @ wide for row in self.updates])

    def gram(self) -> Tensor:
        """Receivers x places x places: inner products in float64, where no float32 overflows."""
        if self._overlaps:
            return self._per_receiver(Inbox.at_server(self.updates).gram()[0])
        receivers, places = self.heard.shape
        gram = self.updates.new_zeros(receivers, places, places, dtype=torch.float64)
        for block in self._column_blocks():
            wide = block.double()
            gram.baddbmm_(wide, wide.mT)
        return gram

    def distances(self) -> Tensor:
        """Receivers x places x places: squared distances."""
        if self._overlaps:
            return self._per_receiver(Inbox.at_server(self.updates).distances()[0])
        return squared_distances(self.gram())

    @property
    def _overlaps(self) -> bool:
        """Whether comparing all updates once is cheaper than comparing them for each receiver."""
        return len(self.updates) ** 2 < self.sources.numel() * self.sources.shape[1]

    def _per_receiver(self, pairs: Tensor) -> Tensor:
        return pairs[self.sources[:, :, None], self.sources[:, None]]

    def _column_blocks(self) -> Iterator[Tensor]:
        width = max(1, _BLOCK_NUMBERS[self.updates.device.type] // self.sources.numel())
        for first in range(0, self.updates.shape[1], width):
            yield self.gather(slice(first, first + width))


def squared_distances(gram: Tensor) -> Tensor:
    squares = gram.diagonal(dim1=-2, dim2=-1)
    distances = squares[..., :, None] + squares[..., None, :] - 2 * gram
    return distances.nan_to_num(torch.inf, torch.inf).clamp(min=0)


def ranks(values: Tensor, counted: Tensor) -> Tensor:
    """Rank each row from 0 for the lowest. Ties go to the first, and the uncounted come last."""
    return values.nan_to_num().masked_fill(~counted, torch.inf).argsort(stable=True).argsort()


def sort_rows(scratch: Tensor) -> Tensor:
    """Sort, perhaps in place. On a CPU, NumPy's SIMD sort is ten times torch's speed."""
    if scratch.is_cpu:
        scratch.numpy().sort()
        return scratch
    return scratch.sort().values

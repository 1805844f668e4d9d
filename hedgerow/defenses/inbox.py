"""The updates that receivers hear, and the arithmetic that rules share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from hedgerow.cores import on_each_core
from hedgerow.defenses.sorting import sorted_rows
from hedgerow.late import Tensor, functional, linalg, torch

# Columns are worked on in blocks of this many numbers, so that no rule copies all the updates.
_BLOCK_NUMBERS = {"cpu": 2**18, "cuda": 2**26}
_FEW_COLUMNS = 1000
_CLOSE, _SMALLEST_SQUARE = 1e-2, 1e-20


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
    ) -> Inbox:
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
        used = factors.any(dim=0)
        used[0] = True  # a bag cannot be empty
        return functional.embedding_bag(
            self.sources[:, used], self.updates, per_sample_weights=factors[:, used], mode="sum"
        )

    def average(self, weights: Tensor) -> Tensor:
        """Return each receiver's weighted mean, or zero where no place has weight."""
        weights = weights.double() * self.heard
        return self.combine((weights / weights.sum(dim=1, keepdim=True)).nan_to_num(0.0))

    def middle_mean(self, trim: Tensor) -> Tensor:
        """Average each coordinate without its `trim[receiver]` lowest and highest values."""
        ranks = torch.arange(self.heard.shape[1], device=trim.device)
        kept = (ranks >= trim[:, None]) & (ranks < (self.counts - trim)[:, None])
        shares = (kept.double() / kept.sum(dim=1, keepdim=True).clamp(min=1)).to(self.updates)
        return self.by_sorted_columns(lambda columns: (shares[:, None] @ columns.mT).squeeze(1))

    def by_sorted_columns(self, summarise: Callable[[Tensor], Tensor]) -> Tensor:
        """Summarise each coordinate's sorted values, given as receivers x coordinates x places.

        Empty places sort last.
        """
        largest = torch.finfo(self.updates.dtype).max
        floor = torch.full_like(self.heard, largest, dtype=self.updates.dtype).masked_fill(
            self.heard, -largest
        )
        gaps = not self.heard.all()

        def work(block: Tensor) -> Tensor:
            return summarise(sorted_rows((block.maximum(floor[..., None]) if gaps else block).mT))

        return torch.cat(list(self._by_blocks(work)), dim=1)

    def only(self, places: Tensor) -> Inbox:
        """A server's inbox with only the places marked, sharing the same updates."""
        tables = (table[places][None] for table in (self.sources, self.heard, self.weights))
        return Inbox(self.updates, self.clients, *tables)

    def norms(self, centre: Tensor | None = None) -> Tensor:
        """Each update's distance from `centre`, or from zero, in float64."""
        norms: Tensor = torch.stack(
            [linalg.vector_norm(row if centre is None else row - centre) for row in self.updates]
        ).double()
        for row in norms.isinf().nonzero().flatten():  # too large to square in its own type
            norms[row] = linalg.vector_norm(
                self.updates[row].double() - (0 if centre is None else centre)
            )
        return norms

    def project(self, vector: Tensor) -> Tensor:
        """Each update's inner product with `vector`, in float64."""
        wide = vector.double()
        return torch.stack([row.double() @ wide for row in self.updates])

    def gram(self) -> Tensor:
        """Receivers x places x places: inner products in float64, where no float32 overflows."""
        if self._overlaps:
            return self._per_receiver(Inbox.at_server(self.updates).gram()[0])
        return self._gram_in(torch.float64)

    def distances(self) -> Tensor:
        """Receivers x places x places: squared distances, good to about four digits or better."""
        if self._overlaps:
            return self._per_receiver(Inbox.at_server(self.updates).distances()[0])
        if self.updates.shape[1] > _FEW_COLUMNS:
            # Float32 is twice as fast, and enough unless it overflows or close pairs cancel.
            gram = self._gram_in(self.updates.dtype)
            distances, squares = squared_distances(gram), gram.diagonal(dim1=1, dim2=2)
            clear = distances > _CLOSE * squares[..., None].clamp(min=_SMALLEST_SQUARE)
            clear.diagonal(dim1=1, dim2=2).fill_(True)
            if clear.all() and gram.isfinite().all():
                return distances
        return squared_distances(self.gram())

    def _gram_in(self, dtype: torch.dtype) -> Tensor:
        def work(block: Tensor) -> Tensor:
            block = block.to(dtype)
            return (block @ block.mT).double()

        return reduce(torch.add, self._by_blocks(work))

    @property
    def _overlaps(self) -> bool:
        """Whether comparing all updates once is cheaper than comparing them for each receiver."""
        return len(self.updates) ** 2 < self.sources.numel() * self.sources.shape[1]

    def _per_receiver(self, pairs: Tensor) -> Tensor:
        return pairs[self.sources[:, :, None], self.sources[:, None]]

    def _by_blocks(self, work: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        """Map over receivers x places x some columns. `work` must not change its block."""
        # At least as wide as tall, or summing the blocks' Gram matrices would be most of the work.
        places = self.sources.shape[1]
        width = max(places, _BLOCK_NUMBERS[self.updates.device.type] // self.sources.numel())
        everyone = torch.arange(len(self.updates), device=self.sources.device)[None]
        whole = torch.equal(self.sources, everyone)

        def on_columns(first: int) -> Tensor:
            columns = slice(first, first + width)
            return work(self.updates[None, :, columns] if whole else self.gather(columns))

        return on_each_core(on_columns, range(0, self.updates.shape[1], width), self.updates.device)


def squared_distances(gram: Tensor) -> Tensor:
    squares = gram.diagonal(dim1=-2, dim2=-1)
    distances = squares[..., :, None] + squares[..., None, :] - 2 * gram
    return distances.nan_to_num(torch.inf, torch.inf).clamp(min=0)


def ranks(values: Tensor, counted: Tensor) -> Tensor:
    """Rank each row from 0 for the lowest. Ties go to the first, and the uncounted come last."""
    return values.nan_to_num().masked_fill(~counted, torch.inf).argsort(stable=True).argsort()

"""The updates that receivers hear, and the arithmetic that rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from hedgerow.defenses.columns import (
    column_blocks,
    fill_blocks,
    gram_by_blocks,
    product,
    sum_blocks,
)
from hedgerow.defenses.sorting import sorted_rows
from hedgerow.late import Tensor, functional, linalg, torch
from hedgerow.memory import empty_rows

_FEW_COLUMNS = 1000
_CLOSE, _SMALLEST_SQUARE = 1e-2, 1e-20
# Work that copies nothing needs no cache, and takes blocks of this many columns.
_WIDE = 2**16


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
    disposable: bool = False
    """Whether nobody else will read `updates`, so that they may be written over."""

    @classmethod
    def at_server(
        cls,
        updates: Tensor,
        clients: Sequence[int] | None = None,
        weights: Sequence[float] | None = None,
        disposable: bool = False,
    ) -> Inbox:
        count = len(updates)
        sources = torch.arange(count, device=updates.device)[None]
        return cls(
            updates,
            range(count) if clients is None else clients,
            sources,
            torch.ones_like(sources, dtype=torch.bool),
            updates.new_ones(1, count) if weights is None else updates.new_tensor([weights]),
            disposable,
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
        sources = self.sources
        if len(sources) == 1:
            used = factors[0] != 0
            if 4 * int(used.sum()) > len(self.updates):  # quicker than picking most rows out
                dense = factors.new_zeros(len(self.updates))
                return self._times(dense.index_add_(0, sources[0], factors[0]))
            used[0] = True  # a bag cannot be empty
            sources, factors = sources[:, used], factors[:, used]
        return functional.embedding_bag(
            sources, self.updates, per_sample_weights=factors, mode="sum"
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
        return self.by_sorted_columns(lambda columns: product(shares[:, None], columns.mT)[:, 0])

    def by_sorted_columns(self, summarise: Callable[[Tensor], Tensor]) -> Tensor:
        """Summarise each coordinate's sorted values, given as receivers x coordinates x places.

        Empty places sort last.
        """
        if self.heard.all():
            return self.by_blocks(lambda block: summarise(sorted_rows(block.mT)))
        largest = torch.finfo(self.updates.dtype).max
        floor = torch.full_like(self.heard, largest, dtype=self.updates.dtype)
        floor = floor.masked_fill(self.heard, -largest)[..., None]
        return self.by_blocks(lambda block: summarise(sorted_rows(block.maximum(floor).mT)))

    def by_blocks(self, work: Callable[[Tensor], Tensor], out: Tensor | None = None) -> Tensor:
        """Turn receivers x places x some columns into those columns of `out`, block by block.

        By default `out` is new, with a row for each receiver. `work` must not change its block.
        """
        return fill_blocks(
            empty_rows(len(self.sources), self.updates) if out is None else out,
            lambda columns: work(self._block(columns)),
            self._blocks(self.sources.numel(), self.sources.shape[1]),
        )

    def room_for(self, count: int) -> Tensor:
        """Where to write `count` rows that supersede the updates: over those, if allowed."""
        return self.updates[:count] if self.disposable else empty_rows(count, self.updates)

    def only(self, places: Tensor) -> Inbox:
        """A server's inbox with only the places marked, sharing the same updates."""
        sources, heard, weights = (
            table[places][None] for table in (self.sources, self.heard, self.weights)
        )
        return Inbox(self.updates, self.clients, sources, heard, weights)

    def norms(self, centre: Tensor | None = None) -> Tensor:
        """Each update's distance from `centre`, or from zero, in float64."""

        def squares(columns: slice, dtype: torch.dtype) -> Tensor:
            block = self.updates[:, columns].to(dtype)
            moved = block if centre is None else block - centre[columns]
            return torch.square(linalg.vector_norm(moved, dim=1).double())

        own = partial(squares, dtype=self.updates.dtype)
        total = self._sum(own, _WIDE if centre is None else 1)
        if total.isinf().any():  # too large to square in their own type
            total = self._sum(partial(squares, dtype=torch.float64))
        return total.sqrt_()

    def project(self, vector: Tensor) -> Tensor:
        """Each update's inner product with `vector`, in float64."""
        return self._sum(lambda part: self.updates[:, part].double() @ vector[part].double())

    def gram(self, rough: bool = False) -> Tensor:
        """Receivers x places x places: inner products in float64, where no float32 overflows.

        `rough` takes half the time, and is good to about five digits of the two norms' product.
        """
        if self._overlaps:
            return self._per_receiver(Inbox.at_server(self.updates).gram(rough)[0])
        if rough and self.updates.shape[1] > _FEW_COLUMNS:
            gram = self._gram_in(self.updates.dtype)
            if gram.isfinite().all() & (gram.diagonal(dim1=1, dim2=2) > _SMALLEST_SQUARE).all():
                return gram
        return self._gram_in(torch.float64)

    def distances(self) -> Tensor:
        """Receivers x places x places: squared distances, good to about four digits or better."""
        if self._overlaps:
            return self._per_receiver(Inbox.at_server(self.updates).distances()[0])
        size = self.updates.shape[1]
        rough = size > _FEW_COLUMNS
        if size > _WIDE:  # colluders show in a sample, which saves a wasted pass
            sample = self.updates[:, size // 2 : size // 2 + _FEW_COLUMNS]
            rough = _far_apart(replace(self, updates=sample)._gram_in(sample.dtype))
        if rough and _far_apart(gram := self.gram(rough=True)):
            return squared_distances(gram)
        return squared_distances(self.gram())

    def _times(self, factors: Tensor) -> Tensor:
        return fill_blocks(
            empty_rows(1, self.updates),
            lambda columns: product(factors, self.updates[:, columns]),
            self._blocks(len(self.updates), _WIDE),
        )

    def _gram_in(self, dtype: torch.dtype) -> Tensor:
        size, is_copied = self.updates.shape[1], dtype != self.updates.dtype or not self._is_whole
        return gram_by_blocks(
            lambda columns: self._block(columns).to(dtype),
            (*self.sources.shape, size),
            self.updates.device,
            least=1 if is_copied else min(_WIDE, -(-size // 4)),
        )

    @property
    def _overlaps(self) -> bool:
        """Whether comparing all updates once is cheaper than comparing them for each receiver."""
        return len(self.updates) ** 2 < self.sources.numel() * self.sources.shape[1]

    def _per_receiver(self, pairs: Tensor) -> Tensor:
        return pairs[self.sources[:, :, None], self.sources[:, None]]

    @cached_property
    def _is_whole(self) -> bool:
        """Whether one receiver has every update in its own place, so that none need be copied."""
        count = len(self.updates)
        return self.sources.shape == (1, count) and self.sources[0].tolist() == [*range(count)]

    def _block(self, columns: slice) -> Tensor:
        return self.updates[None, :, columns] if self._is_whole else self.gather(columns)

    def _blocks(self, height: int, least: int) -> list[slice]:
        return column_blocks(self.updates.shape[1], height, self.updates.device, least)

    def _sum(self, work: Callable[[slice], Tensor], least: int = 1) -> Tensor:
        return sum_blocks(work, self._blocks(len(self.updates), least), self.updates.device)


def squared_distances(gram: Tensor) -> Tensor:
    squares = gram.diagonal(dim1=-2, dim2=-1)
    distances = (squares[..., :, None] + squares[..., None, :]).sub_(gram, alpha=2)
    return distances.nan_to_num_(torch.inf, torch.inf).clamp_(min=0)


def _far_apart(gram: Tensor) -> bool:
    """Whether no two vectors are so close that their distance is lost in a rough Gram matrix."""
    apart = squared_distances(gram) > _CLOSE * gram.diagonal(dim1=1, dim2=2)[..., None]
    apart.diagonal(dim1=1, dim2=2).fill_(True)
    return bool(apart.all())


def ranks(values: Tensor, counted: Tensor) -> Tensor:
    """Rank each row from 0 for the lowest. Ties go to the first, and the uncounted come last."""
    return values.nan_to_num().masked_fill(~counted, torch.inf).argsort(stable=True).argsort()

"""The models on the edges in one round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hedgerow.late import Tensor, torch
from hedgerow.memory import empty_rows

NOTHING = -1
MISSING = "sent no model"
NOT_FINITE = "its model is not finite"


@dataclass(frozen=True)
class Mail:
    """A model that goes to many neighbours is held once."""

    models: Tensor
    rows: Tensor
    """For each edge of the graph, its row of `models`, or `NOTHING`."""
    dropped: Mapping[str, Tensor] = field(default_factory=dict)
    """For each reason, the edges whose model was sent but cannot be used."""

    def over(self, other: "Mail") -> "Mail":
        """Combine two sets of mail. Where both use an edge, this one's model counts."""
        rows = self.rows.where(
            self.rows != NOTHING, other.rows + len(self.models) * (other.rows != NOTHING)
        )
        models = joined([self.models, other.models]) if len(other.models) else self.models
        return Mail(models, rows, {**other.dropped, **self.dropped})

    def screened(self) -> "Mail":
        """Drop the models that are not finite."""
        if self.models.sum().isfinite():
            return self
        finite = self.models.isfinite().all(dim=1)
        spoiled = (self.rows != NOTHING) & ~finite[self.rows]
        return Mail(
            self.models.where(finite[:, None], 0.0),
            self.rows.masked_fill(spoiled, NOTHING),
            {**self.dropped, NOT_FINITE: spoiled},
        )


def joined(stacks: Sequence[Tensor]) -> Tensor:
    """One stack of all these models, in memory that is quick to fill."""
    return torch.cat([*stacks], out=empty_rows(sum(map(len, stacks)), stacks[0]))

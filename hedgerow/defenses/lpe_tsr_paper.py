from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from hedgerow.defenses.base import Context, Local, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.peer import PeerDefense, layers_of, neighbours
from hedgerow.late import Tensor, torch


class LocalEvaluation(PeerDefense):
    """Scores models on a fresh sample of a node's own data, and reweights them by a softmax."""

    samples: PositiveInt = 100
    sample_fraction: float = Field(1.0, gt=0, le=1)
    """The paper's alpha. A node scores on this share of its data, or on `samples` if fewer."""
    temperature: PositiveFloat

    def softmax(self, scores: Tensor, kept: Tensor) -> Tensor:
        """Weights over the places kept; all zero where none is."""
        logits = (scores.double() / self.temperature).masked_fill(~kept, -torch.inf)
        return logits.softmax(dim=1).nan_to_num(0.0)


class LpeTsrPaper(LocalEvaluation):
    """Algorithm 1 as printed: keeps the models that score above the mean on local data."""

    name = "lpe-tsr-paper"
    temperature: PositiveFloat = 0.1
    score: Literal["accuracy", "loss"] = "accuracy"
    threshold: Literal["all", "neighbours"] = "all"
    """Whose scores the mean is over: the text counts the node's own, and line 4 does not."""

    def mix(self, inbox: Inbox, context: Context, local: Local) -> Outcome:
        scores = local.score(
            layers_of(inbox, context.layout), self.score, self.samples, self.sample_fraction
        ).double()
        counted = inbox.heard if self.threshold == "all" else neighbours(inbox)
        mean = scores.where(counted, 0.0).sum(dim=1, keepdim=True) / counted.sum(
            dim=1, keepdim=True
        )
        kept = inbox.heard & (scores > mean)
        kept[:, 0] |= ~kept.any(dim=1)  # equal scores leave nobody, so the node keeps its own model
        return Outcome(
            inbox.combine(self.softmax(scores, kept)), {"scores no better than the mean": ~kept}
        )

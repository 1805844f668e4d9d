"""Scores the models that nodes hear, each node on a sample of its own data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hedgerow.defenses.base import Measure
from hedgerow.gossip.sampler import Sampler
from hedgerow.late import Tensor
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.task import Task, example_losses

_WORST_LOSS = 1e30


@dataclass(frozen=True)
class Scorer:
    """The `Local.score` of some receivers in one round."""

    task: Task
    sampler: Sampler
    shards: Indices
    key: tuple[object, ...]
    """Chooses the sample."""
    statistics: Mapping[str, Tensor]
    """The receivers' own running statistics, with which their neighbours' weights are tried."""

    def __call__(
        self, layers: Sequence[Tensor], measure: Measure, samples: int, fraction: float
    ) -> Tensor:
        task = self.task
        rows, shares = self.sampler.draw(self.shards, samples, self.key, fraction)
        state = {name: stack[:, None] for name, stack in self.statistics.items()}
        for slot, layer in zip(task.layout.spans, layers, strict=True):
            state[slot.name] = layer.view(layer.shape[:2] + slot.shape)
        logits = task.classifier.forward(depth=2)(state, task.inputs_at(rows)[:, None])
        labels, shares = task.train.labels[rows][:, None], shares[:, None]
        if measure == "loss":
            losses = example_losses(logits, labels.expand(logits.shape[:-1]))
            return -(losses.nan_to_num(_WORST_LOSS).clamp(max=_WORST_LOSS) * shares).sum(dim=2)
        # Counted in whole examples, so that equal accuracies are exactly equal.
        drawn = (shares > 0).to(logits)
        return _right(logits.mT, labels).mul_(drawn).sum(dim=2) / drawn.sum(dim=2)


def _right(by_class: Tensor, labels: Tensor) -> Tensor:
    """One where all other logits are below the label's, and else zero. `argmax` is far slower."""
    _, places, classes, _ = by_class.shape
    if classes == 2:
        return (by_class[:, :, 1] - by_class[:, :, 0]).mul_((2 * labels - 1).to(by_class)).gt_(0)
    labelled = by_class.gather(2, labels[:, None].expand(-1, places, -1, -1))
    return by_class.lt_(labelled).sum(dim=2).eq_(classes - 1)

"""A learning task: the data on its device, each client's shard of it, and the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import isfinite

from hedgerow.cores import Piece, Result, on_each_core
from hedgerow.late import Tensor, nn, no_grad, torch
from hedgerow.layout import Arrays, Layout
from hedgerow.tasks import partitions
from hedgerow.tasks.classifier import Classifier, ModelSettings, build_classifier
from hedgerow.tasks.data import DataSettings, load_shared
from hedgerow.tasks.datasets import Dataset
from hedgerow.tasks.devices import find_device
from hedgerow.tasks.stack import rows_of

_EVALUATION_MODELS = 16


@dataclass(frozen=True, kw_only=True)
class Task(Dataset):
    shards: list[partitions.Indices]
    classifier: Classifier

    @property
    def module(self) -> nn.Module:
        return self.classifier.module

    @property
    def initial(self) -> Arrays:
        return self.classifier.initial

    @property
    def layout(self) -> Layout:
        return self.classifier.layout

    @property
    def device(self) -> torch.device:
        return self.train.inputs.device

    def batch_size(self, wanted: int) -> int:
        """A batch larger than every shard would only be padding."""
        return min(wanted, max(map(len, self.shards)))

    def parameters(self, vectors: Tensor) -> dict[str, Tensor]:
        """View a vector, or a stack of them, as the module's named parameters."""
        return {
            slot.name: vectors[..., span].view(vectors.shape[:-1] + slot.shape)
            for slot, span in self.layout.spans.items()
        }

    def statistics_in(self, model: Arrays) -> dict[str, Tensor]:
        """Return the running statistics of one model, or of a stack, with a row for each model."""
        stacks = {name: torch.tensor(model[name]) for name in self.classifier.statistics}
        return {
            name: (stack if stack.dim() > self.initial[name].ndim else stack[None]).to(self.device)
            for name, stack in stacks.items()
        }

    def inputs_at(self, rows: Tensor) -> Tensor:
        """Gather training inputs into the shape of `rows`."""
        return torch.unflatten(self.train.inputs.index_select(0, rows.flatten()), 0, rows.shape)

    def side_by_side(
        self, work: Callable[[Piece], Result], pieces: Sequence[Piece]
    ) -> Iterator[Result]:
        """Run the module on one piece to a core, unless its copies would disturb each other."""
        if self.classifier.habits.threads:
            return on_each_core(work, pieces, self.device)
        return map(work, pieces)

    def vector(self, model: Arrays) -> Tensor:
        return torch.from_numpy(self.layout.flatten(model)).to(self.device)

    def score(self, model: Arrays) -> dict[str, float | None]:
        """Return a whole model's test accuracy and loss."""
        scores = self.evaluate(self.vector(model)[None], self.statistics_in(model))
        accuracy, loss = map(float, scores)
        return {"accuracy": accuracy, "loss": loss if isfinite(loss) else None}

    @no_grad()
    def evaluate(
        self, models: Tensor, statistics: Mapping[str, Tensor] = {}
    ) -> tuple[Tensor, Tensor]:
        """Return the test accuracy and loss of each row of `models`, with its row of statistics."""
        labels, batches = self.test.labels, self.test.inputs.split(self.classifier.scoring_batch)
        each = -(-len(batches) // torch.get_num_threads())
        shares = [batches[first : first + each] for first in range(0, len(batches), each)]
        accuracies, losses = [], []
        for first in range(0, len(models), _EVALUATION_MODELS):
            group = slice(first, first + _EVALUATION_MODELS)
            state = rows_of({**self.parameters(models), **statistics}, group)
            state = {name: stack.contiguous() for name, stack in state.items()}
            logits = torch.cat([*self.side_by_side(partial(self._logits, state), shares)], dim=1)
            answers = labels.expand(len(logits), -1)
            accuracies.append((logits.mT.max(dim=1).indices == answers).double().mean(dim=1))
            losses.append(example_losses(logits, answers).mean(dim=1))
        return torch.cat(accuracies), torch.cat(losses)

    @no_grad()
    def _logits(self, state: Mapping[str, Tensor], batches: Sequence[Tensor]) -> Tensor:
        forward = self.classifier.forward()
        return torch.cat([forward(state, batch[None]) for batch in batches], dim=1)


def example_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of ... x examples x classes logits."""
    # With the examples last, as a stack of linear layers leaves them, softmax is vectorised.
    return -logits.mT.log_softmax(dim=-2).gather(-2, labels.unsqueeze(-2)).squeeze(-2)


def make_task(
    dataset: Dataset,
    shards: list[partitions.Indices],
    model: ModelSettings,
    seed: int,
    device: str,
) -> Task:
    target, shape = find_device(device), tuple(dataset.train.inputs.shape[1:])
    classifier = build_classifier(model, shape, dataset.classes, seed)
    return Task(**vars(dataset.to(target)), shards=shards, classifier=classifier.to(target))


# A host loads its task for every message, so the last one is kept.
@lru_cache(maxsize=1)
def load_task(
    data: DataSettings, model: ModelSettings, clients: int, seed: int, device: str
) -> Task:
    find_device(device)  # before the data, which can take long to read
    return make_task(*load_shared(data, clients, seed), model, seed, device)

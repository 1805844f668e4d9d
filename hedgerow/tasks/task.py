"""A learning task: the data on its device, each client's shard of it, and the model."""

from dataclasses import dataclass
from functools import lru_cache
from math import isfinite

import torch
from pydantic import field_validator
from torch import Tensor, nn

from hedgerow.errors import HedgerowError, named
from hedgerow.layout import Arrays, Layout
from hedgerow.seeds import derive_seed
from hedgerow.settings import Settings
from hedgerow.tasks import partitions
from hedgerow.tasks.data import DataSettings, load_shared
from hedgerow.tasks.datasets import Dataset
from hedgerow.tasks.models import MODELS
from hedgerow.tasks.stack import stacked

_EVALUATION_MODELS, _EVALUATION_BATCH = 16, 500


class ModelSettings(Settings):
    name: str = "mlp"
    random_start: bool = False
    """Whether the linear and logistic models start at random, like the others, and not at zero."""

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        named("model.name", name, MODELS)
        return name


@dataclass(frozen=True, kw_only=True)
class Task(Dataset):
    shards: list[partitions.Indices]
    module: nn.Module
    initial: Arrays
    layout: Layout

    @property
    def device(self) -> torch.device:
        return self.train.inputs.device

    def parameters(self, vectors: Tensor) -> dict[str, Tensor]:
        """View a vector, or a stack of them, as the module's named parameters."""
        return {
            slot.name: vectors[..., span].unflatten(-1, slot.shape)
            for slot, span in self.layout.spans.items()
        }

    def inputs_at(self, rows: Tensor) -> Tensor:
        """Gather training inputs into the shape of `rows`."""
        return torch.unflatten(self.train.inputs.index_select(0, rows.flatten()), 0, rows.shape)

    def vector(self, model: Arrays) -> Tensor:
        return torch.from_numpy(self.layout.flatten(model)).to(self.device)

    def score(self, model: Arrays) -> dict[str, float | None]:
        """Return a whole model's test accuracy and loss."""
        accuracy, loss = map(float, self.evaluate(self.vector(model)[None]))
        return {"accuracy": accuracy, "loss": loss if isfinite(loss) else None}

    @torch.no_grad()
    def evaluate(self, models: Tensor) -> tuple[Tensor, Tensor]:
        """Return the test accuracy and loss of each row of `models`."""
        forward, labels = stacked(self.module), self.test.labels
        accuracies, losses = [], []
        for group in models.split(_EVALUATION_MODELS):
            parameters = {name: view.contiguous() for name, view in self.parameters(group).items()}
            batches = self.test.inputs.split(_EVALUATION_BATCH)
            logits = torch.cat([forward(parameters, batch[None]) for batch in batches], dim=1)
            answers = labels.expand(len(group), -1)
            accuracies.append((logits.argmax(dim=2) == answers).double().mean(dim=1))
            losses.append(example_losses(logits, answers).mean(dim=1))
        return torch.cat(accuracies), torch.cat(losses)


def example_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of ... x examples x classes logits."""
    # With the examples last, as a stack of linear layers leaves them, softmax is vectorised.
    return -logits.mT.log_softmax(dim=-2).gather(-2, labels.unsqueeze(-2)).squeeze(-2)


# A host loads its task for every message, so the last one is kept.
@lru_cache(maxsize=1)
def load_task(
    data: DataSettings, model: ModelSettings, clients: int, seed: int, device: str
) -> Task:
    target = _find_device(device)
    dataset, shards = load_shared(data, clients, seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "model"))
        module = MODELS[model.name](tuple(dataset.train.inputs.shape[1:]), dataset.classes)
        if model.random_start:
            for layer in module.modules():
                getattr(layer, "reset_parameters", lambda: None)()
    initial = {name: tensor.numpy().copy() for name, tensor in module.state_dict().items()}
    return Task(
        **vars(dataset.to(target)),
        shards=shards,
        module=module.to(target),
        initial=initial,
        layout=Layout.of(initial),
    )


def _find_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise HedgerowError(
            f"device = {name!r}, but torch sees {torch.cuda.device_count()} GPUs "
            "(flwr run gives clients none unless client-resources-num-gpus is set)"
        )
    return device

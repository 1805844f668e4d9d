"""FedAvg as a bare torch loop, on the same data, model and batches as a Hedgerow run."""

import copy
import threading
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from hedgerow.cores import on_each_core
from hedgerow.experiments.config import CentralConfig
from hedgerow.seeds import numpy_generator


class BareLoop:
    """It has no messages, screen, checkpoint, DataLoader or torch.optim.

    With `client_per_core` each core trains clients by itself. Otherwise torch splits every
    operation among the cores.
    """

    def __init__(self, config: CentralConfig, client_per_core: bool) -> None:
        self._config, self._task, self._client_per_core = config, config.task(), client_per_core
        self._model = copy.deepcopy(self._task.module).to(memory_format=torch.channels_last).eval()
        self._own, self._adding = threading.local(), threading.Lock()
        self._round = 0
        self.accuracy = 0.0

    def __call__(self) -> None:
        self._round += 1
        state, test = self._model.state_dict(), self._task.test
        self._sums = {n: torch.zeros_like(t) for n, t in state.items() if t.is_floating_point()}
        longest_first = sorted(
            range(self._config.clients), key=lambda c: -len(self._task.shards[c])
        )
        self._each(self._train, longest_first)
        self._model.load_state_dict(state | self._sums)
        size = self._task.classifier.scoring_batch
        guesses = self._each(self._guess, test.inputs.split(size))
        self.accuracy = float((torch.cat(guesses) == test.labels).float().mean())

    @property
    def weights(self) -> Tensor:
        return torch.cat([parameter.detach().flatten() for parameter in self._model.parameters()])

    def _each(self, work: Callable, pieces: Iterable) -> list:
        if self._client_per_core:
            return list(on_each_core(work, list(pieces), self._task.device))
        return list(map(work, pieces))

    def _train(self, client: int) -> None:
        settings, data, shard = self._config.train, self._task.train, self._task.shards[client]
        generator = numpy_generator(self._config.seed, self._round, client, 0, "batches")
        module = self._module()
        parameters = list(module.parameters())
        for _ in range(settings.epochs):
            for rows in torch.from_numpy(generator.permutation(shard)).split(settings.batch_size):
                loss = cross_entropy(module(data.inputs.index_select(0, rows)), data.labels[rows])
                gradients = torch.autograd.grad(loss, parameters)
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.data.sub_(gradient, alpha=settings.lr)
        trained = module.state_dict()
        with self._adding:
            for name, total in self._sums.items():
                total.add_(trained[name], alpha=len(shard) / len(data.labels))

    def _module(self) -> nn.Module:
        """This thread's copy of the model."""
        if not hasattr(self._own, "module"):
            self._own.module = copy.deepcopy(self._model).train()
        self._own.module.load_state_dict(self._model.state_dict())
        return self._own.module

    @torch.no_grad()
    def _guess(self, inputs: Tensor) -> Tensor:
        return self._model(inputs).argmax(dim=1)

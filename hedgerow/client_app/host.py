"""Answers a block's requests: honest clients train, and malicious ones send their attack."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import cast

import numpy as np
import torch
from flwr.app import ConfigRecord, MetricRecord, RecordDict
from torch import Tensor

from hedgerow.client_app import blocks
from hedgerow.client_app.attackers import attacks_now, claimed_examples, forge
from hedgerow.client_app.request import Request
from hedgerow.experiments.config import CentralConfig
from hedgerow.layout import Arrays
from hedgerow.records import from_record, to_record
from hedgerow.seeds import numpy_generator
from hedgerow.tasks.sgd import Sgd
from hedgerow.tasks.task import Task
from hedgerow.tasks.training import Job, draw_batches, train, train_cohorts

Work = Callable[[list[Request]], Iterator[tuple[Request, Arrays]]]
"""Yields each request with its client's weights, which are let go once they are in a reply."""


class Host:
    def __init__(self, config: CentralConfig) -> None:
        self._config = config
        self._task = config.task()
        self._statistics: dict[int, Mapping[str, Tensor]] = {}
        """Those of each client that has trained."""

    def answer(self, contents: dict[int, RecordDict]) -> dict[int, RecordDict]:
        attackers = self._config.attackers()
        honest: list[Request] = []
        malicious: list[Request] = []
        models: dict[int, Arrays] = {}  # outside probes, everyone is sent the same record
        for client, content in contents.items():
            if id(record := blocks.arrays_in(content, blocks.ARRAYS)) not in models:
                models[id(record)] = from_record(record)
            request = self._read(client, content, models[id(record)])
            attacks = client in attackers and attacks_now(self._config, request)
            (malicious if attacks else honest).append(request)

        # Attackers go first: their working memory is then free before the others' replies fill it.
        return self._serve(malicious, self._attack) | self._serve(honest, self._train)

    def _serve(self, requests: list[Request], work: Work) -> dict[int, RecordDict]:
        if not requests:
            return {}
        try:
            return {r.client: self._reply(r, weights) for r, weights in work(requests)}
        except Exception as error:  # one client's crash must not cost the others their round
            reason = ConfigRecord({"reason": repr(error)})
        if len(requests) == 1:
            return {requests[0].client: RecordDict({blocks.ERROR: reason})}
        return {r.client: self._serve([r], work)[r.client] for r in requests}

    def _read(self, client: int, content: RecordDict, model: Arrays) -> Request:
        return Request(
            client,
            round=cast(int, content[blocks.CONFIG]["server-round"]),
            turn=cast(int, content[blocks.TURN][blocks.TURN]),
            model=model,
            statistics={name: model[name] for name in self._task.classifier.statistics},
            content=content,
        )

    def _train(self, requests: list[Request]) -> Iterator[tuple[Request, Arrays]]:
        for cohort, stacks in train_cohorts(*self._training(requests, self._task)):
            arrays = {name: stack.cpu().numpy() for name, stack in stacks.items()}
            for row, place in enumerate(cohort):
                yield requests[place], {name: array[row, ...] for name, array in arrays.items()}

    def _attack(self, requests: list[Request]) -> Iterator[tuple[Request, Arrays]]:
        models = forge(self._config, lambda *asked: train(*self._training(*asked)), requests)
        for request, model in zip(requests, models, strict=True):
            yield request, self._task.layout.unflatten(model.cpu().numpy(), request.statistics)

    def _training(
        self, requests: list[Request], task: Task
    ) -> tuple[Task, list[Job], Callable[[], Sgd], float]:
        config, jobs = self._config, []
        size = task.batch_size(config.train.batch_size)
        for request in requests:
            generator = numpy_generator(*request.key(config.seed, "batches"))
            batches = draw_batches(
                task.shards[request.client], config.train.epochs, size, generator
            )
            statistics = {name: torch.tensor(array) for name, array in request.statistics.items()}
            self._statistics[request.client] = statistics  # which training replaces
            jobs.append(Job(request.model, batches, request.key(config.seed, "module"), statistics))
        rate = config.train.rate(requests[0].round, config.rounds)
        return task, jobs, partial(Sgd, task, config.train, config.dro), rate

    def _reply(self, request: Request, weights: Arrays) -> RecordDict:
        client = request.client
        examples = claimed_examples(self._config, client, len(self._task.shards[client]))
        trained = {name: t.cpu().numpy() for name, t in self._statistics.get(client, {}).items()}
        model = {**weights, **trained}
        with np.errstate(over="ignore"):  # the server checks that the weights are finite
            typed = {s.name: np.asarray(model[s.name], s.dtype) for s in self._task.layout.slots}
        return RecordDict(
            {
                blocks.ARRAYS: to_record(typed),
                blocks.METRICS: MetricRecord({blocks.EXAMPLES: examples}),
            }
        )

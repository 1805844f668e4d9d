"""Answers a block's requests: honest clients train, and malicious ones send their attack."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from numpy.typing import NDArray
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
from hedgerow.tasks.training import Job, draw_batches, train


class Host:
    def __init__(self, config: CentralConfig) -> None:
        self._config = config
        self._task = config.task()
        self._statistics: dict[int, Arrays] = {}
        """Those of each client that has trained."""

    def answer(self, contents: dict[int, RecordDict]) -> dict[int, RecordDict]:
        attackers = self._config.attackers()
        honest: list[Request] = []
        malicious: list[Request] = []
        for client, content in contents.items():
            request = self._read(client, content)
            attacks = client in attackers and attacks_now(self._config, request)
            (malicious if attacks else honest).append(request)

        attack = partial(forge, self._config, self._train)
        return self._serve(honest, self._train) | self._serve(malicious, attack)

    def _serve(
        self, requests: list[Request], work: Callable[[list[Request]], Tensor]
    ) -> dict[int, RecordDict]:
        if not requests:
            return {}
        try:
            models = work(requests).cpu().numpy()
        except Exception as error:  # one client's crash must not cost the others their round
            if len(requests) == 1:
                return {
                    requests[0].client: RecordDict(
                        {blocks.ERROR: ConfigRecord({"reason": repr(error)})}
                    )
                }
            return {r.client: self._serve([r], work)[r.client] for r in requests}
        return {r.client: self._reply(r, model) for r, model in zip(requests, models, strict=True)}

    def _read(self, client: int, content: RecordDict) -> Request:
        model = from_record(cast(ArrayRecord, content[blocks.ARRAYS]))
        return Request(
            client,
            round=cast(int, content[blocks.CONFIG]["server-round"]),
            turn=cast(int, content[blocks.TURN][blocks.TURN]),
            model=torch.from_numpy(self._task.layout.flatten(model)),
            statistics={name: model[name] for name in self._task.classifier.statistics},
            content=content,
        )

    def _train(self, requests: list[Request], task: Task | None = None) -> Tensor:
        config, task = self._config, task or self._task
        size, jobs = task.batch_size(config.train.batch_size), []
        for request in requests:
            generator = numpy_generator(*request.key(config.seed, "batches"))
            batches = draw_batches(
                task.shards[request.client], config.train.epochs, size, generator
            )
            statistics = {name: torch.tensor(array) for name, array in request.statistics.items()}
            jobs.append(Job(request.model, batches, request.key(config.seed, "module"), statistics))
        rate = config.train.rate(requests[0].round, config.rounds)
        trained = train(task, jobs, partial(Sgd, task, config.train, config.dro), rate)
        for request, job in zip(requests, jobs, strict=True):
            self._statistics[request.client] = {
                name: tensor.cpu().numpy() for name, tensor in job.statistics.items()
            }
        return trained

    def _reply(self, request: Request, model: NDArray[Any]) -> RecordDict:
        client = request.client
        examples = claimed_examples(self._config, client, len(self._task.shards[client]))
        statistics = self._statistics.get(client, request.statistics)
        return RecordDict(
            {
                blocks.ARRAYS: to_record(self._task.layout.unflatten(model, statistics)),
                blocks.METRICS: MetricRecord({blocks.EXAMPLES: examples}),
            }
        )

"""Answers a block's requests: honest clients train, and malicious ones send their attack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from numpy.typing import NDArray
from torch import Tensor

from hedgerow.attacks import View
from hedgerow.client_app import blocks
from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.side_data import batch_size, poisoned_task, surrogate
from hedgerow.records import from_record, to_record, to_tensors
from hedgerow.seeds import numpy_generator, torch_generator
from hedgerow.tasks.sgd import Sgd
from hedgerow.tasks.task import Task
from hedgerow.tasks.training import Job, draw_batches, train


@dataclass(frozen=True)
class _Request:
    client: int
    round: int
    turn: int
    model: Tensor
    content: RecordDict

    def key(self, seed: int, purpose: str) -> tuple[object, ...]:
        # With the turn in the key, each probe meets fresh batches, as it would at a real client.
        return seed, self.round, self.client, self.turn, purpose


class Host:
    def __init__(self, config: CentralConfig) -> None:
        self._config = config
        self._task = config.task()

    def answer(self, contents: dict[int, RecordDict]) -> dict[int, RecordDict]:
        attackers = self._config.attackers()
        honest: list[_Request] = []
        malicious: list[_Request] = []
        for client, content in contents.items():
            request = self._read(client, content)
            pretends = self._config.attack.probe_aware and request.turn > 0
            (malicious if client in attackers and not pretends else honest).append(request)

        return self._serve(honest, self._train) | self._serve(malicious, self._attack)

    def _serve(
        self, requests: list[_Request], work: Callable[[list[_Request]], Tensor]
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
        return {
            r.client: self._reply(r.client, model)
            for r, model in zip(requests, models, strict=True)
        }

    def _read(self, client: int, content: RecordDict) -> _Request:
        model = self._task.layout.flatten(from_record(cast(ArrayRecord, content[blocks.ARRAYS])))
        return _Request(
            client,
            round=cast(int, content[blocks.CONFIG]["server-round"]),
            turn=cast(int, content[blocks.TURN][blocks.TURN]),
            model=torch.from_numpy(model),
            content=content,
        )

    def _train(self, requests: list[_Request], task: Task | None = None) -> Tensor:
        config, task = self._config, task or self._task
        size, jobs = batch_size(config), []
        for request in requests:
            generator = numpy_generator(*request.key(config.seed, "batches"))
            batches = draw_batches(
                task.shards[request.client], config.train.epochs, size, generator
            )
            jobs.append(Job(request.model, batches))
        rate = config.train.rate(requests[0].round, config.rounds)
        return train(task, jobs, partial(Sgd, task, config.train, config.dro), rate)

    def _attack(self, requests: list[_Request]) -> Tensor:
        config, attack, records = (
            self._config,
            self._config.attack,
            requests[0].content.array_records,
        )
        sent = torch.stack([request.model for request in requests]).to(self._task.device)
        memory = to_tensors(records.get(blocks.MEMORY, ArrayRecord()))
        view = View(
            sent,
            own=self._train(requests, poisoned_task(config)) - sent if attack.trains else sent[:0],
            honest=sent[:0],
            attackers=max(1, config.sampled_attackers),
            generators=[torch_generator(*r.key(config.seed, "attack")) for r in requests],
            population=config.sample_size,
            round=requests[0].round,
            layout=self._task.layout,
            surrogate=partial(surrogate, config),
            memory={name: tensor.to(sent.device) for name, tensor in memory.items()},
        )
        if attack.omniscient:
            leak = to_tensors(records[blocks.LEAK])
            honest, ids = leak["updates"].to(sent), leak["ids"].tolist()
            view = replace(
                view,
                honest=honest,
                honest_ids=ids,
                attackers=int(leak["attackers"]),
                population=None,
            )
        return sent + attack(view)

    def _reply(self, client: int, model: NDArray[Any]) -> RecordDict:
        return RecordDict(
            {
                blocks.ARRAYS: to_record(self._task.layout.unflatten(model, self._task.initial)),
                blocks.METRICS: MetricRecord({blocks.EXAMPLES: len(self._task.shards[client])}),
            }
        )

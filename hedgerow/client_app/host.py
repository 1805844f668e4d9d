"""Answers a block's requests: honest clients train, and malicious ones send their attack."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from flwr.app import ArrayRecord, MetricRecord, RecordDict
from numpy.typing import NDArray
from torch import Tensor

from hedgerow.attacks import View
from hedgerow.client_app import blocks
from hedgerow.experiments.config import CentralConfig
from hedgerow.records import from_record, to_record
from hedgerow.seeds import numpy_generator, torch_generator
from hedgerow.tasks.sgd import Sgd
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

        replies = {}
        for requests, work in ((honest, self._train), (malicious, self._attack)):
            if requests:
                for request, model in zip(requests, work(requests).cpu().numpy(), strict=True):
                    replies[request.client] = self._reply(request.client, model)
        return replies

    def _read(self, client: int, content: RecordDict) -> _Request:
        model = self._task.layout.flatten(from_record(cast(ArrayRecord, content[blocks.ARRAYS])))
        return _Request(
            client,
            round=cast(int, content[blocks.CONFIG]["server-round"]),
            turn=cast(int, content[blocks.TURN][blocks.TURN]),
            model=torch.from_numpy(model),
            content=content,
        )

    def _train(self, requests: list[_Request], labels: Tensor | None = None) -> Tensor:
        config, task = self._config, self._task
        jobs = []
        for request in requests:
            generator = numpy_generator(*request.key(config.seed, "batches"))
            batches = draw_batches(task.shards[request.client], config.train, generator)
            jobs.append(Job(request.model, batches))
        rate = config.train.rate(requests[0].round, config.rounds)
        return train(task, jobs, partial(Sgd, task, config.train, config.dro, labels), rate)

    def _attack(self, requests: list[_Request]) -> Tensor:
        attack, task = self._config.attack, self._task
        sent = torch.stack([request.model for request in requests]).to(task.device)
        own = honest = sent[:0]
        attackers = len(requests)
        if attack.trains:
            own = self._train(requests, attack.relabel(task.train.labels, task.classes)) - sent
        if attack.omniscient:
            leak = from_record(requests[0].content.array_records[blocks.LEAK])
            honest, attackers = torch.tensor(leak["updates"]).to(sent), int(leak["attackers"])
        generators = [torch_generator(*r.key(self._config.seed, "attack")) for r in requests]
        return sent + attack(View(sent, own, honest, attackers, generators))

    def _reply(self, client: int, model: NDArray[Any]) -> RecordDict:
        return RecordDict(
            {
                blocks.ARRAYS: to_record(self._task.layout.unflatten(model, self._task.initial)),
                blocks.METRICS: MetricRecord({blocks.EXAMPLES: len(self._task.shards[client])}),
            }
        )

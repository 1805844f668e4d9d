"""The malicious clients of a block."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from hedgerow.attacks import View
from hedgerow.client_app import blocks
from hedgerow.client_app.leak import read_leak
from hedgerow.client_app.request import Request
from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.side_data import poisoned_task, surrogate
from hedgerow.records import to_tensors
from hedgerow.seeds import torch_generator
from hedgerow.tasks.task import Task
from hedgerow.tasks.training import vectors_of

Train = Callable[[list[Request], Task], Tensor]
"""Gives the weights that each request's client reaches on a task."""


def attacks_now(config: CentralConfig, request: Request) -> bool:
    """Whether a malicious client attacks in this reply, or trains like an honest one."""
    if blocks.ERRAND in request.content:
        return bool(request.content[blocks.ERRAND]["poisoned"])
    # A probe gives itself away: it is a second message that bears the same round's number.
    pretends = config.attack.probe_aware and request.turn > 0
    return config.attack.is_active(request.round) and not pretends


def claimed_examples(config: CentralConfig, client: int, held: int) -> int:
    claim = config.attack.claim
    return held * claim if claim and client in config.attackers() else held


def forge(config: CentralConfig, train: Train, requests: list[Request]) -> Iterator[Tensor]:
    """Yield the weights that each attacker sends."""
    sent = vectors_of(config.task(), [request.model for request in requests])
    return map(torch.add, sent, _updates(config, train, requests, sent).expand_as(sent))


def _updates(config: CentralConfig, train: Train, requests: list[Request], sent: Tensor) -> Tensor:
    task, attack, content = config.task(), config.attack, requests[0].content

    def updates_from(models: Tensor, poisoned: bool) -> Tensor:
        again = [replace(r, model=model) for r, model in zip(requests, models, strict=True)]
        return train(again, poisoned_task(config) if poisoned else task).sub_(models)

    if blocks.ERRAND in content:
        return updates_from(sent, True)
    if blocks.PLAN in content:
        plans = (to_tensors(blocks.arrays_in(r.content, blocks.PLAN)) for r in requests)
        return torch.stack([plan[blocks.PLAN] for plan in plans]).to(sent)
    memory = (
        to_tensors(blocks.arrays_in(content, blocks.MEMORY)) if blocks.MEMORY in content else {}
    )
    view = View(
        sent,
        own=updates_from(sent, True) if attack.trains else sent[:0],
        honest=sent[:0],
        attackers=max(1, config.sampled_attackers),
        generators=[torch_generator(*r.key(config.seed, "attack")) for r in requests],
        population=config.sample_size,
        round=requests[0].round,
        layout=task.layout,
        surrogate=partial(surrogate, config),
        memory={name: tensor.to(sent.device) for name, tensor in memory.items()},
        train=updates_from,
    )
    if attack.omniscient:
        honest, ids, attackers = read_leak(blocks.arrays_in(content, blocks.LEAK))
        view = replace(
            view, honest=honest.to(sent), honest_ids=ids, attackers=attackers, population=None
        )
    return attack.forge(view)

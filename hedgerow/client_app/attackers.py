"""The malicious clients of a block."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from flwr.app import ArrayRecord
from torch import Tensor

from hedgerow.attacks import View
from hedgerow.client_app import blocks
from hedgerow.client_app.request import Request
from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.side_data import poisoned_task, surrogate
from hedgerow.records import to_tensors
from hedgerow.seeds import torch_generator
from hedgerow.tasks.task import Task

Train = Callable[[list[Request], Task], Tensor]
"""Gives the weights that each request's client reaches on a task."""


def attacks_now(config: CentralConfig, request: Request) -> bool:
    """Whether a malicious client attacks in this reply, or trains like an honest one."""
    return not (config.attack.probe_aware and request.turn > 0)


def forge(config: CentralConfig, train: Train, requests: list[Request]) -> Tensor:
    """Return the weights that each attacker sends."""
    task, attack, records = config.task(), config.attack, requests[0].content.array_records
    sent = torch.stack([request.model for request in requests]).to(task.device)
    memory = to_tensors(records.get(blocks.MEMORY, ArrayRecord()))
    view = View(
        sent,
        own=train(requests, poisoned_task(config)) - sent if attack.trains else sent[:0],
        honest=sent[:0],
        attackers=max(1, config.sampled_attackers),
        generators=[torch_generator(*r.key(config.seed, "attack")) for r in requests],
        population=config.sample_size,
        round=requests[0].round,
        layout=task.layout,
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

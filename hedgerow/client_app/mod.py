"""Makes any ClientApp malicious."""

import copy
import logging
import secrets
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MessageType
from flwr.clientapp.typing import ClientAppCallable, Mod

from hedgerow.attacks import ATTACKS, Attack, View
from hedgerow.attacks.mimic import Mimic
from hedgerow.client_app.blocks import EXAMPLES
from hedgerow.errors import HedgerowError, named
from hedgerow.layout import Layout
from hedgerow.records import from_record, from_tensors, model_key, to_record, to_tensors
from hedgerow.seeds import torch_generator

_LOGGER = logging.getLogger("flwr.hedgerow")
_CLOCK, _MEMORY = "hedgerow.attack.clock", "hedgerow.attack.memory"
# An attacker here sees no honest update, so it trains several times to estimate their spread.
_OWN_SAMPLES = 3
_ASSUMED_CLIENTS = 10


def attack_mod(
    attack: Attack | str,
    *,
    partitions: Collection[int] | None = None,
    seed: int | None = None,
    surrogate: ArrayRecord | None = None,
    **options: Any,
) -> Mod:
    """Return a mod that replaces the model in each training reply with an attack.

    Parameters
    ----------
    attack
        An attack, or its name with its `options`.
    partitions
        The values of `partition-id` in the node config at which it acts. By default, everywhere.
    seed
        Makes the attack's randomness repeat.
    surrogate
        The poisoned model that `fl-mmr` needs.
    """
    if options and not isinstance(attack, str):
        raise HedgerowError("give options with an attack's name, or set them on the attack")
    chosen = named("attack", attack, ATTACKS)(**options) if isinstance(attack, str) else attack
    if "central" not in chosen.modes():
        raise HedgerowError(f"{chosen.name} attacks gossip, and a mod answers a server")
    if chosen.poisons_data:
        raise HedgerowError(f"{chosen.name} changes the training data, which a mod cannot reach")
    if isinstance(chosen, Mimic):
        raise HedgerowError("mimic copies an honest client, and a mod sees none")
    if chosen.rehearses or chosen.rejoin:
        raise HedgerowError(f"{chosen.name} must see the server's verdicts, and a mod sees none")
    partitions = (chosen.named_nodes or None) if partitions is None else partitions
    key = secrets.randbits(64) if seed is None else seed

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        trains = message.metadata.message_type.partition(".")[0] == MessageType.TRAIN
        if not trains or (
            partitions is not None and context.node_config["partition-id"] not in partitions
        ):
            return call_next(message, context)
        number, turn = tick(message, context)
        if (turn and chosen.probe_aware) or not chosen.is_active(number):
            return call_next(message, context)

        sent = from_record(message.content.array_records[model_key(message.content)])
        layout, models = Layout.of(sent), []
        for _ in range(_OWN_SAMPLES if chosen.omniscient else 1):
            reply = call_next(copy.deepcopy(message), context)  # apps may empty what they are given
            if reply.has_error():
                return reply
            models.append(from_record(reply.content.array_records[model_key(reply.content)]))
        start = torch.from_numpy(layout.flatten(sent))[None]
        updates = torch.from_numpy(np.stack([layout.flatten(model) for model in models])) - start
        clients = int(context.node_config.get("num-partitions", _ASSUMED_CLIENTS))
        place = context.node_config.get("partition-id", context.node_id)
        view = View(
            sent=start,
            own=updates[:1],
            honest=updates,
            attackers=max(1, len(partitions) if partitions else chosen.count(clients)),
            generators=[torch_generator(key, place, number, turn)],
            population=clients,
            round=number,
            layout=layout,
            surrogate=(lambda: torch.from_numpy(layout.flatten(from_record(surrogate))))
            if surrogate
            else None,
            memory=to_tensors(context.state.array_records.get(_MEMORY, ArrayRecord())),
            train=lambda models, poisoned: updates[:1],
        )
        if chosen.remembers and not turn:
            view = replace(view, memory=chosen.observe(view))
            context.state[_MEMORY] = from_tensors(view.memory)
        crafted = chosen.forge(view)
        if chosen.omniscient and torch.allclose(crafted, view.own):
            _LOGGER.warning(
                "%s does nothing here: this client's updates have no spread", chosen.name
            )
        forged = layout.unflatten((start + crafted)[0].numpy(), models[0])
        reply.content[model_key(reply.content)] = to_record(forged)
        for metrics in reply.content.metric_records.values():
            if chosen.claim and EXAMPLES in metrics:
                metrics[EXAMPLES] *= chosen.claim
        return reply

    return mod


def tick(message: Message, context: Context) -> tuple[int, int]:
    """Return the round, and how many training messages came before this one in it."""
    clock: Any = context.state.get(_CLOCK, {"round": 0, "turn": 0})
    configs = message.content.config_records.values()
    number: Any = next(
        (c["server-round"] for c in configs if "server-round" in c), clock["round"] + 1
    )
    turn = clock["turn"] + 1 if number == clock["round"] else 0
    context.state[_CLOCK] = ConfigRecord({"round": number, "turn": turn})
    return number, turn

"""Models and progress as named arrays, for the trip between hosts."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from flwr.app import Array, ArrayRecord

from hedgerow.gossip.mail import NOTHING, Mail
from hedgerow.gossip.network import Network
from hedgerow.gossip.nodes import Nodes, Progress
from hedgerow.layout import Slot
from hedgerow.records import checked_array, from_tensors, to_record, to_tensors
from hedgerow.tasks.task import Task
from hedgerow.topologies.edges import Indices

MODELS, _PREVIOUS, _STEPPED = "models", "previous", "stepped"
PRIVATE = "private/"


def edge_names(network: Network, edges: Indices) -> list[str]:
    """An honest node sends one model to all, but an attacker sends one on each edge."""
    ends = network.edges.senders[edges], network.edges.receivers[edges], network.hostile[edges]
    return [
        f"{sender}>{receiver}" if hostile else str(sender)
        for sender, receiver, hostile in zip(*(end.tolist() for end in ends), strict=True)
    ]


def write_mail(mail: Mail, network: Network) -> ArrayRecord:
    rows, models = mail.rows.cpu().numpy(), mail.models.cpu().numpy()
    edges = np.flatnonzero(rows != NOTHING)
    named = zip(edge_names(network, edges), rows[edges].tolist(), strict=True)
    return to_record({name: models[row] for name, row in dict(named).items()})


def read_mail(record: Mapping[str, Array], network: Network, edges: Indices, task: Task) -> Mail:
    """Screen what arrived for these edges."""
    slot = Slot("model", (task.layout.size,), task.layout.dtype)
    by_name = defaultdict(list)
    for edge, name in zip(edges.tolist(), edge_names(network, edges), strict=True):
        by_name[name].append(edge)
    rows = torch.full((len(network.edges.senders),), NOTHING)
    models = [np.empty((0, slot.size), slot.dtype)]
    dropped: dict[str, torch.Tensor] = {}
    for name in filter(record.__contains__, by_name):
        try:
            models.append(checked_array(record[name], slot)[None])
            rows[by_name[name]] = len(models) - 2
        except ValueError as error:
            reason = f"its model {error}"
            dropped.setdefault(reason, torch.zeros_like(rows, dtype=torch.bool))[by_name[name]] = (
                True
            )
    return Mail(
        torch.from_numpy(np.concatenate(models)).to(task.device),
        rows.to(task.device),
        {reason: mask.to(task.device) for reason, mask in dropped.items()},
    )


def write_progress(nodes: Nodes) -> ArrayRecord:
    """Join the groups of each width, since where they are cut depends on the device."""
    progress, parts = nodes.progress, defaultdict(list)
    for index, memory in progress.memory.items():
        for name, tensor in memory.items():
            parts[f"{nodes.groups[index].width}/{name}"].append(tensor)
    tensors = {name: torch.cat(pieces) for name, pieces in parts.items()}
    tensors |= {PRIVATE + name: stack for name, stack in progress.private.items()}
    tensors |= {MODELS: progress.models, _STEPPED: torch.tensor(progress.stepped)}
    if progress.previous is not progress.models:
        tensors[_PREVIOUS] = progress.previous
    return from_tensors(tensors)


def read_progress(record: ArrayRecord, nodes: Nodes) -> Progress:
    device = nodes.progress.models.device
    tensors = {name: tensor.to(device) for name, tensor in to_tensors(record).items()}
    models = tensors.pop(MODELS)
    progress = Progress(models, tensors.pop(_PREVIOUS, models), int(tensors.pop(_STEPPED)))
    for key, tensor in tensors.items():
        width, _, name = key.partition("/")
        if key.startswith(PRIVATE):
            progress.private[name] = tensor
            continue
        sizes = {
            i: len(group.nodes) for i, group in enumerate(nodes.groups) if group.width == int(width)
        }
        for index, piece in zip(sizes, tensor.split(list(sizes.values())), strict=True):
            progress.memory.setdefault(index, {})[name] = piece
    return progress

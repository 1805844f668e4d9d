"""Drives a gossip run. It starts the hosts, relays between them and scores; it never aggregates."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from numpy.typing import NDArray
from torch import Tensor

from hedgerow.client_app import blocks
from hedgerow.defenses.columns import column_blocks
from hedgerow.defenses.peer import joint_norms
from hedgerow.errors import HedgerowError, quote
from hedgerow.experiments.config import GossipConfig
from hedgerow.experiments.run_folder import Checkpoint
from hedgerow.gossip import wire
from hedgerow.layout import Arrays, Slot
from hedgerow.records import checked_array, from_record, to_record
from hedgerow.server_app.hosts import Hosts
from hedgerow.topologies.edges import Indices

_HOST_FAILED = "the receiver's host failed"


@dataclass(frozen=True)
class _Answer:
    progress: Arrays
    refusals: Arrays
    mail: dict[str, Array]


class GossipDriver:
    """Hosts keep nothing between messages: each block's progress travels with its request."""

    def __init__(self, hosts: Hosts, config: GossipConfig) -> None:
        self._hosts, self._config, self._task = hosts, config, config.task()
        self._network, self._blocks = config.protocol().network, config.blocks()
        self._inbound = [self._network.into(block) for block in self._blocks]
        self._wanted = [set(wire.edge_names(self._network, edges)) for edges in self._inbound]
        self.edges = edges = self._network.edges
        # For folders of format 1, which record their graph nowhere else.
        self._graph = hashlib.sha256(
            edges.senders.tobytes() + edges.receivers.tobytes()
        ).hexdigest()
        self._progress: list[Arrays] = []
        self._reached: Checkpoint | None = None
        self._refusals: dict[str, Indices] = {}
        self._failures: dict[int, str] = {}

    def begin(self) -> Checkpoint:
        return self._checkpoint(0, [{} for _ in self._blocks])

    def advance(self, last: Checkpoint) -> tuple[Checkpoint, dict[str, Any]]:
        if last.state["graph"] != self._graph:
            raise HedgerowError("cannot resume: the graph is not the one that the run began on")
        first = last.round + 1
        end = min(last.round + self._config.span, self._config.rounds)
        if last is not self._reached:  # else they are at hand, and need no copy
            self._progress = self._progress_in(last)
        self._refusals = defaultdict(lambda: np.zeros_like(self._network.edges.senders))
        self._failures = {}
        if len(self._blocks) == 1:
            self._run(first, end, None)
        else:
            mail = self._run(first, first, None)
            for number in range(first, end + 1):
                mail = self._run(number, min(number + 1, end), mail | self._forge(number, mail))
        checkpoint = self._reached = self._checkpoint(end, self._progress)
        return checkpoint, self._scores(checkpoint) | self._verdicts(end - last.round)

    def models(self, checkpoint: Checkpoint) -> Tensor:
        return torch.from_numpy(self._vectors(checkpoint)).to(self._task.device)

    def _vectors(self, checkpoint: Checkpoint) -> NDArray[Any]:
        stacks = [checkpoint.model[slot.name] for slot in self._task.layout.spans]
        return np.hstack([stack.reshape(len(stack), -1) for stack in stacks])

    def _progress_in(self, checkpoint: Checkpoint) -> list[Arrays]:
        """Empty for a block that has yet to play."""
        ends = np.cumsum([len(nodes) for nodes in self._blocks])
        progress: list[Arrays] = []
        for block, models in enumerate(np.split(self._vectors(checkpoint), ends[:-1])):
            # Checkpoints of earlier releases hold tensors.
            rest = {name: np.asarray(values) for name, values in checkpoint.state[block].items()}
            progress.append(rest and rest | {wire.MODELS: models})
        return progress

    def _run(self, first: int, last: int, mail: dict[str, Array] | None) -> dict[str, Array]:
        """Have every block play on, and return the models that its nodes send next."""
        requests = []
        for index, progress in enumerate(self._progress):
            turn = ConfigRecord({"block": index, "first": first, "last": last})
            requests.append(RecordDict({blocks.TURN: turn, blocks.PROGRESS: to_record(progress)}))
            if mail is not None:
                wanted = {name: mail[name] for name in sorted(self._wanted[index] & mail.keys())}
                requests[-1][blocks.MAIL] = ArrayRecord(wanted)
        sent: dict[str, Array] = {}
        failed = 0
        for index, reply in enumerate(
            self._hosts.ask("train.gossip", requests, self._config.timeout)
        ):
            try:
                answer = self._read(reply, index)
            except ValueError as error:
                failed += 1
                self._failures[index] = str(error)
                self._refusals[_HOST_FAILED][self._inbound[index]] += mail is not None
                continue
            self._progress[index] = answer.progress
            sent |= answer.mail
            for reason, counts in answer.refusals.items():
                self._refusals[reason][self._inbound[index]] += counts.clip(0, last - first + 1)
        if failed == len(requests):
            raise HedgerowError(f"no host could play round {first}: {self._failures[0]}")
        return sent

    def _forge(self, number: int, honest: dict[str, Array]) -> dict[str, Array]:
        """Show the attackers' host what the honest nodes send, and return what it sends."""
        if not self._config.attackers():
            return {}
        request = RecordDict(
            {blocks.TURN: ConfigRecord({"first": number}), blocks.MAIL: ArrayRecord(honest)}
        )
        [reply] = self._hosts.ask("train.forge", [request], self._config.timeout)
        try:
            return {name: a for name, a in _record(reply, blocks.MAIL).items() if ">" in name}
        except ValueError as error:
            self._failures[len(self._blocks)] = str(error)
            return {}

    def _read(self, reply: Message | None, block: int) -> _Answer:
        layout, nodes = self._task.layout, self._blocks[block]
        progress = _record(reply, blocks.PROGRESS)
        if wire.MODELS not in progress:
            raise ValueError("its reply holds no models")
        counts = Slot("refusals", self._inbound[block].shape, np.dtype(np.int64))
        try:
            models = checked_array(
                progress[wire.MODELS], Slot("", (len(nodes), layout.size), layout.dtype)
            )
            statistics = {
                wire.PRIVATE + slot.name: _statistic(progress, slot, len(nodes))
                for slot in layout.slots
                if not slot.is_weight
            }
            refusals = {
                reason if reason.isprintable() else quote(reason): checked_array(array, counts)
                for reason, array in _record(reply, blocks.REFUSALS).items()
            }
        except ValueError as error:
            raise ValueError(f"an array in its reply {error}") from error
        # A host speaks only for its own nodes. Their receivers screen what it says.
        mail = _record(reply, blocks.MAIL)
        own = {name: mail[name] for name in map(str, nodes) if name in mail}
        return _Answer({**from_record(progress), **statistics, wire.MODELS: models}, refusals, own)

    def _checkpoint(self, number: int, progress: list[Arrays]) -> Checkpoint:
        start = self._task.layout.flatten(self._task.initial)
        stacks = [
            block[wire.MODELS] if block else np.broadcast_to(start, (len(nodes), len(start)))
            for block, nodes in zip(progress, self._blocks, strict=True)
        ]
        flat = np.concatenate(stacks) if len(stacks) > 1 else stacks[0]
        spans = self._task.layout.spans.items()
        model = {slot.name: flat[:, span].reshape(len(flat), *slot.shape) for slot, span in spans}
        for name in self._task.classifier.statistics:
            model[name] = np.concatenate(
                [
                    block[wire.PRIVATE + name] if block else [self._task.initial[name]] * len(nodes)
                    for block, nodes in zip(progress, self._blocks, strict=True)
                ]
            )
        state = {
            index: {name: array for name, array in block.items() if name != wire.MODELS}
            for index, block in enumerate(progress)
        }
        return Checkpoint(
            number, {**model, "nodes": self._network.honest}, b"", {**state, "graph": self._graph}
        )

    def _scores(self, checkpoint: Checkpoint) -> dict[str, Any]:
        models = self.models(checkpoint)
        accuracies, _ = self._task.evaluate(models, self._task.statistics_in(checkpoint.model))
        return {
            "accuracy": float(accuracies.mean()),
            "worst_accuracy": float(accuracies.min()),
            "disagreement": _disagreement(models),
        }

    def _verdicts(self, rounds: int) -> dict[str, Any]:
        """Count, for each sender, the models that honest neighbours expected and left out."""
        edges = self._network.edges
        judged = np.isin(edges.receivers, self._network.honest) & (edges.senders != edges.receivers)

        def by_sender(counts: Indices) -> dict[int, int]:
            totals = np.bincount(edges.senders[judged], counts[judged])
            return {int(sender): int(totals[sender]) for sender in np.flatnonzero(totals)}

        refused: dict[int, dict[str, int]] = defaultdict(dict)
        for reason, counts in self._refusals.items():
            for sender, count in by_sender(counts).items():
                refused[sender][reason] = count
        offered = by_sender(np.full_like(edges.senders, rounds))
        return {
            "offered": offered,
            "refused": dict(sorted(refused.items())),
            "failed_hosts": self._failures,
        }


def _disagreement(models: Tensor) -> float:
    """The RMS distance from the mean model: in float64, where nothing overflows, by blocks."""
    columns = column_blocks(models.shape[1], len(models), models.device)
    parts = (models[:, at].double() for at in columns)
    return float(joint_norms((p - p.mean(dim=0)).flatten() for p in parts)) / sqrt(len(models))


def _statistic(progress: ArrayRecord, slot: Slot, nodes: int) -> NDArray[Any]:
    if wire.PRIVATE + slot.name not in progress:
        raise ValueError("is missing")
    stack = Slot(slot.name, (nodes, *slot.shape), slot.dtype)
    return checked_array(progress[wire.PRIVATE + slot.name], stack, finite=not slot.is_mask)


def _record(reply: Message | None, key: str) -> ArrayRecord:
    if reply is None:
        raise ValueError("no reply before the timeout")
    if reply.has_error():
        raise ValueError(f"failed with {quote(reply.error.reason)}")
    return reply.content.array_records.get(key, ArrayRecord())

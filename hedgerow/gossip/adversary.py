"""The attackers of a gossip run. They hold no data, and craft a model for each receiver."""

from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np

from hedgerow.attacks import Attack, EdgeView
from hedgerow.attacks.own_classes import OwnClasses
from hedgerow.defenses import Inbox, Outcome
from hedgerow.errors import HedgerowError
from hedgerow.gossip.mail import NOTHING, Mail, joined
from hedgerow.gossip.network import Group, Network
from hedgerow.gossip.nodes import Nodes
from hedgerow.late import Tensor, torch
from hedgerow.seeds import torch_generator
from hedgerow.tasks.task import Task


def check_attack(attack: Attack, task: Task) -> None:
    """Raise if the attack cannot be made in gossip, on this model."""
    attack.check_in_gossip()
    if isinstance(attack, OwnClasses):
        _output_layer(attack, task, task.vector(task.initial)[None])


def _output_layer(attack: Attack, task: Task, models: Tensor) -> list[Tensor]:
    """Views of the weight and bias that give the logits."""
    last = list(task.layout.spans)[-2:]
    logits = [(task.classes,), *[(1,)] * (task.classes == 2)]
    if [slot.shape[:1] for slot in last] != [last[-1].shape] * 2 or last[-1].shape not in logits:
        raise HedgerowError(f"{attack.name} needs a model that ends in a linear layer with a bias")
    return [task.parameters(models)[slot.name] for slot in last]


class Adversary:
    def __init__(
        self, attack: Attack, network: Network, task: Task, seed: int, nodes: Nodes | None = None
    ) -> None:
        """`nodes` are all the honest nodes, where one host holds them."""
        self._nodes = nodes
        self._attack, self._network, self._task, self._seed = attack, network, task, seed
        victims = np.intersect1d(network.edges.receivers[network.hostile], network.honest)
        self._groups = network.groups(victims.tolist(), task.layout.size, task.device)
        self._edges = torch.from_numpy(
            np.intersect1d(np.flatnonzero(network.hostile), network.into(victims))
        ).to(task.device)

    def forge(self, number: int, honest: Mail) -> Mail:
        """Return what the attackers send, having seen what the honest nodes send."""
        # One draw for all edges, since how receivers are grouped depends on the device.
        shape = len(self._edges), self._task.layout.size
        draw = cache(
            lambda: torch.randn(shape, generator=torch_generator(self._seed, number, "attack")).to(
                honest.models
            )
        )
        rows, forged, count = torch.full_like(honest.rows, NOTHING), [honest.models[:0]], 0
        for group in self._groups if len(honest.models) else []:
            sources = honest.rows[group.edges]
            heard = group.real & ~group.hostile & (sources != NOTHING)
            inbox = Inbox(
                honest.models, range(len(honest.models)), sources.clamp(min=0), heard, group.weights
            )
            view = EdgeView(
                inbox,
                hostile=group.hostile,
                own_class_biases=partial(self._own_class_biases, group),
                noise=partial(self._noise, group, draw),
                relabel=self._relabel,
                rehearsal=partial(self._rehearsal, group, number, inbox),
            )
            # At rest, attackers pass on the mean, as an honest node without data would.
            active = self._attack.is_active(number)
            models = self._attack.per_receiver(view) if active else view.mean
            if len(models) == len(group.nodes):
                own_rows = group.hostile.nonzero()[:, 0]
            else:
                own_rows = torch.arange(len(models), device=rows.device)
            rows[group.edges[group.hostile]] = count + own_rows
            forged.append(models)
            count += len(models)
        return Mail(joined(forged), rows)

    def _rehearsal(self, group: Group, number: int, honest: Inbox) -> Callable[[Tensor], Outcome]:
        if self._nodes is None:
            raise HedgerowError(f"{self._attack.name} needs all honest nodes on its own host")
        rule = self._nodes.rehearsal(group, number)
        # Only what this group hears, or the work would grow with the square of the graph.
        heard, sources = honest.sources.unique(return_inverse=True)
        pool = honest.updates.index_select(0, heard)
        rows = torch.arange(len(pool), len(pool) + len(sources), device=pool.device)
        tables = rows[:, None].where(group.hostile, sources), honest.heard | group.hostile

        def rehearse(models: Tensor) -> Outcome:
            updates = torch.cat([pool, models])
            return rule(Inbox(updates, range(len(updates)), *tables, honest.weights))

        return rehearse

    def _relabel(self, models: Tensor) -> Tensor:
        models = models.clone()
        for logits in _output_layer(self._attack, self._task, models):
            logits.copy_(logits.roll(1, dims=1) if logits.shape[1] > 1 else -logits)
        return models

    def _noise(self, group: Group, draw: Callable[[], Tensor]) -> Tensor:
        return draw()[torch.searchsorted(self._edges, group.edges[group.hostile])]

    @cached_property
    def _held(self) -> Tensor:
        """Honest nodes x classes: whether the node has an example of the class."""
        task, labels = self._task, self._task.train.labels.cpu().numpy()
        held = [np.bincount(labels[shard], minlength=task.classes) > 0 for shard in task.shards]
        return torch.from_numpy(np.array(held)).to(task.device)

    def _own_class_biases(self, group: Group) -> Tensor:
        """For each receiver, the change of weights that adds one to the logits of its classes."""
        held = self._held[np.searchsorted(self._network.honest, group.nodes)].float()
        change = held.new_zeros(len(held), self._task.layout.size)
        _, last_bias = _output_layer(self._attack, self._task, change)
        # A logistic model has one logit: the second class's, less the first's.
        last_bias.copy_(held if last_bias.shape == held.shape else held.diff(dim=1))
        return change

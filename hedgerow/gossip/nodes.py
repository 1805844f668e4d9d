"""A host's honest nodes. Each has its own model and data, and aggregates for itself."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hedgerow.defenses import Context, Defense, Inbox, Outcome
from hedgerow.defenses.base import Local, State
from hedgerow.defenses.peer import PeerDefense
from hedgerow.errors import ConditionError
from hedgerow.gossip.mail import MISSING, NOTHING, Mail
from hedgerow.gossip.network import Group, Network
from hedgerow.gossip.sampler import Sampler
from hedgerow.gossip.scoring import Scorer
from hedgerow.late import Tensor, torch
from hedgerow.memory import empty_rows
from hedgerow.seeds import simulation_secret
from hedgerow.tasks.dro import DroSettings
from hedgerow.tasks.sgd import Sgd, StepSettings
from hedgerow.tasks.task import Task
from hedgerow.tasks.training import train_nodes
from hedgerow.topologies.edges import Indices

DIVERGED = "round skipped: the node's result is not finite"


@dataclass(frozen=True)
class GossipProtocol:
    """What all nodes agree on."""

    network: Network
    task: Task
    train: StepSettings
    dro: DroSettings | None
    defense: Defense
    rounds: int
    seed: int

    def check(self) -> None:
        """Raise if the rule's condition fails at some node."""
        if (
            isinstance(self.defense, PeerDefense)
            and self.defense.needs_a_nonzero_start
            and not self.task.vector(self.task.initial).any()
        ):
            raise ConditionError(
                f"{self.defense.name} cannot start from zero: set model.random-start = true"
            )
        check_rule(self.defense, self.network)


def check_rule(defense: Defense, network: Network) -> None:
    """Raise if some node has too few neighbours for the rule."""
    for node, degree, attackers in network.neighbourhoods():
        try:
            defense.check_node(degree, attackers)
        except ConditionError as error:
            raise ConditionError(f"at node {node}, with {degree} neighbours: {error}") from error


def _widen_the_heap() -> None:
    """Have glibc reuse a round's scratch arrays, whose fresh pages can cost more than the round.

    It keeps freed memory up to twice the largest block that it has seen freed, below 32 MB.
    """
    np.empty(31 * 2**20, np.uint8)


@dataclass
class Progress:
    """All that a block of nodes remembers. Tensors have a row for each node."""

    models: Tensor
    previous: Tensor
    """The models before their latest local step, until they are mixed, and then `models` itself."""
    stepped: int = 0
    """The round of that step."""
    memory: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    """The defence's state for each group."""
    private: dict[str, Tensor] = field(default_factory=dict)
    """Running statistics and the optimizer's moments, which never leave their node."""


class Nodes:
    def __init__(self, protocol: GossipProtocol, nodes: Indices) -> None:
        self._protocol, task, network = protocol, protocol.task, protocol.network
        self.nodes = nodes
        _widen_the_heap()
        self.groups = network.groups(nodes.tolist(), task.layout.size, task.device)
        self._shards = np.searchsorted(network.honest, nodes)
        self._members = [self._members_of(group) for group in self.groups]
        self._sampler = Sampler(task, protocol.seed)
        self._sgd = Sgd(task, protocol.train, protocol.dro)
        self._secret = simulation_secret(protocol.seed)
        row_of = np.full(len(network.edges.places), NOTHING)
        row_of[nodes] = np.arange(len(nodes))
        self._rows = torch.from_numpy(row_of[network.edges.senders]).to(task.device)

        start = task.vector(task.initial).expand(len(nodes), -1)
        self.progress = Progress(start, start, private=self._sgd.private(start))
        self.refusals: dict[str, Tensor] = defaultdict(lambda: torch.zeros_like(self._rows))
        """For each reason, how often each edge was left out."""

    def outgoing(self) -> Mail:
        return Mail(self.progress.models, self._rows)

    def step(self, number: int) -> None:
        """Train locally (Eq. 7)."""
        protocol, train, last = self._protocol, self._protocol.train, self.progress
        batches = [
            self._sampler.draw(self._shards, train.batch_size, (number, step, "batch"))
            for step in range(train.steps)
        ]
        models, private = train_nodes(
            protocol.task,
            self._sgd,
            (last.models, last.private),
            batches,
            train.rate(number, protocol.rounds),
            [(protocol.seed, number, node, "module") for node in self.nodes.tolist()],
        )
        self.progress = replace(
            last, models=models, previous=last.models, stepped=number, private=private
        )

    def mix(self, number: int, incoming: Mail) -> None:
        """Let each node aggregate its own model with those that reached it (Eq. 6)."""
        mail = self.outgoing().over(incoming.screened())
        mixed = empty_rows(len(self.nodes), mail.models)
        for index, members in enumerate(self._members):
            aggregate, left_out = self._mix_group(index, number, mail)
            mixed.index_copy_(0, members, aggregate)
            self._count(self.groups[index], left_out)
        self.progress.models = self.progress.previous = mixed

    def _count(self, group: Group, left_out: dict[str, Tensor]) -> None:
        """Count each place under the first reason that holds for it."""
        uncounted, edges = group.real, group.edges.flatten()
        for reason, places in left_out.items():
            counted = uncounted & places
            self.refusals[reason].index_add_(0, edges, counted.flatten().long())
            uncounted = uncounted ^ counted

    def _members_of(self, group: Group) -> Tensor:
        """The rows of a group's nodes."""
        return torch.from_numpy(np.searchsorted(self.nodes, group.nodes)).to(group.edges.device)

    def _mix_group(self, index: int, number: int, mail: Mail) -> tuple[Tensor, dict[str, Tensor]]:
        """Return a group's new models, and for each reason the places that were left out."""
        protocol, group, members = self._protocol, self.groups[index], self._members[index]
        sources = mail.rows[group.edges]
        heard = group.real & (sources != NOTHING)
        inbox = Inbox(
            mail.models, range(len(mail.models)), sources.clamp(min=0), heard, group.weights
        )
        context = self._context(group, members, number, self.progress.memory.get(index, {}))
        outcome = protocol.defense(inbox, context)
        self.progress.memory[index] = dict(outcome.state)

        reasons, aggregate = {}, outcome.aggregate
        if not torch.equal(heard, group.real):
            reasons = {
                reason: edges[group.edges] & ~heard for reason, edges in mail.dropped.items()
            }
            reasons[MISSING] = ~heard
            skipped = self._broken_conditions(group, heard)
        else:
            skipped = {}
        if not aggregate.sum().isfinite():
            skipped[DIVERGED] = ~aggregate.isfinite().all(dim=1, keepdim=True)
        for receivers in skipped.values():
            aggregate = aggregate.where(~receivers, self.progress.models[members])
        return aggregate, {**reasons, **skipped, **outcome.refused}

    def rehearsal(self, group: Group, number: int) -> Callable[[Inbox], Outcome]:
        """Let simulated attackers try inboxes on these receivers' rule, and keep no trace.

        The rule has another secret and scores on another sample, so it foretells no random draw.
        """
        parts = defaultdict(list)
        for index, memory in sorted(self.progress.memory.items()):
            held = self.groups[index]
            if held.width == group.width and (rows := np.isin(held.nodes, group.nodes)).any():
                for name, tensor in memory.items():
                    parts[name].append(tensor[np.flatnonzero(rows)])
        state = {name: torch.cat(pieces) for name, pieces in parts.items()}
        context = self._context(group, self._members_of(group), number, state, "rehearsal")
        return partial(self._protocol.defense, context=replace(context, secret=b""))

    def _context(
        self, group: Group, members: Tensor, number: int, state: State, sample: str = "verification"
    ) -> Context:
        protocol, private = self._protocol, self.progress.private
        shards = np.searchsorted(protocol.network.honest, group.nodes)
        statistics = {name: private[name][members] for name in protocol.task.classifier.statistics}
        score = Scorer(protocol.task, self._sampler, shards, (number, sample), statistics)
        return Context(
            number,
            self.progress.previous.index_select(0, members),
            protocol.task.layout,
            self._secret,
            state=state,
            local=Local(protocol.rounds, score),
            revealed=group.hostile if protocol.defense.is_told_attackers else None,
        )

    def _broken_conditions(self, group: Group, heard: Tensor) -> dict[str, Tensor]:
        """Find the receivers that have lost so many neighbours that the rule is undefined."""
        broken: dict[str, Tensor] = defaultdict(lambda: torch.zeros_like(heard[:, :1]))
        counts = torch.stack([heard.sum(dim=1), (group.hostile & heard).sum(dim=1)], dim=1)
        for row, (places, nearby) in enumerate(counts.tolist()):
            try:
                self._protocol.defense.check_node(places - 1, nearby)
            except ConditionError as error:
                broken[f"round skipped: {error}"][row] = True
        return dict(broken)

"""What all our strategies share: the screen, the defence, and the report of their verdicts."""

import logging
import secrets
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import torch
from flwr.app import ArrayRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from torch import Tensor

from hedgerow.defenses import DEFENSES, Context, Defense, Inbox
from hedgerow.defenses.at_server import AtServer
from hedgerow.defenses.base import State
from hedgerow.defenses.chain import Chain
from hedgerow.defenses.steps import STEPS, Step
from hedgerow.errors import ConditionError, HedgerowError, NobodyAdmittedError, is_stalled, named
from hedgerow.layout import Arrays, Layout
from hedgerow.records import from_record, to_record
from hedgerow.settings import absolute
from hedgerow.storage.files import make_folder
from hedgerow.storage.state import load_state, save_state
from hedgerow.strategies.attributed import attributed
from hedgerow.strategies.exchange import Harvest, handed_over, harvest
from hedgerow.strategies.privacy import UNSOUND, called_by_privacy_wrapper
from hedgerow.strategies.resumable import Resumable
from hedgerow.strategies.round import EvaluateTrusted, Round, TrainTrusted
from hedgerow.strategies.screening import Reply, screen
from hedgerow.strategies.verdicts import Verdicts, describe

# Under "flwr", so that verdicts appear in Flower's own log.
LOGGER = logging.getLogger("flwr.hedgerow")
NOT_FINITE = "round skipped: the aggregate is not finite"


class GuardOptions(TypedDict, total=False):
    """The keyword arguments that every Hedgerow strategy takes."""

    steps: Sequence[Step | str]
    """What to apply before the rule, such as `["arc", "nnm"]`."""
    unscored: Collection[str]
    """Arrays to treat as running statistics, besides those recognised as such."""
    probe_timeout: float
    """Seconds to wait for each half of a probe. By default the `timeout` of `start`, or an hour."""
    secret: bytes
    """The key of all sampling and probing. Leave it random, except to repeat a simulation."""
    device: torch.device | str
    train_trusted: TrainTrusted
    """Trains a model on the server's own data, for `fltrust`."""
    evaluate_trusted: EvaluateTrusted
    """Gives a model's loss and accuracy on the server's own data, for rules that score models."""
    noise_without_privacy: bool
    """Allows a differential-privacy wrapper around it, whose stated privacy is then not given."""


class Guarded(Strategy):
    """Subclasses say whom to ask, and what to make of the replies that are admitted."""

    weighted_by_key: str
    _lengths_only = False
    """Whether the defence needs no more of an update than its length."""

    def _guard(self, defense: Defense | str, options: GuardOptions) -> None:
        if unknown := options.keys() - GuardOptions.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} got an unexpected argument {min(unknown)!r}")
        rule = named("defence", defense, DEFENSES)() if isinstance(defense, str) else defense
        self._kind = rule.name
        """What a saved state must come from."""
        rule = rule if "central" in rule.modes else AtServer(rule=rule)
        steps = [
            named("step", s, STEPS)() if isinstance(s, str) else s for s in options.get("steps", ())
        ]
        self.defense = Chain(steps=tuple(steps), rule=rule) if steps else rule
        self.secret = options.get("secret") or secrets.token_bytes(32)
        self.state: State = {}
        self.verdicts = Verdicts()
        """Those of the latest round."""
        self.history: dict[int, Verdicts] = {}
        """Those of every round, without their notes."""
        self.revealed: Collection[int] | None = None
        """The attackers, which a simulation sets for an oracle."""
        self._options = options
        self._timeout = 3600.0
        self._round: Round | None = None
        self._evaluating: list[Message] = []
        self._vets_clients = rule.knows_clients
        self._trusted: set[int] = set()
        self._is_restored = False
        self._owns_replies = False
        """Whether only Flower's loop holds the list of replies, which it never reads."""

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        *args: Any,
        checkpoint: str | Path | None = None,
        **kwargs: Any,
    ) -> Result:
        """Run Flower's own loop, but raise `NobodyAdmittedError` if it ends stalled.

        Every round is saved in the file `checkpoint`. If it exists, the run carries on from it.
        """
        self._timeout = timeout or self._timeout
        if checkpoint is not None or self._is_restored:
            loop = Resumable(self, checkpoint).start
        else:
            self.begin_run()
            loop = super().start
        self._owns_replies = self._aggregates_as_shipped
        try:
            result = loop(attributed(grid), initial_arrays, num_rounds, timeout, *args, **kwargs)
        finally:
            self._owns_replies = False
        if is_stalled([bool(verdicts.admitted) for verdicts in self.history.values()]):
            error = NobodyAdmittedError(f"training stalled: {describe(self.verdicts.refused)}")
            error.result = result
            raise error
        return result

    @property
    def _aggregates_as_shipped(self) -> bool:
        """A user's own `aggregate_train` may read the replies after ours has."""
        method = self.aggregate_train
        if hasattr(method, "__wrapped__"):  # a decorator's wrapper bears our module's name
            return False
        return getattr(method, "__module__", "").startswith(f"{__package__}.")

    @property
    def rounds_done(self) -> int:
        return max(self.history, default=0)

    def begin_run(self) -> int:
        """Start from nothing, unless a state has just been restored. Return the rounds done."""
        if not self._is_restored:
            self.state, self.history, self._trusted = {}, {}, set()
        elif self.history:
            LOGGER.warning("Carrying on after round %d", self.rounds_done)
        self._is_restored = False
        return self.rounds_done

    def state_dict(self) -> dict[str, Any]:
        """All that the strategy has learned, with its secret. A subclass may add its own."""
        return {
            "kind": self._kind,
            "secret": self.secret,
            "state": self.state,
            "history": {number: dict(vars(verdicts)) for number, verdicts in self.history.items()},
            "trusted": sorted(self._trusted),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next run carries on after `rounds_done`."""
        if state["kind"] != self._kind:
            raise HedgerowError(f"the state is of {state['kind']}, not {self._kind}")
        self.secret, self.state = state["secret"], state["state"]
        self.history = {number: Verdicts(**saved) for number, saved in state["history"].items()}
        self.verdicts = self.history.get(self.rounds_done, Verdicts())
        self._trusted, self._is_restored = set(state["trusted"]), True

    def save(self, path: str | Path, arrays: ArrayRecord) -> None:
        """Write the state and the global model to a file that only its owner can read."""
        file = absolute(path)
        make_folder(file.parent)
        try:
            save_state(file, {"strategy": self.state_dict(), "model": from_record(arrays)})
        except TypeError as error:
            raise HedgerowError(
                f"{error}: give the strategy that holds it state_dict and load_state_dict"
            ) from error

    def restore(self, path: str | Path) -> ArrayRecord:
        """Take up the state that `save` wrote, and return its model."""
        saved = load_state(absolute(path), self._options.get("device", "cpu"))
        if "strategy" not in saved:
            raise HedgerowError(f"{path} is not a strategy's checkpoint")
        self.load_state_dict(saved["strategy"])
        return to_record(saved["model"])

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._round is None:
            raise HedgerowError("call configure_train first: replies are checked against it")
        if not self._round.asked:
            return None, None
        if self._owns_replies:
            replies = handed_over(replies)
        asked, layout = self._round.asked, self._round.layout
        crop = harvest(asked, replies, layout, self.weighted_by_key, self._lengths_only)
        model, metrics, self.verdicts = self._conclude(server_round, self._round, crop)
        self.history[server_round] = replace(self.verdicts, notes={})
        refused = self.verdicts.refused
        if self.verdicts.stand_in:
            LOGGER.warning("Probes carry no information here, so %s judges", self.verdicts.stand_in)
        if not self.verdicts.admitted:
            LOGGER.error("NOBODY WAS ADMITTED, so the model stays as it was: %s", describe(refused))
        elif refused:
            LOGGER.warning("Refused %s", describe(refused))
        if self._vets_clients:
            self._trusted = self._trusted.difference(refused).union(self.verdicts.admitted)
        metrics.update(self.verdicts.metrics())
        return (to_record(model) if model else None), metrics

    @abstractmethod
    def _conclude(
        self, number: int, now: Round, crop: Harvest
    ) -> tuple[Arrays | None, MetricRecord, Verdicts]:
        """Return the next model, if there is one, with the clients' metrics and the verdicts."""

    def _open(self, arrays: ArrayRecord, asked: list[Message], grid: Grid) -> list[Message]:
        """Remember what a round sends, which its replies are checked against."""
        vetted = self._round or self._options.get("noise_without_privacy")
        if not vetted and called_by_privacy_wrapper():
            raise HedgerowError(f"{UNSOUND} For the noise alone, pass noise_without_privacy=True.")
        model, unscored = from_record(arrays), self._options.get("unscored", ())
        for name in unscored:
            named("array", name, model)
        layout = Layout.of(model, unscored)
        if not layout.size:
            raise HedgerowError("the global model has no floating-point weights to defend")
        contents = {id(message.content): message.content for message in asked}.values()
        if any(sum(isinstance(r, ArrayRecord) for r in sent.values()) != 1 for sent in contents):
            raise HedgerowError("a guarded strategy must send exactly one ArrayRecord, its model")
        timeout = self._options.get("probe_timeout") or self._timeout
        self._round = Round(grid, model, layout, asked, self.weighted_by_key, timeout)
        return self._round.asked

    def _defend(self, number: int, now: Round, crop: Harvest) -> tuple[Tensor | None, Verdicts]:
        """Return the weights that the defence arrives at, unless it admits nobody."""
        nodes = list(crop.replies)
        if not nodes:
            return None, Verdicts([], crop.dropped)
        hostile = [node in (self.revealed or ()) for node in nodes]
        try:
            self.defense.check(len(nodes), sum(hostile))
        except ConditionError as error:
            return None, refusing_all(crop, f"round skipped: {error}")
        device = self._options.get("device", "cpu")
        examples = [reply.examples for reply in crop.replies.values()]
        inbox = Inbox.at_server(crop.updates.to(device), nodes, examples, self.defense.overwrites)
        context = self._context(
            number, now, torch.from_numpy(now.layout.flatten(now.model)).to(device)
        )
        if self.revealed is not None and self.defense.is_told_attackers:
            context = replace(context, revealed=inbox.heard.new_tensor([hostile]))
        outcome = self.defense(inbox, context)
        self.state = outcome.state

        refused = dict(crop.dropped)
        for reason, places in outcome.refused.items():
            for place in places[0].nonzero().flatten().tolist():
                refused.setdefault(nodes[place], reason)
        admitted = [node for node in nodes if node not in refused]
        verdicts = Verdicts(
            admitted, dict(sorted(refused.items())), outcome.notes, outcome.stand_in
        )
        return (context.reference + outcome.aggregate[0] if admitted else None), verdicts

    def _context(self, number: int, now: Round, reference: Tensor) -> Context:
        train, evaluate = self._options.get("train_trusted"), self._options.get("evaluate_trusted")
        return Context(
            number,
            reference,
            now.layout,
            self.secret,
            now.ask,
            self.state,
            connected=now.grid.get_node_ids,
            trusted=partial(now.trusted_update, train, reference) if train else None,
            evaluate=(lambda vector: evaluate(now.record(vector))) if evaluate else None,
        )

    def _evaluations(self, replies: Iterable[Message]) -> dict[int, Reply]:
        valid, dropped = screen(self._evaluating, replies, None, self.weighted_by_key)
        if dropped:
            LOGGER.warning("Dropped from evaluation: %s", describe(dropped))
        # Attackers that outnumber the honest clients would own even a median.
        vetted = self._vets_clients and self.history
        return {node: reply for node, reply in valid.items() if node in self._trusted or not vetted}


def refusing_all(crop: Harvest, reason: str) -> Verdicts:
    return Verdicts([], dict(sorted((crop.dropped | dict.fromkeys(crop.replies, reason)).items())))

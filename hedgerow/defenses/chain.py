"""Steps and a rule, as one defence."""

from dataclasses import replace
from typing import Self

from pydantic import model_validator

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.steps import Step
from hedgerow.errors import HedgerowError


class Chain(Defense):
    """Applies `steps`, and then `rule`. A pooled update's verdict goes to all its clients."""

    name = "chain"
    steps: tuple[Step, ...]
    rule: Defense

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if "central" not in self.rule.modes:
            raise HedgerowError(f"steps run at a server, and {self.rule.name} is a gossip rule")
        # A rule that vouches for a client must get that client's own update.
        vouches = self.rule.probes or self.rule.is_told_attackers
        for step in self.steps:
            if (step.blends_clients and vouches) or (
                step.pools_clients and (vouches or self.rule.knows_clients)
            ):
                raise HedgerowError(
                    f"{self.rule.name} follows each client, which {step.name} prevents"
                )
        return self

    @property
    def is_told_attackers(self) -> bool:
        return self.rule.is_told_attackers

    @property
    def overwrites(self) -> bool:
        return True

    @property
    def trusted_examples(self) -> int | None:
        return self.rule.trusted_examples

    def withstands(self, clients: int) -> int | None:
        return self.rule.withstands(clients)

    def without_probes(self) -> Defense:
        return self.model_copy(update={"rule": self.rule.without_probes()})

    def check(self, clients: int, attackers: int = 0) -> None:
        rule = self._rule_for(clients)
        for step in self.steps:
            clients = step.outputs(clients)
        rule.check(clients, attackers)

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        rule, places = self._rule_for(len(inbox.updates)), inbox.sources[0]
        for step in self.steps:
            inbox, moved = step(inbox, context)
            places = moved[places]
        outcome = rule(replace(inbox, disposable=inbox.disposable and rule.overwrites), context)
        return replace(
            outcome, refused={why: mask[:, places] for why, mask in outcome.refused.items()}
        )

    def _rule_for(self, clients: int) -> Defense:
        """Pooling leaves fewer updates, but as many of them may be bad."""
        assumed = self.withstands(clients)
        return (
            self.rule
            if assumed is None
            else self.rule.model_copy(update={"assumed_count": assumed})
        )

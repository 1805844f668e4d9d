"""Lets a server use a rule that was made for a gossiping node."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from pydantic import PositiveInt

from hedgerow.defenses.base import Context, Defense, Local, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.median import coordinate_median
from hedgerow.errors import HedgerowError
from hedgerow.memory import empty_rows


class AtServer(Defense):
    """The server plays a node whose local step is the median update, and whose data is trusted."""

    name = "at-server"
    rule: Defense
    rounds: PositiveInt = 100
    """The length of the run, for rules that tighten over it."""

    def check(self, clients: int, attackers: int = 0) -> None:
        self.rule.check_node(clients, attackers)

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        def score(
            layers: Sequence[torch.Tensor], measure: str, samples: int, fraction: float
        ) -> torch.Tensor:
            if context.evaluate is None:
                raise HedgerowError(
                    f"{self.rule.name} scores models on data: give evaluate_trusted"
                )
            rows = map(torch.cat, zip(*(layer[0] for layer in layers), strict=True))
            scores = layers[0].new_tensor([list(map(context.evaluate, rows))])
            losses, accuracies = scores[..., 0], scores[..., 1]
            return (
                accuracies.nan_to_num(0.0)
                if measure == "accuracy"
                else -losses.nan_to_num(1e30, 1e30)
            )

        models = empty_rows(1 + len(inbox.updates), inbox.updates)
        torch.add(coordinate_median(inbox), context.reference, out=models[:1])
        torch.add(inbox.updates, context.reference, out=models[1:])
        models.nan_to_num_()
        # A node's memory is by place, so it holds only while the same clients answer.
        clients = list(inbox.clients)
        memory = context.state["memory"] if context.state.get("clients") == clients else {}
        node = replace(
            context,
            reference=context.reference[None],
            state=memory,
            local=Local(self.rounds, score),
        )
        outcome = self.rule(Inbox.at_server(models, weights=[1 / len(models)] * len(models)), node)
        return Outcome(
            outcome.aggregate - context.reference,
            {reason: places[:, 1:] for reason, places in outcome.refused.items()},
            {"clients": clients, "memory": outcome.state},
        )

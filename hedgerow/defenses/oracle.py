from collections.abc import Collection

from pydantic import PrivateAttr

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.errors import HedgerowError


class Oracle(Defense):
    """FedAvg over the honest clients. A yardstick: it alone is told who attacks."""

    name = "oracle"
    _attackers: frozenset[int] | None = PrivateAttr(None)

    def knowing(self, attackers: Collection[int]) -> "Oracle":
        informed = self.model_copy()
        informed._attackers = frozenset(attackers)
        return informed

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        if self._attackers is None:
            raise HedgerowError("the oracle must be told who attacks: use Oracle().knowing(ids)")
        attacks = inbox.heard.new_tensor([client in self._attackers for client in inbox.clients])
        refused = attacks[inbox.sources]
        return Outcome(inbox.average(inbox.weights * ~refused), {"a known attacker": refused})

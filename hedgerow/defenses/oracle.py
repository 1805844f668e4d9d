from hedgerow.defenses.base import Context, Defense, Outcome, revealed
from hedgerow.defenses.inbox import Inbox


class Oracle(Defense):
    """The weighted mean of the honest clients. A yardstick, which is told who attacks."""

    name = "oracle"
    knows_clients = True
    modes = ("central", "gossip")

    @property
    def is_told_attackers(self) -> bool:
        return True

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        hostile = revealed(context)
        return Outcome(inbox.average(inbox.weights * ~hostile), {"a known attacker": hostile})

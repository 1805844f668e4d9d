from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.inbox import Inbox


class FedAvg(Defense):
    """No defence: the mean, weighted by claimed example counts. In gossip, plain DSGD."""

    name = "fedavg"
    modes = ("central", "gossip")

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        return Outcome(inbox.average(inbox.weights))

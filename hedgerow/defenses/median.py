from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor


class Median(Defense):
    """The median of each coordinate (Yin et al., 2018)."""

    name = "median"
    modes = ("central", "gossip")

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        return Outcome(coordinate_median(inbox))


def coordinate_median(inbox: Inbox) -> Tensor:
    """With an even count, the mean of the middle pair."""
    return inbox.middle_mean(trim=(inbox.counts - 1) // 2)

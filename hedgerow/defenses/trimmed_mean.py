from hedgerow.defenses.base import AssumesAttackers, Context, Outcome
from hedgerow.defenses.inbox import Inbox


class TrimmedMean(AssumesAttackers):
    """The mean of each coordinate without its f lowest and f highest values (Yin et al., 2018)."""

    name = "trimmed-mean"

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        return Outcome(inbox.middle_mean(trim=self.assumed(inbox.counts)))

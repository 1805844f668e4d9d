from dataclasses import replace

from hedgerow.defenses.base import AssumesAttackers, Context, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.peer import neighbours


class TrimmedMean(AssumesAttackers):
    """The mean of each coordinate without its f lowest and f highest values (Yin et al., 2018)."""

    name = "trimmed-mean"
    modes = ("central", "gossip")

    def check_node(self, neighbours: int, attackers: int) -> None:
        """A node trims only its neighbours, and one of them must be left."""
        assumed = self.withstands(neighbours + 1)
        self.model_copy(update={"assumed_count": attackers if assumed is None else assumed}).check(
            neighbours
        )

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        trim = self.assumed_at(inbox, context)
        if context.local is None:
            return Outcome(inbox.middle_mean(trim))
        # A node trusts its own model, so it trims only its neighbours'.
        others = replace(inbox, heard=neighbours(inbox)).middle_mean(trim)
        own_share = 1 / (inbox.counts - 2 * trim)[:, None]
        return Outcome(others.lerp(inbox.updates[inbox.sources[:, 0]], own_share.to(others)))

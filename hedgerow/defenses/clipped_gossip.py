from pydantic import PositiveFloat

from hedgerow.defenses.base import Context, Local, Outcome
from hedgerow.defenses.geometry import shrinkage
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.peer import PeerDefense, distances_from_own, pull_towards


class ClippedGossip(PeerDefense):
    """Gossip with each neighbour's pull clipped to `radius` (He, Karimireddy and Jaggi, 2022)."""

    name = "clipped-gossip"
    radius: PositiveFloat = 0.3

    def mix(self, inbox: Inbox, context: Context, local: Local) -> Outcome:
        shrink = shrinkage(distances_from_own(inbox), self.radius)
        return Outcome(pull_towards(inbox, inbox.weights * shrink))

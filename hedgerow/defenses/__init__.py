"""The mathematics of each defence. Nothing here knows of Flower."""

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.fedavg import FedAvg
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.krum import Krum, MultiKrum
from hedgerow.defenses.median import Median
from hedgerow.defenses.oracle import Oracle
from hedgerow.defenses.specshield.paper import SpecShieldPaper
from hedgerow.defenses.specshield.shield import SpecShield
from hedgerow.defenses.trimmed_mean import TrimmedMean

__all__ = ["DEFENSES", "Context", "Defense", "Inbox", "Outcome"]

_CATALOGUE: list[type[Defense]] = [
    SpecShield,
    SpecShieldPaper,
    FedAvg,
    Oracle,
    Median,
    TrimmedMean,
    Krum,
    MultiKrum,
]
DEFENSES = {defense.name: defense for defense in _CATALOGUE}

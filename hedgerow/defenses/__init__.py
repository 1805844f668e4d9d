"""The mathematics of each defence. Nothing here knows of Flower."""

from hedgerow.defenses.balance import Balance
from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.bulyan import Bulyan
from hedgerow.defenses.caf import Caf
from hedgerow.defenses.centered_clipping import CenteredClipping
from hedgerow.defenses.clipped_gossip import ClippedGossip
from hedgerow.defenses.dnc import Dnc
from hedgerow.defenses.fedavg import FedAvg
from hedgerow.defenses.feddmc import FedDmc
from hedgerow.defenses.flame import Flame
from hedgerow.defenses.fltrust import FlTrust
from hedgerow.defenses.foolsgold import FoolsGold
from hedgerow.defenses.freqfed import FreqFed
from hedgerow.defenses.geometric_median import GeometricMedian
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.ios import Ios
from hedgerow.defenses.krum import Krum, MultiKrum
from hedgerow.defenses.lpe_tsr import LpeTsr
from hedgerow.defenses.lpe_tsr_paper import LpeTsrPaper
from hedgerow.defenses.median import Median
from hedgerow.defenses.oracle import Oracle
from hedgerow.defenses.recess import Recess
from hedgerow.defenses.signguard import SignGuard
from hedgerow.defenses.specshield.paper import SpecShieldPaper
from hedgerow.defenses.specshield.shield import SpecShield
from hedgerow.defenses.trimmed_mean import TrimmedMean
from hedgerow.defenses.ubar import Ubar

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
    Bulyan,
    FlTrust,
    Dnc,
    FreqFed,
    FedDmc,
    Recess,
    Flame,
    GeometricMedian,
    CenteredClipping,
    Caf,
    FoolsGold,
    SignGuard,
    LpeTsr,
    LpeTsrPaper,
    ClippedGossip,
    Balance,
    Ubar,
    Ios,
]
DEFENSES = {defense.name: defense for defense in _CATALOGUE}

"""Each attack is a pure function of what its attackers may know. Nothing here knows of Flower."""

from hedgerow.attacks.agr_tailored import AgrTailored
from hedgerow.attacks.badnets import BadNets
from hedgerow.attacks.base import Attack, EdgeView, View
from hedgerow.attacks.creep import Creep
from hedgerow.attacks.dissensus import Dissensus
from hedgerow.attacks.fake_response import FakeResponse
from hedgerow.attacks.fang import Fang
from hedgerow.attacks.fl_mmr import FlMmr
from hedgerow.attacks.ftrojan import FTrojan
from hedgerow.attacks.gaussian import Gaussian
from hedgerow.attacks.ipm import Ipm
from hedgerow.attacks.isolation import Isolation
from hedgerow.attacks.label_flip import LabelFlip
from hedgerow.attacks.label_merge import LabelMerge
from hedgerow.attacks.lie import Lie
from hedgerow.attacks.mimic import Mimic
from hedgerow.attacks.min_max import MinMax
from hedgerow.attacks.min_sum import MinSum
from hedgerow.attacks.none import NoAttack
from hedgerow.attacks.own_classes import OwnClasses
from hedgerow.attacks.poisonedfl import PoisonedFl
from hedgerow.attacks.profile_match import ProfileMatch
from hedgerow.attacks.same_value import SameValue
from hedgerow.attacks.scale import Scale
from hedgerow.attacks.searched import Searched
from hedgerow.attacks.sign_flip import SignFlip
from hedgerow.attacks.train_then_poison import TrainThenPoison

__all__ = ["ATTACKS", "Attack", "EdgeView", "View"]

_CATALOGUE: list[type[Attack]] = [
    NoAttack,
    Lie,
    Fang,
    AgrTailored,
    MinMax,
    MinSum,
    Ipm,
    SignFlip,
    Gaussian,
    SameValue,
    LabelFlip,
    LabelMerge,
    TrainThenPoison,
    FakeResponse,
    ProfileMatch,
    Searched,
    FlMmr,
    PoisonedFl,
    Mimic,
    BadNets,
    FTrojan,
    Scale,
    OwnClasses,
    Isolation,
    Dissensus,
    Creep,
]
ATTACKS = {attack.name: attack for attack in _CATALOGUE}

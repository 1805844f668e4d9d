"""Flower strategies that screen every reply and aggregate through a defence."""

from hedgerow.strategies.attributed import AttributedGrid
from hedgerow.strategies.defended import Defended
from hedgerow.strategies.drop_ins import Bulyan, FedMedian, FedTrimmedAvg, Krum, MultiKrum
from hedgerow.strategies.legacy import as_legacy
from hedgerow.strategies.screened import Screened
from hedgerow.strategies.specshield import SpecShield
from hedgerow.strategies.verdicts import Verdicts

__all__ = [
    "AttributedGrid",
    "Bulyan",
    "Defended",
    "FedMedian",
    "FedTrimmedAvg",
    "Krum",
    "MultiKrum",
    "Screened",
    "SpecShield",
    "Verdicts",
    "as_legacy",
]

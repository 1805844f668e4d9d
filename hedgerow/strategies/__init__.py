"""Flower strategies that screen every reply and aggregate through a defence."""

from hedgerow.strategies.defended import Defended, Verdicts
from hedgerow.strategies.specshield import SpecShield

__all__ = ["Defended", "SpecShield", "Verdicts"]

"""Which samples to learn from: the methods and their loop, on plain arrays."""

from symplant.selection.holdout import HOLDOUTS, held_aside
from symplant.selection.loop import Round, Samples, Schedule, Selector, Trial
from symplant.selection.methods import SELECTIONS

__all__ = ["HOLDOUTS", "SELECTIONS", "Round", "Samples", "Schedule", "Selector", "Trial", "held_aside"]

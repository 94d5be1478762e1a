"""The three ways of holding samples aside."""

import numpy as np

from symplant.base.arrays import Bools, Ints
from symplant.base.errors import SymplantError, suggest

HOLDOUTS = ("end", "periodic", "random")


def held_aside(sequence: Ints, way: str, ratio: float, seed: int = 0) -> Bools:
    """Mark `ratio` of the samples. `sequence` numbers the sequence that each sample is in, in order."""
    if way not in HOLDOUTS:
        raise SymplantError(f"holdout: there is no way {way!r}; {suggest(str(way), HOLDOUTS)}")
    if not 0 < ratio < 1:
        raise SymplantError(f"the holdout ratio must lie between 0 and 1, not {ratio!r}")
    index = np.arange(len(sequence))
    if way == "random":
        return np.random.default_rng(seed).permutation(index) < round(ratio * len(index))
    first, stop = np.searchsorted(sequence, sequence), np.searchsorted(sequence, sequence, side="right")
    at_end = stop - index <= np.rint(ratio * (stop - first))
    # Sequences of a sample or two have no end to speak of.
    if way == "end" and at_end.any() and not at_end.all():
        return at_end
    return np.floor((index + 1) * ratio + 1e-9) > np.floor(index * ratio + 1e-9)

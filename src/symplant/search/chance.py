"""Random numbers whose whole state is one integer of the ledger (Steele, Lea and Flood's SplitMix)."""

import math

import numpy as np

from symplant.base.arrays import Record
from symplant.base.compiling import inner

_INCREMENT, _FIRST_MIX, _SECOND_MIX = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@inner
def uniform(ledger: Record) -> float:
    ledger.random += _INCREMENT
    bits = ledger.random
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inner
def below(ledger: Record, count: int) -> int:
    return int(uniform(ledger) * count)


@inner
def magnitude(ledger: Record, low: float, high: float) -> float:
    """A number between two positive bounds, each factor as likely as any other."""
    return low * math.exp(uniform(ledger) * math.log(high / low))

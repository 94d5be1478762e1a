"""The first estimate of equations that the user wrote."""

from symplant.estimation.data import Data
from symplant.estimation.guessing import guessed
from symplant.estimation.optimiser import Estimate
from symplant.estimation.settling import observed
from symplant.identification.cleaning.excerpts import excerpt
from symplant.statespace.system import System

_GUESSED_ROWS = 3_000


def first_estimate(system: System, data: Data, seed: int, jobs: int | None) -> Estimate | None:
    """On as many rows as it takes to tell the local minima apart."""
    return guessed(system, observed(system, excerpt(data, seed, _GUESSED_ROWS)), seed, jobs)

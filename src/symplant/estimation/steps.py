"""Two ways to keep a Gauss-Newton step within the reach of its quadratic model."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.gauss_newton import Bounds, Constraints

_FIRST_DAMPING, _LEAST_DAMPING = 1e-4, 1e-9  # against the Hessian's diagonal
_HOW_FAR_OFF = math.log(10)  # a usual guess, in its logarithm
_LONGEST_REACH = math.log(4)


class Step(NamedTuple):
    values: Floats  # that it leads to
    tangent: Floats  # the change of the values to first order


class Steps(Protocol):
    damping: float  # of the starts, against their Hessian's diagonal

    def hold(self, values: Floats) -> bool: ...

    def propose(self, values: Floats, hessian: Floats, gradient: Floats) -> Step | None:
        """None if no values meet the constraints."""

    def shorten(self) -> None: ...

    def lengthen(self) -> None: ...

    def reset(self) -> None: ...


class Damped:
    """Straight steps, damped as by Levenberg and Marquardt."""

    def __init__(self, constraints: Constraints):
        self._constraints, self.damping = constraints, 0.0

    def hold(self, values: Floats) -> bool:
        return self._constraints.hold(values)

    def propose(self, values: Floats, hessian: Floats, gradient: Floats) -> Step | None:
        diagonal = np.abs(hessian.diagonal())
        damped = hessian + np.diag((self.damping + _LEAST_DAMPING) * diagonal + (diagonal == 0))
        reached = self._constraints.step(values, damped, gradient)
        return None if reached is None else Step(reached, reached - values)

    def shorten(self) -> None:
        self.damping = max(10 * self.damping, _FIRST_DAMPING)

    def lengthen(self) -> None:
        self.damping /= 10

    def reset(self) -> None:
        self.damping = 0.0


class ByFactors:
    """Steps in the logarithms of the constants, within a trust region. Each constant keeps its sign.

    Physical constants mostly enter as products, so their valleys are straight in the logarithms (Transtrum, Machta and
    Sethna, 2011). Along a direction that the log leaves open, the values stay near their guesses.
    """

    def __init__(self, bounds: Bounds):
        self._bounds, self.damping = bounds, 0.0
        self._reach = self._length = _LONGEST_REACH

    def hold(self, values: Floats) -> bool:
        return self._bounds.hold(values)

    def propose(self, values: Floats, hessian: Floats, gradient: Floats) -> Step:
        is_signed = values != 0
        units = np.where(is_signed, values, 1.0)
        low, high = (np.where(is_signed, units * np.log(np.maximum(end / units, 0.0)), end) for end in self._bounds)
        bounds, origin = Bounds(low, high), np.zeros(len(values))
        metric = np.diag(is_signed / units**2)
        pull = _pull_for(self._reach, hessian * np.outer(units, units), gradient * units, is_signed & (low < high))
        for _ in range(30):
            tangent = bounds.step(origin, hessian + pull * metric, gradient)
            self._length = float(np.max(np.abs(tangent / units) * is_signed, initial=0.0))
            if self._length <= 1.5 * self._reach:
                break
            pull *= 4
        reached = np.where(is_signed, values * np.exp(is_signed * tangent / units), tangent)
        return Step(reached.clip(*self._bounds), tangent)

    def shorten(self) -> None:
        self._reach, self.damping = min(self._length, self._reach) / 3, max(10 * self.damping, _FIRST_DAMPING)

    def lengthen(self) -> None:
        self._reach, self.damping = min(2 * self._reach, _LONGEST_REACH), self.damping / 10

    def reset(self) -> None:
        self._reach, self.damping = _LONGEST_REACH, 0.0


def _pull_for(reach: float, hessian: Floats, gradient: Floats, is_moved: np.ndarray) -> float:
    """The least weight on a step's squared length with which no entry of it is beyond the reach, but for bounds."""
    pulls = 3.0 ** np.arange(60) / _HOW_FAR_OFF**2
    if not is_moved.any() or not np.isfinite(hessian).all():
        return float(pulls[0])
    strengths, directions = np.linalg.eigh(hessian[is_moved][:, is_moved])
    steps = (gradient[is_moved] @ directions / (np.abs(strengths) + pulls[:, None])) @ directions.T
    return float(pulls[np.argmax(np.abs(steps).max(axis=1) <= reach)])

"""Ways to keep a Gauss-Newton step within the reach of its quadratic model."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.gauss_newton import Bounds, Constraints

_FIRST_DAMPING, _LEAST_DAMPING = 1e-4, 1e-9  # against the Hessian's diagonal
_SHORTER, _MOST_RISES = 2.5, 12  # a step after a poor one; of the damping, for that
_SHARE_OF_RANGE = 1 / 12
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
        self._length, self._longest = 0.0, math.inf

    def hold(self, values: Floats) -> bool:
        return self._constraints.hold(values)

    def propose(self, values: Floats, hessian: Floats, gradient: Floats) -> Step | None:
        """After a poor step the damping rises until the next is plainly shorter. A like one would waste a pass."""
        diagonal, constraints = np.abs(hessian.diagonal()), self._around(values)
        longest, self._longest = self._longest, math.inf
        for rises_left in reversed(range(_MOST_RISES)):
            damped = hessian + np.diag((self.damping + _LEAST_DAMPING) * diagonal + (diagonal == 0))
            if (reached := constraints.step(values, damped, gradient)) is None:
                break
            self._length = math.sqrt(diagonal @ (reached - values) ** 2)
            if not (self._length > longest and rises_left):
                return Step(reached, reached - values)
            self.damping = max(4 * self.damping, _FIRST_DAMPING / 10)
        return None

    def _around(self, values: Floats) -> Constraints:
        return self._constraints

    def shorten(self) -> None:
        self._longest, self.damping = self._length / _SHORTER, max(2 * self.damping, _FIRST_DAMPING / 100)

    def lengthen(self) -> None:
        self.damping /= 10

    def reset(self) -> None:
        self._longest, self.damping = math.inf, 0.0


class Guarded(Damped):
    """For learnt equations, whose bounded constants are time constants and the shapes of curves.

    Predictions are far from linear in those, and a step that ends at a bound seldom finds its way back. So each moves
    only a part of its range at a time, and a positive one moves along its reciprocal, as a rate does.
    """

    def __init__(self, bounds: Bounds):
        super().__init__(bounds)
        self._bounds, self._is_positive = bounds, (bounds.low > 0) & (bounds.high < np.inf)

    def _around(self, values: Floats) -> Constraints:
        low, high = self._bounds
        reach = np.where(self._is_positive, values, _SHARE_OF_RANGE * (high - low))
        lowest, highest = values - reach, values + np.where(self._is_positive, reach / 2, reach)
        return Bounds(lowest.clip(low, high), highest.clip(low, high))

    def propose(self, values: Floats, hessian: Floats, gradient: Floats) -> Step | None:
        if (step := super().propose(values, hessian, gradient)) is None:
            return None
        shares = np.divide(step.tangent, values, out=np.zeros(len(values)), where=self._is_positive)
        reached = np.where(self._is_positive, values / (1 - shares), step.values)
        return step._replace(values=reached.clip(*self._bounds))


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

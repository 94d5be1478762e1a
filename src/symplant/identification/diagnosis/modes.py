"""The poles of a system along its log, against the rate and the length of that log."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.lanes.filter import Filter
from symplant.identification.diagnosis.evidence import Evidence

_AMPLIFICATION = 10.0  # of a small error within a window, by an unstable or chaotic plant
_POINTS = 64
_AT_ONCE = -30.0  # the pole of a mode that is over within a step
_TOO_FAST = 1.5  # for each row: a decay has then lost four fifths, and a swing has about four rows in its period
_TIME_CONSTANTS = 3.0  # that a log has to last for a mode to be seen settling
_INTEGRATOR = 0.01  # of a time constant: a mode of which the log holds less is as good as none
_DECADES = 4  # of growth in a whole log
_MOSTLY = 0.1  # of the log: the part in which a mode may be otherwise, as it is while dry friction sticks


def poles_along(source: Filter) -> Any:
    """(points, poles), complex and for each row of the log, the slowest first."""
    if (transitions := _transitions(source, _POINTS)).size == 0:
        return np.zeros((1, 0), complex)
    factors = np.linalg.eigvals(transitions).astype(complex)
    poles = np.log(np.where(np.abs(factors) > np.exp(_AT_ONCE), factors, np.exp(_AT_ONCE)))
    return np.take_along_axis(poles, np.argsort(np.abs(poles), axis=1), axis=1)


def _growth_rates(source: Filter) -> Floats:
    """Of a small difference, for each row, at points along the log. It is zero where all modes decay."""
    return np.asarray(np.max(poles_along(source).real, axis=1, initial=0.0))


def predictable_rows(source: Filter) -> float:
    """How long the system takes to amplify a small difference, from the eigenvalues of its steps along the log."""
    growth = float(np.mean(_growth_rates(source)))
    return math.log(_AMPLIFICATION) / growth if growth > 0 else math.inf


def mostly_grows(source: Filter) -> bool:
    """Whether a small difference grows in most of the log's steps."""
    return bool(np.median(_growth_rates(source)) > 0)


def amplifies(source: Filter) -> bool:
    """Whether a small difference grows tenfold in each quarter of the log, by the product of all its steps.

    Single steps would mislead: a pendulum or a limit cycle stretches a difference at times, and then shrinks it again.
    """
    steps, growth = _transitions(source, len(source.data)), 0.0
    if steps.size == 0:
        return False
    while len(steps) > 1:
        paired = len(steps) // 2 * 2
        steps = np.concatenate([steps[1:paired:2] @ steps[:paired:2], steps[paired:]])
        sizes = np.maximum(np.abs(steps).max(axis=(1, 2)), 1e-300)
        steps, growth = steps / sizes[:, None, None], growth + np.log10(sizes).sum()
    return bool(
        np.isfinite(steps).all() and np.abs(np.linalg.eigvals(steps[0])).max() > 10.0 ** min(_DECADES - growth, 300)
    )


def of_sampling(evidence: Evidence) -> Iterator[str]:
    """Past values add poles to a difference equation that are no modes of the machine, so only its slowest counts."""
    source, data = evidence.filter, evidence.data
    poles, has_past = poles_along(source), len(source.scales) > len(source.system.dynamic)
    gaps = [np.diff(np.flatnonzero(np.isfinite(own))) for own in data.measured.T]
    gap = min((float(np.median(own)) for own in gaps if len(own)), default=1.0)
    fastest = poles[:, 0 if has_past else -1] if poles.size else np.array([_AT_ONCE + 0j])
    pole = fastest[np.argsort(np.abs(fastest))[int((_MOSTLY if source.system.nodes("sign") else 0.5) * len(fastest))]]
    if abs(pole) * gap < _TOO_FAST:
        return
    if abs(pole.imag) > abs(pole.real):
        what = f"a swing with a period of {evidence.duration(2 * np.pi / abs(pole.imag))}"
    else:
        what = f"a time constant of {evidence.duration(-1 / pole.real)}" if pole.real > _AT_ONCE / 6 else "a response"
    yield (
        f"the sampling is too slow: with {evidence.duration(gap)} between samples, the log hardly shows {what}"
        f"{' that is over by the next one' * (what == 'a response')}; sample at least five times as fast"
    )


def of_length(evidence: Evidence) -> Iterator[str]:
    rows = int(np.count_nonzero(evidence.whole.follows))
    for own in poles_along(evidence.filter).T * rows:
        is_slow = (own.real < -_INTEGRATOR) & (np.abs(own) < _TIME_CONSTANTS)
        if np.mean(is_slow) > 1 - _MOSTLY:
            lasting = rows / float(np.median(np.abs(own)))
            yield (
                f"the log is too short: it lasts {evidence.duration(rows)}, against a time constant of about "
                f"{evidence.duration(lasting)}, so it does not show where the machine settles; record for "
                f"ten time constants"
            )
            return


def _transitions(source: Filter, count: int) -> Floats:
    """Those of about so many rows, from all over the log."""
    rows = np.flatnonzero(source.data.follows[1:])
    return np.nan_to_num(source.transitions(rows[:: 1 + len(rows) // count]), posinf=0.0, neginf=0.0)

"""The joins between the segments of a pass.

From what each segment has kept, they give the likelihood of the whole log, exactly if the system is linear, and better
guesses (after Särkkä and García-Fernández, 2021).
"""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats
from symplant.base.compiling import inner, kernel
from symplant.estimation.lanes.kernels import Segments
from symplant.realtime.algebra import eliminate, multiply


class Joins(NamedTuple):
    states: Floats  # the estimate before each segment, from all the segments before it
    covariances: Floats
    totals: Floats  # (3,): the cost; what the guesses' errors did to the predictions; and what their spreads did
    system: Floats  # (n, 2n + 1)
    matrices: Floats  # (2, n, n)


@kernel
def join_segments(segments: Segments, scales: Floats, out: Joins) -> None:
    """A segment's cost is `c - 2*pull@d + d@J@d` in a shift d of its guess.

    The segments before it say that d has the mean `shift` and the covariance `gap`, by which their estimate differs
    from the guess. Integrating over d is a Kalman update, although that covariance may be negative.
    """
    size, system = len(scales), out.system
    for place in range(3):
        out.totals[place] = 0.0
    for segment in range(len(segments.bounds)):
        information, is_first = (
            segments.informations[segment],
            segment == 0 or not segments.bounds[segment - 1].is_continued,
        )
        out.totals[0] += segments.costs[segment, 0]
        for i in range(size if is_first else 0):
            out.states[segment, i] = segments.states[segment, i]
            for j in range(size):
                out.covariances[segment, i, j] = segments.covariances[segment, i, j]
        determinant = _solve_join(segments, scales, out, segment)
        is_sound = 0 < determinant < math.inf
        if not is_sound:
            out.totals[1] = math.inf
        for i in range(size if is_sound else 0):
            shift, moved = out.states[segment, i] - segments.states[segment, i], system[i, 2 * size]
            out.totals[0] -= (shift + moved) * information[size, i]
            for j in range(size):
                out.totals[0] += shift * information[i, j] * system[j, 2 * size]
                out.totals[1] += moved * information[i, j] * system[j, 2 * size]
        out.totals[0] += math.log(determinant) if is_sound else 0.0
        if segments.bounds[segment].is_continued:
            _carry_over(segments, out, segment, is_sound)


@inner
def _solve_join(segments: Segments, scales: Floats, out: Joins, segment: int) -> float:
    """Solve `(1 + gap@J) [spread, d] = [gap, shift + gap@pull]`, which gives the covariance and the mean of d."""
    size, system, information, gap = len(scales), out.system, segments.informations[segment], out.matrices[0]
    for i in range(size):
        for j in range(size):
            gap[i, j] = out.covariances[segment, i, j] - segments.covariances[segment, i, j]
    for i in range(size):
        total = out.states[segment, i] - segments.states[segment, i]
        for j in range(size):
            product = 0.0
            for k in range(size):
                product += gap[i, k] * information[k, j]
            system[i, j], system[i, size + j] = product * scales[j] / scales[i], gap[i, j] / scales[i]
            total += gap[i, j] * information[size, j]
        system[i, 2 * size] = total / scales[i]
    for i in range(size):
        for j in range(size):
            out.totals[2] += system[i, j] * system[j, i]
    for i in range(size):
        system[i, i] += 1.0
    determinant = eliminate(system)
    for i in range(size):
        for j in range(size, 2 * size + 1):
            system[i, j] *= scales[i]
    return determinant


@inner
def _carry_over(segments: Segments, out: Joins, segment: int, is_sound: bool) -> None:
    """The estimate before the next segment. Where the join has failed, that is the segment's own."""
    size, sensitivity, spread, half = len(out.system), segments.sensitivities[segment], out.matrices[0], out.matrices[1]
    for i in range(size):
        total = segments.end_states[segment, i]
        for j in range(size):
            spread[i, j] = out.system[i, size + j] if is_sound else 0.0
            total += sensitivity[i, j] * out.system[j, 2 * size] if is_sound else 0.0
        out.states[segment + 1, i] = total
    multiply(sensitivity, spread, half)
    for i in range(size):
        for j in range(i + 1):
            total = segments.end_covariances[segment, i, j]
            for k in range(size):
                total += half[i, k] * sensitivity[j, k]
            out.covariances[segment + 1, i, j] = out.covariances[segment + 1, j, i] = total

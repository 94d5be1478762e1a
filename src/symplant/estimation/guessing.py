"""Estimating the constants of given equations, from guesses that may be far off."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import interrupted, spread
from symplant.estimation.data import Data
from symplant.estimation.gauss_newton import bounds_of
from symplant.estimation.onsets import cold_onset, squared_moves
from symplant.estimation.optimiser import Effort, Estimate, Tuning, estimate
from symplant.estimation.residuals import FAINT, are_white, disturbed_share, free_run
from symplant.estimation.steps import ByFactors
from symplant.statespace.system import System

_MOST_STEPS = 60
_SPREADS = (
    (3,) * 6 + (10,) * 6 + (100,) * 4 + (10_000,) * 4
)  # factors; the last are for constants that were all left at 1
_AT_ONCE = 2  # attempts, whatever the number of cores, so that the result does not depend on it
_AGREEING = 3  # attempts that end at the same cost
_FIRST_DISTURBANCE = 1e-5  # of the squared moves, after a simulation
_UNDISTURBED, _LITTLE_DISTURBED = 0.01, 0.3  # shares of the errors
_UNEXPLAINED = 0.5  # of a signal's variance, by the free run of an estimate that has found nothing
_CLEAR = 10.0  # of the cost: a change that chance does not bring
_FACTORS = [2 ** (side * step / 2) for step in range(1, 11) for side in (-1, 1)]


class _Attempt(NamedTuple):
    values: Floats
    simulates: bool  # whether it begins on the errors of a simulation, or on those of a filter that trusts the readings
    is_repeat: bool = False  # of the values of an earlier one


def guessed(system: System, data: Data, seed: int = 0, jobs: int | None = None) -> Estimate | None:
    """The best estimate from the given values and from others around them; None if the system cannot be run.

    Where all states are measured, a filter that trusts the readings makes the estimate a regression, with few local
    minima. Hidden states are better found by simulation, since disturbances of those could stand in for any constant.
    The other way is tried too while no estimate can simulate the log. The attempts go on until one explains the log
    down to its noise, or several agree.
    """

    def tried(batch: Iterable[_Attempt]) -> list[Estimate]:
        return list(filter(None, spread(lambda attempt: _tried(system, data, attempt), list(batch), jobs)))

    found: list[Estimate] = []
    attempts, count = _attempts(system, seed), 1
    while (batch := list(islice(attempts, count))) and not (found and interrupted()):
        last, count = found[0] if found else None, _AT_ONCE
        if last and _simulates(last):
            batch = [_Attempt(attempt.values, bool(system.hidden)) for attempt in batch if not attempt.is_repeat]
        found = sorted(found + tried(batch), key=attrgetter("cost"))
        while found and not _is_adequate(found[0]) and not (last and _agree(found[0], last)):
            last = found[0]
            others = tried([*_with_other_signs(last, system), *_revivals(last)])
            found = sorted(found + [each for each in others if not _agree(each, last)], key=attrgetter("cost"))
        if found and (_is_adequate(found[0]) or _is_confirmed(found)):
            break
        del found[_AGREEING:]
    return found[0] if found else None


def _attempts(system: System, seed: int) -> Iterator[_Attempt]:
    bounds, values, random = bounds_of(system), np.array(system.values), np.random.default_rng(seed)
    yield _Attempt(values, bool(system.hidden))
    yield _Attempt(values, not system.hidden, is_repeat=True)
    for place, factor in enumerate(_SPREADS if np.any(bounds.low < bounds.high) else ()):
        others = (values * factor ** random.uniform(-1, 1, len(values))).clip(*bounds)
        yield _Attempt(others, bool(system.hidden) != (place % 4 == 3))


def _with_other_signs(best: Estimate, guess: System) -> Iterator[_Attempt]:
    """A constant of the wrong sign shrinks towards zero, and the others make up for it. All then start again."""
    (hessian, gradient, _), values = best.linearisation.normal_equations(), best.point.values
    steps = gradient / np.maximum(hessian.diagonal(), 1e-300)
    is_wrong = ((values + steps) * values < 0) & (steps * gradient > _CLEAR)
    sizes, bounds = np.abs(guess.values), bounds_of(guess)
    for flipped in dict.fromkeys(
        [tuple(np.flatnonzero(is_wrong)), (np.argmax(is_wrong * steps * gradient),)] if is_wrong.any() else []
    ):
        turned = np.where(sizes > 0, np.sign(values) * sizes, values)
        turned[list(flipped)] *= -1
        if bounds.hold(turned):
            yield _Attempt(turned, bool(guess.hidden))


def _revivals(best: Estimate) -> Iterator[_Attempt]:
    """A limit that the log never reaches has no derivative to follow. Each such constant goes to where it is felt."""
    values, bounds, likelihood = best.point.values, bounds_of(best.system), best.likelihood
    is_numb = (best.linearisation.gram.diagonal()[:-1] * values**2 < 1) & (bounds.low < bounds.high) & (values != 0)
    revived = values.copy()
    for place in np.flatnonzero(is_numb):
        for factor in _FACTORS:
            trial = values.copy()
            trial[place] *= factor
            if (
                bounds.hold(trial)
                and abs(likelihood.evaluate(best.point._replace(values=trial))[0] - best.cost) > _CLEAR
            ):
                revived[place] = trial[place]
                break
    if np.any(revived != values):
        yield _Attempt(revived, bool(best.system.hidden))


def _tried(system: System, data: Data, attempt: _Attempt) -> Estimate | None:
    system, bounds = system.with_values(attempt.values), bounds_of(system)
    onset, readings = cold_onset(system, data, reads_outputs=not attempt.simulates), data.measured.size
    if attempt.simulates:
        # At first the sensors count as so poor that no error is an outlier.
        wide = dict(zip(data.states, (1e6 * data.deviations**2).tolist(), strict=True))
        onset = onset.with_noise(process=dict.fromkeys(system.dynamic, 0.0), sensor=wide)
        first = estimate(
            system, data, onset, Effort(_MOST_STEPS, FAINT * readings / 4, Tuning.SENSORS), ByFactors(bounds)
        )
        if not _has_run(first):
            return None
        system, moves = first.system, squared_moves(system, data, first.onset.states, first.onset.scales)
        onset = first.onset.with_noise(process={name: _FIRST_DISTURBANCE * move for name, move in moves.items()})
    found = estimate(system, data, onset, Effort(_MOST_STEPS, max(FAINT * readings / 20, 0.1)), ByFactors(bounds))
    return _without_needless_disturbances(found) if _has_run(found) else None


def _without_needless_disturbances(found: Estimate) -> Estimate:
    """A disturbance of a state far quicker than the log looks just like its sensor's noise, which is plainer."""
    if disturbed_share(found) < _UNDISTURBED:
        return found
    process = {name: _FIRST_DISTURBANCE * variance for name, variance in found.noise.process.items()}
    sensor = dict(zip(found.data.states, (found.deviations**2).tolist(), strict=True))
    variances = replace(found.noise, process=process, sensor=sensor).variances(found.system)
    bar = found.cost + _CLEAR
    if not found.likelihood.evaluate(found.point._replace(variances=variances), bar)[0] < bar:
        return found
    calm = estimate(found.system, found.data, found.onset.with_noise(process=process, sensor=sensor), Effort(0, 1.0))
    return calm if calm.cost < bar else found


def _has_run(found: Estimate) -> bool:
    return found.cost < math.inf and 2 * found.filter.lost_rows < len(found.data)


def _agree(first: Estimate, second: Estimate) -> bool:
    return abs(first.cost - second.cost) < FAINT * first.data.measured.size + 1


def _is_adequate(found: Estimate) -> bool:
    return disturbed_share(found) < _UNDISTURBED and are_white(found.filter.innovations) and _simulates(found)


def _is_confirmed(found: list[Estimate]) -> bool:
    """Attempts that are far off also agree, in that they leave all movement to the disturbances."""
    best = found[0]
    if len(found) < _AGREEING or not _agree(best, found[_AGREEING - 1]):
        return False
    return _simulates(best) or (
        _UNDISTURBED < disturbed_share(best) < _LITTLE_DISTURBED and are_white(best.filter.innovations)
    )


def _simulates(found: Estimate) -> bool:
    measured = found.data.measured
    errors = (
        found.filter.errors
        if disturbed_share(found) < _UNDISTURBED
        else free_run(found)[:, : measured.shape[1]] - measured
    )
    return bool(np.any(np.nanvar(errors, axis=0) < _UNEXPLAINED * found.data.deviations**2))

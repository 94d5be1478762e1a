"""Estimating the constants of given equations, from guesses that may be far off."""

import math
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import spread
from symplant.estimation.estimate import Effort, bounds_of
from symplant.estimation.gauss_newton import Bounds
from symplant.estimation.noise import Noise
from symplant.estimation.playback import Playback
from symplant.estimation.precision import free_run
from symplant.expr import variable
from symplant.identification.candidate import Candidate
from symplant.identification.cleaning.excerpts import excerpt
from symplant.identification.constraints import Priors
from symplant.identification.problem import AS_IT_IS, FAINT, Fit, Problem
from symplant.statespace.schemes import MAX_SUBSTEPS
from symplant.statespace.system import System

THOROUGH = Effort(60, 0.01)
_GUESSING = Effort(25, 1.0)
_STARTS_AT_ONCE = 4
_SPREADS = (1, 1, 2, 4)  # decades, for each batch of starts; the last are for constants that were all left at 1
_GUESSED_ROWS = 3_000
_HOW_FAR_OFF = math.log(10)  # a usual guess, in its logarithm
_LARGEST_FACTOR = 4.0  # by which one step changes a constant while its sign is trusted
_UNEXPLAINED = 0.5  # of a signal's variance, by the free run of a fit that has found nothing
_FOR_A_SIGN = 10.0  # of -2 log likelihood: what a constant has to gain before it may leave the sign of its guess


class _SameSigns:
    """Steps that change each constant by a factor. Along directions that the log leaves open they do not wander."""

    def __init__(self, bounds: Bounds):
        self._bounds = bounds

    def hold(self, values: Floats) -> bool:
        return True

    def step(self, values: Floats, hessian: Floats, gradient: Floats) -> Floats:
        is_signed = values != 0
        sizes = np.where(is_signed, np.abs(values), np.inf)
        damping = 1 / (_HOW_FAR_OFF * sizes) ** 2
        for _ in range(30):
            step = self._bounds.step(values, hessian + np.diag(damping), gradient) - values
            if np.all(np.abs(step) <= math.log(_LARGEST_FACTOR) * sizes):
                break
            damping = 10 * damping
        scaled = values * np.exp(np.divide(step, values, out=np.zeros(len(values)), where=is_signed))
        return np.clip(np.where(is_signed, scaled, step), *self._bounds)


def guessed(problem: Problem, system: System, seed: int = 0, jobs: int | None = None) -> Fit | None:
    """The best estimate from the given values and from others around them. It stops once two starts agree."""
    short = Problem(
        excerpt(problem.data, seed, _GUESSED_ROWS), problem.library, problem.loops, Priors(), problem.deadline
    )
    bounds, values, random = bounds_of(system), np.array(system.values), np.random.default_rng(seed)
    distances = _HOW_FAR_OFF * np.repeat(_SPREADS, _STARTS_AT_ONCE)[:, None]
    factors = np.exp(distances * random.standard_normal((len(distances), len(values))))
    starts = [values, *np.clip(values * factors, *bounds)]

    def with_signs_kept(start: System) -> Fit | None:
        first = _runnable(short, start)
        return None if first is None else short.fit(first, short.likelihood, _GUESSING, _SameSigns(bounds))

    def tried(start: Floats) -> Fit | None:
        if (found := with_signs_kept(system.with_values(start))) is None:
            return None
        # The hidden states' sizes are known only now, and a sign may have to change after all.
        found = (with_signs_kept(found.estimate.system) if system.hidden else None) or found
        freed = short.fit(found.candidate, short.likelihood, _GUESSING)
        return freed if freed and freed.cost < found.cost - _FOR_A_SIGN else found

    fits: list[Fit] = []
    for first in [0, *range(1, len(starts), _STARTS_AT_ONCE)]:
        found = spread(tried, starts[first : first + (_STARTS_AT_ONCE if first else 1)], jobs)
        fits = sorted([*fits, *filter(None, found)], key=lambda fit: fit.cost)
        agrees = len(fits) > 1 and fits[1].cost < fits[0].cost + FAINT * len(short.data)
        # Starts that are far off also agree, in that they leave all movement to the disturbances.
        agrees = agrees and (fits[0].is_white or first > _STARTS_AT_ONCE) and _simulates(fits[0])
        if (fits and fits[0].is_adequate) or agrees or problem.deadline.is_past() or np.all(bounds.low == bounds.high):
            break
    return fits[0] if fits else None


def _simulates(fit: Fit) -> bool:
    source = fit.estimate.filter
    measured = source.visits.data.measured
    return bool(np.any(np.nanvar(free_run(source) - measured, axis=0) < _UNEXPLAINED * np.nanvar(measured, axis=0)))


def _runnable(problem: Problem, system: System) -> Candidate | None:
    """With a first noise, and with steps short enough for the integrator to be stable."""
    data = problem.data
    noise, step = Noise.of(data, system.continuous), data.dt if system.continuous else 1.0
    if system.continuous:
        system = replace(system, longest_step=system.longest_step or data.dt)
    while True:
        with np.errstate(all="ignore"):
            courses = (
                dict(
                    zip(
                        system.state_vector,
                        Playback(system, Noise.unknown(system, data.dt), data).track().states.T,
                        strict=True,
                    )
                )
                if system.hidden
                else {}
            )
            for name in system.hidden:
                course = courses[variable(name)]
                middle = float(np.nan_to_num(np.median(course), posinf=1.0, neginf=1.0))
                spread_ = (
                    min(float(np.nan_to_num(np.quantile(np.abs(course - middle), 0.9), nan=1.0)) or 1.0, 1e50) ** 2
                )
                noise = noise.with_state(name, 1e-3 * spread_ / step, 10 * spread_, min(max(middle, -1e50), 1e50))
        candidate = Candidate(system, noise)
        fit = problem.fit(candidate, problem.likelihood, AS_IT_IS)
        is_lost = fit is None or np.any(fit.estimate.filter.tape.kinds != fit.estimate.filter.visits.kinds)
        if not is_lost or not system.continuous or system.substeps(data.dt) >= MAX_SUBSTEPS:
            return None if fit is None else replace(candidate, template=fit.candidate.template)
        system = replace(system, longest_step=(system.longest_step or data.dt) / 4)

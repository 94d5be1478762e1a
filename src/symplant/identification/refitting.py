"""The way from given equations to a model: there is nothing to propose or to select."""

import math

import numpy as np

from symplant.base.errors import SymplantError
from symplant.base.workers import sharing
from symplant.estimation.data import Data
from symplant.estimation.guessing import guessed
from symplant.estimation.optimiser import Estimate
from symplant.estimation.precision import block_edges
from symplant.estimation.residuals import FAINT, are_white, disturbed_share
from symplant.estimation.settling import Final, Settling, observed
from symplant.estimation.terms import evaluated
from symplant.expr import derivative
from symplant.identification.cleaning.excerpts import SEARCH_ROWS, excerpt
from symplant.identification.cleaning.preparation import Prepared
from symplant.identification.constraints import Priors
from symplant.identification.criterion import HORIZON_UNDER_FEEDBACK, usual_horizon, within_reach
from symplant.identification.cross_validation import FOLDS, optimism_of
from symplant.identification.diagnosis.modes import predictable_rows
from symplant.identification.feedback import SLIGHT, loops
from symplant.identification.finishing import (
    SLIPS,
    finished,
    hidden_ranges,
    on_all_rows,
    settling_of,
    slips,
)
from symplant.identification.library import Library
from symplant.identification.problem import Problem
from symplant.identification.remarks import remarks
from symplant.identification.result import Result
from symplant.identification.settings import Settings
from symplant.priors.constrained_fit import no_model
from symplant.statespace.system import System

_GUESSED_ROWS = 3_000


def first_estimate(system: System, data: Data, seed: int, jobs: int | None) -> Estimate | None:
    """On as many rows as it takes to tell the local minima apart."""
    return guessed(system, observed(system, excerpt(data, seed, _GUESSED_ROWS)), seed, jobs)


def refitted(prepared: Prepared, system: System, priors: Priors, is_named: bool, jobs: int | None) -> Result:
    searched = excerpt(prepared.data, 0, SEARCH_ROWS)
    problem = Problem(searched, Library.of(searched, Settings().grammar), loops(prepared.data), priors)
    with sharing(jobs):
        if (first := first_estimate(system, prepared.data, 0, jobs)) is None:
            raise SymplantError(
                "with its present constants the model cannot take one step on this log; start from others"
            )

        def on_likelihood(start: Estimate) -> tuple[Settling, Estimate]:
            settling = settling_of(on_all_rows(problem, prepared.data, start.system, 0), start.system, jobs)
            onset = start.onset if settling.data is start.data else settling.onset(start.system, start.noise)
            found = settling.on_likelihood(start.system, onset)
            if not found.cost < math.inf:
                raise no_model(priors.hard_statements)
            return settling, found

        settling, tracking = on_likelihood(first)
        source = tracking.filter
        if len(source.data) == len(prepared.data) and len(
            slipped := slips(source.data, source.errors, source.innovations)
        ):
            prepared = prepared.broken_at(slipped, SLIPS)
            settling, tracking = on_likelihood(tracking)
        longest = min(usual_horizon(searched), HORIZON_UNDER_FEEDBACK if problem.is_closed_loop else len(searched))
        horizon = within_reach(longest, predictable_rows(tracking.filter))

        def estimated() -> Final:
            found = on_likelihood(tracking)[1] if priors.counterexamples else tracking
            return _for_its_use(settling, found, problem.is_closed_loop, horizon)

        outcome = finished(problem, estimated, horizon, is_named)
    assert outcome is not None
    final, chosen, statuses = outcome
    notes = tuple(remarks(problem, prepared.data, final.constants, chosen, horizon, is_learnt=False))
    ranges = hidden_ranges(final.tracking)
    return Result(
        prepared, chosen, horizon, _optimism(final.constants), hidden_ranges=ranges, notes=notes, priors=statuses
    )


def _for_its_use(settling: Settling, tracking: Estimate, is_closed_loop: bool, horizon: int) -> Final:
    """The constants move on to the errors in simulation only if that gains more than chance would.

    Under feedback a simulation can be biased towards the controller. That would show in the gains of the inputs, so
    there those may only move a little.
    """
    plain = settling.with_slow_loads(tracking)
    if disturbed_share(tracking) < FAINT or (is_closed_loop and are_white(plain.constants.filter.innovations)):
        return plain
    if (found := settling.better_in_simulation(plain.tracking, horizon)) is None:
        return plain
    if is_closed_loop and not np.allclose(_input_gains(found), _input_gains(plain.tracking), rtol=SLIGHT, atol=0.0):
        return plain
    return settling.tracked(found, plain.tracking)


def _input_gains(found: Estimate) -> np.ndarray:
    """The derivative of each equation by each input, in the mean along the log."""
    sides, inputs = found.system.sampled.right_sides, found.system.inputs
    slopes = [derivative(side, leaf) for side in sides for leaf in side.variables() if leaf.name in inputs]
    return evaluated(found.filter, slopes).mean(axis=1)


def _optimism(found: Estimate) -> np.ndarray:
    is_read = found.filter.weights > 0
    counts = is_read.sum(axis=1)
    edges = np.append(0, np.cumsum(counts))[block_edges(counts, FOLDS)]
    return np.sqrt(optimism_of(found.linearisation.jacobian[is_read], np.nonzero(is_read)[1], edges, is_read.shape[1]))

"""From the result of an identification to the fields of a model: its expected error, its band and its digits."""

from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError
from symplant.base.workers import alongside, check_jobs, interruptible, sharing
from symplant.expr import number
from symplant.identification.brief import Brief
from symplant.identification.cleaning.excerpts import evenly_spaced, excerpt
from symplant.identification.cleaning.preparation import check_roles, prepare
from symplant.identification.constraints import Priors
from symplant.identification.pipeline import Pipeline
from symplant.identification.result import Result
from symplant.identification.settings import Settings
from symplant.logs import Log, Roles
from symplant.model import simulation
from symplant.model.errors import Errors, Evaluation
from symplant.model.evaluation import Trial, residuals
from symplant.model.prediction import Predictor
from symplant.model.record import Record
from symplant.model.uncertainty import COVERAGE, Uncertainty
from symplant.priors.sources import Sources
from symplant.statespace.numbers import parametrised, tunable_places, written_in

_FREE_ROWS = 40_000  # that a free run is judged on
_WINDOWS, _LEAST_ROWS, _PIECES = 100, 5_000, 12  # that give the errors of the windows to a few percent
_MEMBERS = 5
_OVERLAP = 4  # of the windows that the band is measured on
_ROUNDING = 0.1  # of a model's error: what rounding its printed numbers may change in its simulation
_MOST_DIGITS = 12


def fields_of(
    result: Result, roles: Roles, dt: float | None, is_declared_continuous: bool, jobs: int | None
) -> dict[str, Any]:
    chosen, prepared = result.chosen, result.prepared
    fields: dict[str, Any] = {
        "roles": roles,
        "dt": dt,
        "is_declared_continuous": is_declared_continuous,
        "ranges": {**prepared.ranges, **result.hidden_ranges},
        "set_aside": {reason: rows.tolist() for reason, rows in prepared.set_aside.items()},
        **{name: getattr(chosen, name) for name in ("equations", "noise", "warmup", "places", "precision")},
        **{name: getattr(result, name) for name in ("horizon", "front", "baseline", "notes", "selected", "priors")},
    }
    model, whole = Record(**fields), excerpt(prepared.data, 0, _FREE_ROWS)
    sample = evenly_spaced(whole, max(_WINDOWS * model.horizon, _LEAST_ROWS) + _PIECES * model.warmup, _PIECES)
    short, long = (
        replace(Trial.of(model, prepared.log, None, None, data), kinds=kinds)
        for data, kinds in ((sample, ("one_step", "n_step")), (whole, ("free_run",)))
    )
    try:
        _ = short.windows, long.windows
    except SymplantError:
        return fields
    (errors, band), (free_errors, digits) = alongside(
        lambda: (short.errors(), _band(short, result.optimism)), lambda: (long.errors(), _digits(long)), jobs
    )
    expected = Evaluation(
        len(short.predictions["n_step"].rows), model.horizon, _raised(errors | free_errors, result.optimism)
    )
    return fields | {"estimate": expected, "uncertainty": band, "digits": digits}


def _raised(errors: dict[str, dict[str, Errors]], optimism: Floats) -> dict[str, dict[str, Errors]]:
    """The very model's errors on its log, raised by as much as cross-validation shows its constants to flatter them."""
    for kind in ("n_step", "free_run"):
        pairs = zip(errors[kind]["model"].items(), optimism.tolist(), strict=True)
        errors[kind]["model"] = {state: error * factor for (state, error), factor in pairs}
    return errors


def _band(trial: Trial, optimism: Floats) -> Uncertainty | None:
    model, data = trial.model, trial.data
    starts, lengths = trial.usable(
        *data.tile(
            trial.warmup,
            trial.horizon,
            max(1, trial.horizon // _OVERLAP, min(trial.horizon, len(data) // (2 * _WINDOWS))),
        )
    )
    prediction = trial.predictor.predict(data, starts, lengths, None)
    misses, ahead, widths = np.abs(residuals(trial.data, prediction.rows, prediction.states)), [], []
    for place in np.unique(doublings := np.log2(prediction.ahead).astype(int)):
        own = misses[doublings == place]
        if np.isfinite(own).any(axis=0).all():
            ahead.append(float(np.mean(prediction.ahead[doublings == place])))
            widths.append(np.nanquantile(np.minimum(own, 1e100), COVERAGE, axis=0) * optimism)
    draws = model.precision.draws(model.tunable, _MEMBERS, np.random.default_rng(0)) if model.precision else ()
    members = tuple(written_in(model.tunable.with_values(values))[0] for values in draws)
    return Uncertainty(tuple(ahead), tuple(tuple(own.tolist()) for own in widths), members) if ahead else None


def _digits(trial: Trial) -> int:
    """The fewest with which the printed equations simulate as the model does."""
    model, floors = trial.model, trial.data.least_variances
    kind, exact = "free_run", trial.predictions["free_run"]
    squares = np.nanmean(residuals(trial.data, exact.rows, exact.states) ** 2, axis=0)
    if not np.all(squares <= 0.1 * np.nanvar(trial.data.measured, axis=0)):
        # The free run has lost the measurements anyway, as under chaos, so no number of digits would keep two together.
        kind, exact = "n_step", trial.predict(trial.predictor, "n_step")
        squares = np.nanmean(residuals(trial.data, exact.rows, exact.states) ** 2, axis=0)
    constants = [node for side in model.equations.literal.right_sides for node in side.nodes() if node.is_constant]
    for digits in range(4, _MOST_DIGITS):
        rounded = model.equations.literal.substituted(
            {node: number(float(f"{node.value:.{digits}g}")) for node in constants}
        )
        changes = trial.predict(Predictor(rounded, model.noise), kind).states - exact.states
        if not np.any(np.nanmean(changes**2, axis=0) > _ROUNDING**2 * squares + floors):
            return digits
    return _MOST_DIGITS


def refitted_fields(model: Record, log: Log, priors: Sources, jobs: int | None) -> dict[str, Any]:
    system = (
        model.tunable if model.tunable.parameters else parametrised(model.equations, tunable_places(model.equations))
    )
    log = simulation.on_model_clock(model, log).with_values()
    log.roles, log.periods = (
        replace(log.roles, angles=model.roles.angles, angle_units=model.roles.angle_units),
        model.periods,
    )
    check_roles(log.roles, False)
    check_jobs(jobs)
    with interruptible(), threadpool_limits(1), sharing(jobs), np.errstate(all="ignore"):
        prepared = prepare(log, False, jobs)
        prepared = replace(prepared, data=replace(prepared.data, dt=model.dt or prepared.data.dt))
        if len(prepared.data.driven.tile(system.history_rows, 1)[0]) == 0:
            raise SymplantError(f"refitting needs {system.history_rows + 1} complete rows in a row")
        stated = Priors.of(priors, system, {**model.ranges, **prepared.ranges}, model.dt or log.dt)
        stated.refuse_contradictions()
        brief = Brief(Settings(hidden=len(system.hidden) and "auto", order=1, jobs=jobs), {}, {}, False, False)
        result = Pipeline(prepared, brief, stated, is_written=True).refitted(system, bool(model.equations.parameters))
        return fields_of(result, model.roles, model.dt or log.dt, model.is_declared_continuous, jobs)

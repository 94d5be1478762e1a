"""Simulating a whole log from its first rows, and saying what went wrong on the way."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.errors import SymplantError, check_count, warn
from symplant.dynamics.equations import Equations
from symplant.dynamics.prediction import Prediction, predict
from symplant.dynamics.track import Track
from symplant.logs import Log

if TYPE_CHECKING:
    from symplant.dynamics.model import Model

_DIVERGED_SPANS = 1e9
_OUTSIDE_SPANS = 0.25  # how far beyond the training range counts as having left it


def simulate(model: "Model", log: Log, warmup: int | None, equations: Equations | None = None) -> tuple[Floats, Floats]:
    """Each row's states, and its distance in rows from the last measured one.

    Other `equations` than the model's own are run on the same terms, without warnings.
    """
    is_own = equations is None
    warmup = checked_warmup(model, warmup)
    even = on_model_clock(model, log)
    is_resampled = even.states is not log.states
    if is_resampled:
        even = even.with_values(states=_warmup_on_clock(model, log, even, warmup))
    track = Track.of(even, model.periods).driven()
    anchors = _anchors(track, warmup)
    if len(anchors) == 0:
        raise SymplantError(f"{log.where(0)}: a simulation starts from a row with every state given, and there is none")
    track = _starting_at_measurements(track, anchors)
    firsts, lasts = track.extent(anchors)
    equations = equations or model.numeric
    prediction = predict(equations, track, anchors, lasts - anchors, divergence_limits(model))
    states, ahead = even.states.copy(), np.zeros(len(even))
    # Angles go on from their last measured value, not from its unwrapped twin.
    turns = np.repeat(even.states[anchors] - track.states[anchors], lasts - anchors, axis=0)
    states[prediction.rows], ahead[prediction.rows] = prediction.states + turns, prediction.ahead
    if is_own:
        _report(model, even, track, prediction, states, int(np.min(anchors - firsts)) + 1)
    if not is_resampled:
        return states, ahead
    unwrapped = Track.of(even.with_values(states=states), model.periods).states
    resampled = _onto_rows_of(log, even, np.column_stack([unwrapped, ahead]))
    is_given = (_places(log) < warmup) & ~np.isnan(log.states).any(axis=1)
    return np.where(is_given[:, None], log.states, resampled[:, :-1]), np.where(is_given, 0.0, resampled[:, -1])


def checked_warmup(model: "Model", warmup: int | None) -> int:
    if warmup is None:
        return model.equations.history_rows
    check_count("warmup", warmup, 1, 10**9)
    return warmup


def on_model_clock(model: "Model", log: Log) -> Log:
    if not model.equations.continuous:
        return log.on_even_clock(model.dt if log.dt is not None else None)
    if log.dt is None and model.dt is None:
        raise SymplantError("a continuous model needs the time between rows; give the log a dt or a time column")
    if log.dt is None:
        log = log.with_values()
        log.dt = model.dt
    return log


def divergence_limits(model: "Model") -> Floats | None:
    if not model.ranges:
        return None
    sizes = np.array([np.abs(model.ranges[name]).max() for name in model.states])
    return _DIVERGED_SPANS * np.where(sizes > 0, sizes, 1.0)


def departures(model: "Model", log: Log, states: Floats) -> list[str]:
    """Where each signal that the equations depend on first goes well outside its training range."""
    found = []
    for name, values in zip(model.states + model.inputs, [*states.T, *log.inputs.T], strict=True):
        if name in model.ranges and name in model.range_bound_signals:
            low, high = model.ranges[name]
            margin = _OUTSIDE_SPANS * (high - low) + 1e-9 * abs(high)
            outside = np.flatnonzero((values < low - margin) | (values > high + margin))
            if len(outside):
                furthest = values[outside[np.argmax(np.abs(values[outside] - (low + high) / 2))]]
                found.append(
                    f"{name} leaves the training range ({low:.4g} to {high:.4g}) at {log.where(outside[0])} "
                    f"and reaches {furthest:.4g}"
                )
    return found


def divergence_notes(model: "Model", log: Log, prediction: Prediction) -> list[str]:
    notes = [
        f"{model.states[state]} diverged at step {ahead} ({log.where(row)})"
        for row, ahead, state in prediction.divergences[:3]
    ]
    more = len(prediction.divergences) - len(notes)
    return notes + [f"{more} more simulations diverged"] * (more > 0)


def _places(log: Log) -> Ints:
    """Each row's place in its segment."""
    return np.arange(len(log)) - np.repeat(log.bounds[:-1], np.diff(log.bounds))


def _warmup_on_clock(model: "Model", log: Log, even: Log, warmup: int) -> Floats:
    """The resampled states, from the warm-up rows alone: later measurements must not leak into the start."""
    given = log.with_values(states=np.where((_places(log) < warmup)[:, None], log.states, np.nan))
    with warnings.catch_warnings(action="ignore"):
        return on_model_clock(model, given).states


def _anchors(track: Track, warmup: int) -> Ints:
    """The last fully measured row among the first `warmup` of each stretch, counted from its first such row."""
    measured = np.flatnonzero(~np.isnan(track.states).any(axis=1))
    firsts, lasts = track.extent(measured)
    is_first = np.diff(firsts, prepend=-1) != 0
    limits = np.minimum(measured[is_first] + warmup - 1, lasts[is_first])
    return measured[np.searchsorted(measured, limits, side="right") - 1]


def _starting_at_measurements(track: Track, anchors: Ints) -> Track:
    """Cut off each window's history at its last missing cell."""
    unmeasured = np.flatnonzero(np.isnan(track.states).any(axis=1))
    before = np.searchsorted(unmeasured, anchors) - 1
    follows = track.follows.copy()
    follows[unmeasured[before[before >= 0]] + 1] = False
    return replace(track, follows=follows)


def _report(model: "Model", log: Log, track: Track, prediction: Prediction, states: Floats, given: int) -> None:
    needed = model.equations.history_rows
    if given < needed and len(prediction.rows):
        warn(f"the model looks at {needed} rows and starts from {given}; the earlier ones were estimated from those")
    for note in divergence_notes(model, log, prediction):
        warn(f"{note}; the rows from there on are empty")
    for note in departures(model, log, states):
        warn(note)
    if len(
        gaps := np.flatnonzero(np.isnan(track.inputs[:-1]).any(axis=1) & ~np.isin(np.arange(1, len(log)), log.bounds))
    ):
        warn(
            f"an input is missing in {len(gaps)} rows, first at {log.where(gaps[0])}; "
            "the simulation starts again from the next measured states"
        )


def _onto_rows_of(log: Log, even: Log, values: Floats) -> Floats:
    times = log.times if log.times is not None else np.arange(len(log)) * (log.dt or 1.0)
    assert even.times is not None
    result = np.empty((len(log), values.shape[1]))
    for own, other in zip(log.segments(), even.segments(), strict=True):
        clock, known = even.times[other], values[other]
        if len(clock) > 1:  # the last row may lie up to a step beyond the even clock
            clock, known = np.append(clock, 2 * clock[-1] - clock[-2]), np.vstack([known, 2 * known[-1] - known[-2]])
        result[own] = np.column_stack([np.interp(times[own], clock, column) for column in known.T])
    return result

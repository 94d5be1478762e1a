"""Simulating a whole log from its first rows, and saying what went wrong on the way."""

import warnings

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.errors import SymplantError, check_count, warn
from symplant.estimation.data import Data
from symplant.logs import Log
from symplant.model.prediction import Prediction, Predictor, starting_values
from symplant.model.record import Record
from symplant.statespace.system import System

_DIVERGED_SPANS = 1e9
_LONGER_STEP = 1.5  # rows of a log
_OUTSIDE_SPANS = 0.25  # how far beyond the training range counts as having left it


def simulate(model: Record, log: Log, warmup: int | None, rival: System | None = None) -> tuple[Floats, Floats]:
    """Each row's states, and its distance in rows from the last measured one.

    A `rival` is run in the place of the model's own equations, without warnings.
    """
    even = on_model_clock(model, log)
    recordings, is_resampled = Data.of(even, model.periods, model.dt), even.states is not log.states
    given = checked_warmup(model, warmup, recordings.driven)
    if is_resampled and warmup is None and log.dt and even.dt:
        # The default counts the model's rows, and the log may have several to each of those.
        given = max(given, round((given - 1) * even.dt / log.dt) + 1)
    warmup = given
    if is_resampled:
        even = even.with_values(states=_warmup_on_clock(model, log, even, warmup))
        recordings = Data.of(even, model.periods, model.dt)
    data = recordings.driven
    # Sensors with instants of their own never fill a row together.
    known = starting_values(data) if even.is_merged else data.measured
    starts = _starts(
        data, np.flatnonzero(np.isfinite(data.measured).any(axis=1) & np.isfinite(known).all(axis=1)), warmup
    )
    if len(starts) == 0:
        raise SymplantError(f"{log.where(0)}: a simulation starts from a row with every state given, and there is none")
    if model.equations.history_rows > 1:
        data = _starting_at_measurements(data, starts)
    firsts, lasts = data.extent(starts)
    predictor = predictor_of(model) if rival is None else Predictor(rival, model.noise)
    prediction = predictor.predict(data, starts, lasts - starts, warmup, recordings)
    states, ahead = even.states.copy(), np.zeros(len(even))
    # Angles go on from their last measured value, not from its unwrapped twin.
    turns = np.repeat(np.nan_to_num(even.states[starts] - data.measured[starts]), lasts - starts, axis=0)
    states[prediction.rows], ahead[prediction.rows] = prediction.states + turns, prediction.ahead
    if rival is None:
        _report(model, even, data, prediction, states, int(np.min(starts - firsts)) + 1)
    if not is_resampled:
        return states, ahead
    unwrapped = Data.of(even.with_values(states=states), model.periods).measured
    resampled = onto_rows_of(log, even, np.column_stack([unwrapped, ahead]))
    is_given = (_places(log) < warmup) & ~np.isnan(log.states).any(axis=1)
    return np.where(is_given[:, None], log.states, resampled[:, :-1]), np.where(is_given, 0.0, resampled[:, -1])


def checked_warmup(model: Record, warmup: int | None, data: Data | None = None) -> int:
    """Where all rows are measured, the default leaves at least half of the longest recording to be simulated."""
    if warmup is not None:
        check_count("warmup", warmup, 1, 10**9)
        return warmup
    rows = model.warmup
    if data is not None and len(data):
        firsts, lasts = data.stretches
        longest = np.argmax(lasts - firsts)
        if np.isfinite(data.measured[lasts[longest]]).any():
            rows = min(rows, int(lasts[longest] - firsts[longest] + 1) // 2)
    return max(rows, model.equations.history_rows)


def on_model_clock(model: Record, log: Log) -> Log:
    if not model.equations.continuous:
        even = log.on_even_clock(model.dt if log.dt is not None else None)
        return _with_mean_inputs(log, even) if log.dt and even.dt and even.dt > _LONGER_STEP * log.dt else even
    if log.dt is None and model.dt is None:
        raise SymplantError("a continuous model needs the time between rows; give the log a dt or a time column")
    if log.dt is None:
        log = log.with_values()
        log.dt = model.dt
    return log


def _with_mean_inputs(log: Log, even: Log) -> Log:
    """A step that spans several rows of the log gets the mean of each input over those, unless that is an angle."""
    assert even.times is not None and even.dt is not None and log.dt is not None
    times, inputs = np.arange(len(log)) * log.dt if log.times is None else log.times, even.inputs.copy()
    for rows, ticks in zip(log.segments(), even.segments(), strict=True):
        clock, edges = times[rows], np.minimum(np.append(even.times[ticks], np.inf), times[rows][-1])
        lasting = np.flatnonzero(np.diff(edges) > 0)
        for name, column in zip(log.roles.inputs, inputs[ticks].T, strict=True):
            if name not in log.periods and not np.isnan(values := log[name][rows]).any():
                areas = np.interp(edges, clock, np.append(0.0, np.cumsum(values[:-1] * np.diff(clock))))
                column[lasting] = np.diff(areas)[lasting] / np.diff(edges)[lasting]
    return even.with_values(inputs=inputs)


def predictor_of(model: Record) -> Predictor:
    if not model.ranges:
        return Predictor(model.equations, model.noise)
    sizes = np.array([np.abs(model.ranges.get(name, 1e100)).max() for name in model.equations.signals])
    return Predictor(model.equations, model.noise, _DIVERGED_SPANS * np.where(sizes > 0, sizes, 1.0))


def departures(model: Record, log: Log, states: Floats) -> list[str]:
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


def divergence_notes(model: Record, log: Log, prediction: Prediction) -> list[str]:
    notes = [f"{state} diverged at step {ahead} ({log.where(row)})" for row, ahead, state in prediction.divergences[:3]]
    more = len(prediction.divergences) - len(notes)
    return notes + [f"{more} more simulations diverged"] * (more > 0)


def _places(log: Log) -> Ints:
    """Each row's place in its segment."""
    return np.arange(len(log)) - np.repeat(log.bounds[:-1], np.diff(log.bounds))


def _warmup_on_clock(model: Record, log: Log, even: Log, warmup: int) -> Floats:
    """The resampled states, from the warm-up rows alone: later measurements must not leak into the start."""
    given = log.with_values(states=np.where((_places(log) < warmup)[:, None], log.states, np.nan))
    with warnings.catch_warnings(action="ignore"):
        return on_model_clock(model, given).states


def _starts(data: Data, measured: Ints, warmup: int) -> Ints:
    """The last of the measured rows among the first `warmup` of each stretch, counted from its first such row."""
    firsts, lasts = data.extent(measured)
    is_first = np.diff(firsts, prepend=-1) != 0
    limits = np.minimum(measured[is_first] + warmup - 1, lasts[is_first])
    return measured[np.searchsorted(measured, limits, side="right") - 1]


def _starting_at_measurements(data: Data, starts: Ints) -> Data:
    """Cut off each window's history at its last missing cell."""
    unmeasured = np.flatnonzero(np.isnan(data.measured).any(axis=1))
    before = np.searchsorted(unmeasured, starts) - 1
    return data.broken_at(np.isin(np.arange(len(data)), unmeasured[before[before >= 0]] + 1))


def _report(model: Record, log: Log, data: Data, prediction: Prediction, states: Floats, given: int) -> None:
    needed = model.equations.history_rows
    if given < needed and len(prediction.rows):
        warn(f"the model looks at {needed} rows and starts from {given}; the earlier ones were estimated from those")
    for note in divergence_notes(model, log, prediction):
        warn(f"{note}; the rows from there on are empty")
    for note in departures(model, log, states):
        warn(note)
    lacking = np.flatnonzero(np.isnan(data.applied[:-1]).any(axis=1))
    if len(lacking) and len(gaps := lacking[~np.isin(lacking + 1, log.bounds)]):
        warn(
            f"an input is missing in {len(gaps)} rows, first at {log.where(gaps[0])}; "
            "the simulation starts again from the next measured states"
        )


def onto_rows_of(log: Log, even: Log, values: Floats) -> Floats:
    times = log.times if log.times is not None else np.arange(len(log)) * (log.dt or 1.0)
    assert even.times is not None
    result = np.empty((len(log), values.shape[1]))
    for own, other in zip(log.segments(), even.segments(), strict=True):
        clock, known = even.times[other], values[other]
        if len(clock) > 1:  # the last row may lie up to a step beyond the even clock
            clock, known = np.append(clock, 2 * clock[-1] - clock[-2]), np.vstack([known, 2 * known[-1] - known[-2]])
        result[own] = np.column_stack([np.interp(times[own], clock, column) for column in known.T])
    return result

"""Which past samples an equation may need, and on which clock: the plans that the search then tries."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.workers import spread
from symplant.dynamics.data.recording import Recording, Taps
from symplant.expr import Expr, variable

_MAX_ROWS = 4_000
_LONGEST_LAG = 60
_LONGEST_STATE_LAG = 12
_MAX_COLUMNS = 600
_FAR_LAGS = (3, 7, 15, 31)
_MAX_PICKS = 12
_WORTHWHILE = 0.015  # the least share of the remaining squared error that earns a lag its place
_WHITE, _ANSWERED = 0.08, 0.3  # correlations of a disturbance: with its own past, and with the next input
_FEEDTHROUGH = 0.2
_STRIDE_RATIO = 4
_LEAST_STEPS = 200  # in the log, at any stride
_BENDING = 0.02  # the error of straight lines between samples that a stride may add, against the state's deviation
_INPUT_KEPT = 0.75  # the share of an input's variance that averaging over a step has to keep
_FEW_STATES = 4  # with more, an equation sees the past of other states only where a linear model asks for it


@dataclass(frozen=True)
class Plan:
    recording: Recording
    taps: tuple[Taps, ...]  # for each state

    def without(self, names: Collection[str]) -> "Plan":
        return replace(self, taps=tuple(tuple(tap for tap in taps if tap.name not in names) for taps in self.taps))


def plans(
    recording: Recording, orders: Mapping[str, int], delays: Mapping[str, int], strided: bool, jobs: int | None
) -> list[Plan]:
    """From short histories to long. What the user has set is the same in all of them."""
    if len(orders) == len(recording.states):
        return [Plan(recording, tuple(_set_taps(recording, orders[state], delays) for state in recording.states))]
    found = []
    for stride in _strides(recording) if strided and not orders and not delays else [1]:
        clocked = replace(recording, stride=stride)
        by_state = spread(partial(_rungs, clocked, orders, delays), recording.states, jobs)
        found += [Plan(clocked, taps) for taps in dict.fromkeys(zip(*by_state, strict=True))]
    return found


def _rungs(recording: Recording, orders: Mapping[str, int], delays: Mapping[str, int], state: str) -> list[Taps]:
    return [_set_taps(recording, orders[state], delays)] * 4 if state in orders else _ladder(recording, state, delays)


def _set_taps(recording: Recording, order: int, delays: Mapping[str, int]) -> Taps:
    return tuple(variable(name, -delays.get(name, 0) - lag) for name in recording.names for lag in range(order))


def _strides(recording: Recording) -> list[int]:
    """Up to three, the longest being that at which the states are still nearly straight between samples."""
    track, longest = recording.track, 1
    stride, noise = 2, None
    while len(rows := replace(recording, stride=stride).rows(1, 8)) >= _LEAST_STEPS * stride:
        rows = rows[:: 1 + len(rows) // _MAX_ROWS]
        middle = track.states[rows + stride // 2]
        bending = np.mean(((track.states[rows] + track.states[rows + stride]) / 2 - middle) ** 2, axis=0)
        noise = bending if noise is None else noise
        averaged = track.read(rows, rows + stride, stride)[:, track.state_count : -1]
        is_smooth = np.all(bending - noise <= _BENDING**2 * middle.var(axis=0))
        if not is_smooth or np.any(averaged.var(axis=0) < _INPUT_KEPT * track.inputs[rows].var(axis=0)):
            break
        longest, stride = stride, 2 * stride
    if longest < _STRIDE_RATIO:
        return [1]
    return sorted({max(1, longest // _STRIDE_RATIO**power) for power in range(3)} | ({1} if longest <= 16 else set()))


def _ladder(recording: Recording, state: str, delays: Mapping[str, int]) -> list[Taps]:
    """Four sets of taps for one equation, from a short history to a long one."""
    firsts, lasts = recording.complete.stretches
    lengths = (lasts - firsts) // recording.stride
    typical = int(np.sum(lengths**2) / max(np.sum(lengths), 1))
    longest = int(min(_LONGEST_LAG, typical // 5, lengths.sum() // 15, _MAX_COLUMNS // len(recording.names)))
    picks = _telling_taps(recording, state, longest, delays)
    inputs = [tap for tap in picks if tap.name in recording.inputs]
    dead = {name: next((-tap.shift for tap in inputs if tap.name == name), 0) for name in recording.inputs}
    dead |= delays

    def rung(own: int, others: int, around: range, extra: list[Expr]) -> Taps:
        taps = [variable(name, -lag) for name in recording.states for lag in range(own if name == state else others)]
        for name in recording.inputs:
            earliest = delays.get(name, min(dead[name], 0))
            moved = range(len(around)) if name in delays else around
            taps += [variable(name, -max(dead[name] + lag, earliest)) for lag in moved]
        within = [tap for tap in taps + extra if -tap.shift <= max(longest, delays.get(tap.name, 0))]
        return tuple(sorted(set(within), key=repr))

    others = 2 if len(recording.states) <= _FEW_STATES else 1
    ahead = [tap for tap in picks if tap.shift > 0]
    # Slow modes hide under the noise of neighbouring samples, and show in samples ever further apart.
    drivers = dict.fromkeys(tap.name for tap in inputs[:4])
    far = [variable(state, -lag) for lag in _FAR_LAGS]
    far += [variable(name, -max(dead[name], 0) - lag) for name in drivers for lag in _FAR_LAGS]
    return [
        rung(1, 1, range(1), ahead),
        rung(2, others, range(-1, 2), ahead),
        rung(4, others, range(-2, 3), [tap for tap in picks if tap in inputs or tap.shift > -5] + ahead),
        rung(2, others, range(-1, 2), ahead + picks[:4] + far),
    ]


def _telling_taps(recording: Recording, state: str, longest: int, delays: Mapping[str, int]) -> list[Expr]:
    """The taps that a linear model picks one by one, beyond the state's own last samples.

    An input also competes by its magnitude, for sensors that rectify.
    """
    rows = recording.rows(longest + 1, 2)
    rows = rows[:: 1 + len(rows) // _MAX_ROWS]
    if len(rows) < 20:
        return []
    own = [variable(state, -lag) for lag in range(min(longest + 1, 2))]
    taps = [variable(name, -lag) for name in recording.states for lag in range(min(longest, _LONGEST_STATE_LAG) + 1)]
    driving = [variable(name, -lag) for name in recording.inputs for lag in range(delays.get(name, 0), longest + 1)]
    taps += driving + driving
    columns = recording.read(taps, rows)
    columns[len(taps) - len(driving) :] = np.abs(columns[len(taps) - len(driving) :])
    target = recording.changes(rows)[:, recording.states.index(state)]
    known = np.vstack([np.ones(len(rows)), recording.read(own, rows)])
    chosen = _forward_selection(known, columns, target)
    picks = list(dict.fromkeys(taps[place] for place in chosen))
    free = [name for name in recording.inputs if name not in delays and recording.stride == 1]
    known = np.vstack([known, columns[chosen]])
    return picks + [variable(name, 1) for name in free if _feeds_through(recording, name, rows, known, target)]


def _forward_selection(known: Floats, columns: Floats, target: Floats) -> list[int]:
    whole = np.sum((columns - columns.mean(axis=1, keepdims=True)) ** 2, axis=1)
    basis = np.linalg.qr(known.T)[0]
    columns, residual = columns - columns @ basis @ basis.T, target - basis @ (target @ basis)
    chosen: list[int] = []
    worthwhile = max(_WORTHWHILE, 12 / len(target))
    while len(chosen) < _MAX_PICKS and residual @ residual > 1e-20 * (target @ target):
        lengths = np.einsum("ij,ij->i", columns, columns)
        gains = np.where(lengths > 1e-12 * whole, (columns @ residual) ** 2 / np.maximum(lengths, 1e-300), 0.0)
        best = int(np.argmax(gains * (whole > 0)))
        if gains[best] <= worthwhile * (residual @ residual):
            break
        direction = columns[best] / np.sqrt(lengths[best])
        columns -= np.outer(columns @ direction, direction)
        residual = residual - direction * (residual @ direction)
        chosen.append(best)
    return chosen


def _feeds_through(recording: Recording, name: str, rows: Ints, known: Floats, target: Floats) -> bool:
    """Whether the input of the predicted row acts on that row.

    Under feedback that input also tells the state, since the controller has just reacted to it. But then it
    pulls against the input's true effect, which is the one a row earlier, and it follows from the states.
    """
    now, following = recording.read([variable(name), variable(name, 1)], rows)
    others = np.array([column for column in known if not np.array_equal(column, now)])
    without, earlier_effect = _least_squares([*others, now], target)
    with_it, own_effect = _least_squares([*others, now, following], target)
    if not (with_it < (1 - _FEEDTHROUGH) * without and without > 1e-20 * (target @ target)):
        return False
    lags = min(_LONGEST_STATE_LAG, int(np.min(rows - recording.complete.extent(rows)[0])))
    past = [np.ones(len(rows)), *recording.read([variable(name, -lag) for lag in range(lags + 1)], rows)]
    states = recording.read([variable(state) for state in recording.states], rows)
    is_fed_back = _least_squares([*past, *states], following)[0] < 0.98 * _least_squares(past, following)[0]
    return bool(earlier_effect * own_effect > 0 or not is_fed_back)


def is_disturbed_loop(plans: Sequence[Plan]) -> bool:
    """Whether the inputs answer to white disturbances of the states, as they do under a regulator.

    Simulating with such inputs counts the controller's answer without its cause, which favours false models.
    One-step error has no such bias, and with white disturbances it is the better measure anyway.
    """
    recording = replace(plans[0].recording, stride=1, continuous=False)
    rows = recording.rows(2, 2)[:_MAX_ROWS]
    if not recording.inputs or len(rows) < 200 or any(tap.shift > 0 for taps in plans[-1].taps for tap in taps):
        return False
    past = recording.read([variable(name, -lag) for name in recording.names for lag in range(2)], rows)
    basis = np.linalg.qr(np.vstack([np.ones(len(rows)), past]).T)[0]
    following = recording.read([variable(name, 1) for name in recording.names], rows)
    surprises = following - following @ basis @ basis.T
    sizes = np.linalg.norm(surprises, axis=1, keepdims=True)
    surprises = np.where(
        sizes > 1e-6 * np.linalg.norm(following, axis=1, keepdims=True), surprises / (sizes + 1e-300), 0
    )
    states, inputs = np.split(surprises, [len(recording.states)])
    echoes = [np.sum(states[:, lag:] * states[:, :-lag], axis=1) for lag in range(1, 5)]
    return bool(np.abs(echoes).max() < _WHITE and np.abs(states @ inputs.T).max() > _ANSWERED)


def _least_squares(columns: list[Floats], target: Floats) -> tuple[float, float]:
    """The squared error, and the sign of the last column's weight."""
    scaled = np.array(columns) / np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1e-300)
    weights = np.linalg.lstsq(scaled.T, target, rcond=1e-10)[0]
    return float(np.sum((target - weights @ scaled) ** 2)), float(np.sign(weights[-1]))

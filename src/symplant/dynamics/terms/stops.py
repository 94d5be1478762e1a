"""End stops: levels that a state is driven against and does not pass."""

from dataclasses import replace
from itertools import compress

import numpy as np

from symplant.dynamics.data.recording import Recording, order_of
from symplant.dynamics.multistep.sketch import Limit, Sketch, sum_of

_LEAST_STAY = 8  # rows
_SELDOM = 0.1
_PRESSURE = 0.05  # of the state's usual step


def end_stops(recording: Recording) -> tuple[Limit, ...]:
    """The extremes that a state runs into and then stays at exactly, while its inputs go on changing."""
    rows, track = recording.rows(2), recording.track
    if recording.continuous or len(rows) == 0:
        return ()
    stops = []
    for state, name in enumerate(recording.states):
        before, now, after = (track.states[rows + shift * recording.stride, state] for shift in (-1, 0, 1))
        for op, level in (("max", now.min()), ("min", now.max())):
            stays = (now == level) & (after == level)
            if name not in recording.periods and _LEAST_STAY <= np.count_nonzero(stays) < len(rows) / 2:
                is_pushed = np.ptp(track.inputs[rows[stays]], axis=0).any()
                stops += [Limit(state, op, float(level))] * bool(is_pushed and np.any(stays & (before != level)))
    return tuple(stops)


def restless_states(recording: Recording) -> frozenset[str]:
    """Those whose reading hardly ever repeats between its extremes, so that a stay at one is no accident."""
    rows = recording.rows(1)
    now, after = recording.track.states[rows], recording.track.states[rows + 1]
    is_inside = (now > now.min(axis=0, initial=np.inf)) & (now < now.max(axis=0, initial=-np.inf))
    is_restless = np.sum(is_inside & (now == after), axis=0) < _SELDOM * np.sum(is_inside, axis=0)
    return frozenset(compress(recording.states, is_restless))


def with_pressed_stops(sketch: Sketch, recording: Recording) -> Sketch:
    """Without the stops at which its equations have the state at rest anyway.

    A machine that only happened to park at its furthest point has met no wall.
    """
    recording = replace(recording, stride=sketch.frame.stride)

    def is_pressed(limit: Limit) -> bool:
        change = sum_of(sketch.of_state(limit.state))
        rows, levels = recording.rows(order_of(change.variables())), recording.track.states[:, limit.state]
        steps = levels[rows + recording.stride] - levels[rows]
        expected = recording.evaluate([change], rows[(levels[rows] == limit.level) & (steps == 0)])[0]
        return bool(len(rows) and np.count_nonzero(np.abs(expected) > _PRESSURE * steps.std()) >= _LEAST_STAY / 2)

    return replace(sketch, limits=tuple(filter(is_pressed, sketch.limits)))

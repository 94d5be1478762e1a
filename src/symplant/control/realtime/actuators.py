"""What the inputs may be: within their ranges and rates, on their levels, or as they were measured."""

from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inlined, inner
from symplant.control.realtime.schedule import Schedule
from symplant.realtime.algebra import Counters, Memory, clip


class Actuators(NamedTuple):
    low: Floats
    high: Floats
    largest_moves: Floats
    reserve: float  # of the room and of the moves of each input: what is not counted on beyond the present step
    forecasts: Schedule  # of the measured inputs
    forecast_columns: Ints  # for each input; -1 for one that the controller sets
    switched: Ints  # the inputs that have levels
    levels: Floats  # (switched, most levels), rising, with the last one repeated
    dwells: Ints  # the fewest steps for which each of those keeps a level
    waits: Counters  # the steps for which it still has to
    steady: Memory  # the inputs from which that room is measured
    uses_reserve: Counters  # whether a run counts on it after all, and on the margins of the limits


@inlined
def is_measured(a: Actuators, j: int) -> bool:
    return len(a.forecasts.defaults) > 0 and a.forecast_columns[j] >= 0


@inlined
def limited(a: Actuators, j: int, wanted: float, last: float, step: int) -> float:
    """So many steps from now: within the largest move from its last value, and above all within its range."""
    if len(a.forecasts.defaults) > 0 and a.forecast_columns[j] >= 0:
        return a.forecasts.rows[min(step, len(a.forecasts.rows) - 1), a.forecast_columns[j]]
    share = usable_share(a, step)
    moved = clip(wanted, last - share * a.largest_moves[j], last + share * a.largest_moves[j])
    if share == 1:
        return clip(moved, a.low[j], a.high[j])
    low, high = a.steady[j] + share * (a.low[j] - a.steady[j]), a.steady[j] + share * (a.high[j] - a.steady[j])
    return clip(clip(moved, low, high), last - a.largest_moves[j], last + a.largest_moves[j])


@inlined
def usable_share(a: Actuators, step: int) -> float:
    """A plant that is stopped with all that the inputs have is lost to the least noise, so some is kept back."""
    return 1 - a.reserve if a.reserve > 0 and step > 0 and a.uses_reserve[0] == 0 else 1.0


@inner
def level_below(levels: Floats, value: float) -> int:
    """The place of the lower one of the two levels that the value lies between."""
    place = 0
    for i in range(1, len(levels) - 1):
        if levels[i] <= value and levels[i] < levels[i + 1]:
            place = i
    return place


@inner
def nearest_level(levels: Floats, value: float) -> float:
    place = level_below(levels, value)
    return levels[place] if 2 * value <= levels[place] + levels[place + 1] else levels[place + 1]


@inner
def switch(a: Actuators, last: Floats, inputs: Floats) -> None:
    """Put each input that has levels on the nearest one, unless it has to dwell on the last."""
    for place in range(len(a.switched)):
        j = a.switched[place]
        inputs[j] = nearest_level(a.levels[place], last[j] if a.waits[place] > 0 else inputs[j])
        if a.waits[place] > 0:
            a.waits[place] -= 1
        elif inputs[j] != last[j]:
            a.waits[place] = a.dwells[place] - 1

"""What a caller gives for now and for the steps to come: goals, forecasts, prices and limits."""

from typing import NamedTuple

from symplant.base.arrays import Floats
from symplant.base.compiling import inner, kernel
from symplant.realtime.algebra import Counters, Memory

_NOT_GIVEN, _GIVEN, _REFUSED = range(3)


class Schedule(NamedTuple):
    """It has a column for each signal, and a row for each step that the controller looks ahead to."""

    defaults: Floats  # the task's values, which hold until others are given
    bounds: Floats  # (columns, 2): of the values that can be meant
    coming: Memory
    standing: Counters
    rows: Memory  # those of this sample


@kernel
def set_column(schedule: Schedule, column: int, values: Floats, count: int) -> None:
    """From now on, one value a step. The last one stays, and one that cannot be meant is that before it."""
    last = schedule.defaults[column] if schedule.standing[column] == _NOT_GIVEN else schedule.coming[0, column]
    schedule.standing[column] = _REFUSED
    for row in range(len(schedule.coming)):
        if row < count and values[row] >= schedule.bounds[column, 0] and values[row] <= schedule.bounds[column, 1]:
            last = values[row]
            if row == 0:
                schedule.standing[column] = _GIVEN
        schedule.coming[row, column] = last


@inner
def advance(schedule: Schedule) -> None:
    """Write the rows of this sample, and move the coming ones one step nearer."""
    for column in range(len(schedule.defaults)):
        is_given = schedule.standing[column] != _NOT_GIVEN
        for row in range(len(schedule.rows)):
            schedule.rows[row, column] = schedule.coming[row, column] if is_given else schedule.defaults[column]
            schedule.coming[row, column] = schedule.coming[min(row + 1, len(schedule.rows) - 1), column]


@inner
def lacks_a_value(schedule: Schedule) -> bool:
    """Whether a column was never given, or was last given a present value that cannot be meant."""
    lacking = 0
    for column in range(len(schedule.defaults)):
        lacking += schedule.standing[column] != _GIVEN
    return lacking > 0

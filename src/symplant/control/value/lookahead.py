"""The greedy step: try every action on the model, and take the one with the best reward and value."""

from typing import Any, NamedTuple, cast

import numba
import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.control.value.grid import Grid
from symplant.control.value.kernels import ACTION, REWARD, SUCCESSOR, LookaheadCode, choose
from symplant.control.value.process import Process
from symplant.expr import Expr, number
from symplant.expr.fusing import fused_program
from symplant.expr.program import Program

Value = Expr | Program | Grid  # a value function of the coordinates

_COLUMNS = 256  # at a time, so that every node's values stay in the processor's cache
_VECTOR = 16  # columns come in multiples of this, which leaves vectorised loops no remainder


class Rollout(NamedTuple):
    states: Floats  # (steps + 1, starts, axes)
    actions: Ints  # (steps, starts)
    rewards: Floats  # (steps, starts); NaN where the model gave no number


class Lookahead:
    """It holds scratch memory, so each thread needs its own. A grid's values are shared, not copied."""

    def __init__(self, process: Process, value: Value, actions: Floats | None = None, one_state: bool = False):
        actions = process.actions if actions is None else actions
        axes, step = len(process.axes), process.step_program
        states = 1 if one_state else max(1, _COLUMNS // len(actions))
        columns = -(-states * len(actions) // _VECTOR) * _VECTOR
        # One more row holds the rewards.
        step_rows = _rows(np.append(step.nodes["value"], 0.0), columns)
        step_rows[axes : step.inputs] = np.resize(actions, (columns, actions.shape[1])).T
        leaves = [axis.leaf for axis in process.axes]
        if isinstance(value, Grid):
            grid, formula = value, fused_program([number(0)], leaves)
            value_row, value_rows = 2 * axes, _rows(np.zeros(2 * axes + 2**axes), columns)
        else:
            grid = Grid((np.zeros(0),), np.zeros(0))
            formula = value if isinstance(value, Program) else fused_program([value], leaves)
            value_row, value_rows = int(formula.outputs[0]), _rows(formula.nodes["value"], columns)
        self.code = LookaheadCode(
            *(step.nodes, step.first_operation, step.outputs, step_rows),
            *(formula.nodes, formula.first_operation, value_row, value_rows),
            np.array([(axis.low, axis.high, axis.period) for axis in process.axes], np.float64),
            *(grid.padded_knots, grid.sizes, grid.values.reshape(-1), np.zeros(columns, np.int64)),
            *(len(actions), process.task.discount),
        )

    def choices(self, states: Floats, out: Floats | None = None) -> Floats:
        """For each row of coordinates, the columns that `kernels` names: action, reward, worth and successor."""
        out = np.empty((len(states), SUCCESSOR + states.shape[1])) if out is None else out
        choose(self.code, np.require(states, np.float64, ["C", "W"]), out)
        return out

    def entry_point(self, states: Floats, choices: Floats) -> Any:
        """The machine code of `choose` for just such arrays. Looking it up anew takes a third of a short call."""
        return cast(Any, choose).compile(tuple(map(numba.typeof, (self.code, states, choices))))

    def rollout(self, starts: Floats, steps: int) -> Rollout:
        states, rewards = np.empty((steps + 1, *starts.shape)), np.empty((steps, len(starts)))
        states[0], actions = starts, np.empty(rewards.shape, np.int64)
        for step in range(steps):
            choices = self.choices(states[step])
            states[step + 1], actions[step], rewards[step] = (
                choices[:, SUCCESSOR:],
                choices[:, ACTION],
                choices[:, REWARD],
            )
        return Rollout(states, actions, rewards)


def _rows(values: Floats, columns: int) -> Floats:
    """A row filled with each value. They start on a cache line, so that no vector load straddles two."""
    memory = np.empty(len(values) * columns + 8)
    rows = memory[-memory.ctypes.data % 64 // 8 :][: len(values) * columns].reshape(-1, columns)
    rows[:] = values[:, None]
    return rows

"""Small recursions along a log: what a state would do that the equations do not have yet."""

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.base.compiling import kernel

Singles = np.ndarray[tuple[int, ...], np.dtype[np.float32]]
Complexes = np.ndarray[tuple[int, ...], np.dtype[np.complex128]]


@kernel
def follow(source: Floats, follows: Bools, modes: Complexes, states: Complexes, out: Singles) -> None:
    """The mean over each row of modes that follow a source, and that rest where a recording begins.

    A row of `modes` has the share of the distance to the source that is left after a row, its mean over the row, and
    the factor whose product with the mode has the response as its real part. `states` is room for one value of each.
    """
    for row in range(len(source)):
        for mode in range(len(modes)):
            gap = states[mode] - source[row] + 1e-100 if follows[row] else 0j
            out[mode, row] = source[row] + (modes[mode, 2] * modes[mode, 1] * gap).real
            states[mode] = source[row] + modes[mode, 0] * gap


@kernel
def trail_motion(moves: Floats, follows: Bools, reaches: Floats, out: Singles) -> None:
    """Dahl's state, which follows the moves of each row for about its reach after a reversal."""
    for place in range(len(reaches)):
        state = 0.0
        for row in range(len(moves)):
            before = state if follows[row] else 0.0
            state = (before + moves[row]) / (1 + abs(moves[row]) / reaches[place])
            out[place, row] = (before + state) / 2


@kernel
def run_linear(transition: Floats, drives: Floats, restarts: Bools, states: Floats) -> None:
    """`states[k + 1] = transition @ states[k] + drives[k]`, but for the rows that restart, which keep their states."""
    for row in range(1, len(states)):
        if not restarts[row]:
            for i in range(len(transition)):
                total = drives[row - 1, i]
                for j in range(len(transition)):
                    total += transition[i, j] * states[row - 1, j]
                states[row, i] = total

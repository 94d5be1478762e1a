"""Fuzzy V-iteration (Buşoniu, Ernst, De Schutter and Babuška, Automatica 46, 2010).

Naively: repeat `V[node] = max(reward + discount * V(successor))` over all actions until it settles. The same
fixed point comes sooner if each such pass is followed by cheap sweeps under the actions that it chose, and if
the first passes try only a few actions. Successors are computed anew in each pass, so memory grows with the
grid and not with the actions.
"""

import math

import numpy as np

from symplant.base import progress
from symplant.base.arrays import Floats, Ints
from symplant.base.errors import SymplantError, warn
from symplant.base.workers import interrupted, spread, worker_count
from symplant.control.value.axes import mesh
from symplant.control.value.grid import Grid
from symplant.control.value.kernels import SUCCESSOR, WORTH, locate, sweep
from symplant.control.value.lookahead import Lookahead
from symplant.control.value.probing import reward_span
from symplant.control.value.process import Process
from symplant.expr import number

MAX_BYTES = 2 * 10**9
MAX_GRID_AXES = 12
_TRANSITIONS = 10_000_000  # a default grid has about this many pairs of a point and an action
_MAX_DEFAULT_NODES = 400_000
_FEWEST_POINTS, _MOST_POINTS = 7, 151  # on an axis of a default grid
_USEFUL_POINTS = 11  # with fewer, a formula is the better bet
_PAST_INPUT_POINTS = 5
_SLOW_CORNERS = 2 * 10**9  # values looked up in one pass; a default grid stays below this, and larger ones take minutes
_SETTLED = 0.002  # of the reward's span: the largest change in the last pass
# After this much work it is enough that the mean change is small, and that no point has made a leap.
_AMPLE_TRANSITIONS, _SETTLED_ON_AVERAGE, _LEAP = 8_000_000, 0.02, 10.0
_SWEEPS, _SWEPT = 12, 0.05  # at most, after a pass; and the share of its largest change at which they stop
_RANKS = 4000
_BANDS = 2  # each further one delays what a sweep passes on
_SHARED_CORNERS = 200_000  # values looked up in a sweep; a smaller one is over before threads have started
_MAX_PASSES = 2000
_SLICE_TRANSITIONS = 1_000_000  # between looks at Ctrl-C
_SHARED_TRANSITIONS = 80_000  # a smaller pass is over before threads have started
_TIE_BREAK = 1e-6  # of the reward's span, at the far end of an axis


def fuzzy_iteration(process: Process, effort: float = 1.0, jobs: int | None = None) -> Grid:
    knots = _knots(process, effort)
    nodes, span = mesh(knots), reward_span(process)
    shape = tuple(map(len, knots))
    grid = Grid(knots, np.full(shape, _lowest_value(process, nodes)))
    few = process.coarsened().actions
    stages = [few, process.actions] if 2 * len(few) < len(process.actions) else [process.actions]
    with progress.bar("value iteration", len(stages)) as advance:
        for actions in stages:
            _settle(process, grid, nodes, actions, span, actions is not stages[0], jobs)
            advance()
    if process.task.reward is None:
        # All of the goal is worth the same. A trace of slope makes the policy keep to its middle, not its edge.
        for axis, column in zip(process.axes, nodes.T, strict=True):
            if axis.goal is not None:
                grid.values[...] -= _TIE_BREAK * span * np.abs(axis.error(column) / axis.width).reshape(shape)
    return grid


def suits_a_grid(process: Process) -> bool:
    """Whether the task asks for a grid, or leaves room for a useful one."""
    if any(axis.points is not None for axis in process.axes):
        return True
    return _counts(process, 1.0)[0] >= _USEFUL_POINTS


def _lowest_value(process: Process, nodes: Floats) -> float:
    """From below, the values only rise, so an early stop never promises more than the grid bears out."""
    rewards = Lookahead(process, number(0), process.actions[:1]).choices(nodes)[:, WORTH]
    return float(rewards[np.isfinite(rewards)].min(initial=0.0)) / (1 - process.task.discount)


def _settle(
    process: Process, grid: Grid, nodes: Floats, actions: Floats, span: float, is_warm: bool, jobs: int | None
) -> None:
    table, sizes, knots = grid.values.reshape(-1), grid.sizes, grid.padded_knots
    choices, corners = np.empty((len(nodes), SUCCESSOR + len(sizes))), np.empty(len(nodes), np.int64)
    worth = np.empty(len(nodes))
    workers = worker_count(jobs) if len(nodes) * len(actions) >= _SHARED_TRANSITIONS else 1
    lookaheads = [Lookahead(process, grid, actions) for _ in range(workers)]
    rows = -(-len(nodes) // (workers * math.ceil(len(nodes) * len(actions) / (workers * _SLICE_TRANSITIONS))))

    def choose_share(worker: int) -> None:
        for first in range(worker * rows, len(nodes), workers * rows):
            if not interrupted():
                part = slice(first, first + rows)
                own = lookaheads[worker].choices(nodes[part], choices[part])
                worth[part] = np.where(own[:, WORTH] > -math.inf, own[:, WORTH], table[part])
                locate(knots, sizes, own, corners[part])

    for passes in range(1, _MAX_PASSES + 1):
        spread(choose_share, range(workers), workers)
        if interrupted():
            return
        changes = np.abs(worth - table)
        change = float(changes.max())
        table[:] = worth
        _sweep(grid, choices, corners, process.task.discount, _SWEPT * change, jobs)
        is_ample = passes * len(nodes) * len(actions) > _AMPLE_TRANSITIONS and (is_warm or passes > _SWEEPS)
        is_calm = changes.mean() < _SETTLED_ON_AVERAGE * span * (1 if is_warm else 0.1) and change < _LEAP * span
        if change < _SETTLED * span or (is_ample and is_calm):
            return
    warn(f"the values had not settled after {_MAX_PASSES} passes; a lower discount would help")


def _sweep(grid: Grid, choices: Floats, corners: Ints, discount: float, enough: float, jobs: int | None) -> None:
    """Sweep under fixed choices, until no value moves by `enough`.

    Successors are mostly worth more than their nodes, so from the best node down one sweep does much. A large grid
    is cut into bands of that order, each swept on a copy of its own, so that no result depends on the threads.
    """
    table, sizes = grid.values.reshape(-1), grid.sizes
    # Small integers sort in linear time, and within a rank the nodes keep their order in memory.
    ranks = ((table.max() - table) / (np.ptp(table) or 1.0) * _RANKS).astype(np.uint16)
    count = _BANDS if table.size * 2 ** len(sizes) >= _SHARED_CORNERS else 1
    bands = np.array_split(np.argsort(ranks, kind="stable"), count)

    def sweep_band(band: Ints) -> tuple[float, Floats]:
        own, scratch = table.copy(), np.empty((2, 2 ** len(sizes)))
        return sweep(sizes, choices, corners, band, discount, own, scratch), own[band]

    for _ in range(_SWEEPS):
        swept = spread(sweep_band, bands, jobs)
        for band, (_, values) in zip(bands, swept, strict=True):
            table[band] = values
        if max(moved for moved, _ in swept) < enough or interrupted():
            return


def _knots(process: Process, effort: float) -> tuple[Floats, ...]:
    counts = _counts(process, effort)
    nodes, axes = math.prod(counts), process.axes
    needed = 8 * nodes * (2 * len(axes) + SUCCESSOR + 9)
    is_slow = nodes * len(process.actions) * 2 ** len(axes) > _SLOW_CORNERS * max(effort, 1)
    is_too_large = needed > MAX_BYTES or len(axes) > MAX_GRID_AXES
    if is_too_large or (is_slow and all(axis.points is None for axis in axes)):
        shape = " x ".join(f"{count:,} ({axis.name})" for count, axis in zip(counts, axes, strict=True))
        cost = f"needs {needed / 1e9:,.3g} GB; the limits are {MAX_BYTES // 10**9} GB and {MAX_GRID_AXES} axes"
        raise SymplantError(
            f"a grid of {shape} has {nodes:,} points and "
            + (cost if is_too_large else "would be both coarse and very slow")
            + ". Give fewer points in the task"
            + (
                ", fit the model with fewer hidden states or a lower order"
                if len(axes) > len(process.state_axes)
                else ""
            )
            + ", or use the method value, which needs no grid"
        )
    if is_slow:
        progress.note_once(f"a grid of {nodes:,} points will take minutes or more; Ctrl-C keeps what has been done")
    is_timed = process.task.reward is None
    knots = tuple(axis.knots(count, is_timed or axis.points is None) for axis, count in zip(axes, counts, strict=True))
    for axis, line in zip(process.state_axes, knots, strict=False):
        if is_timed and not np.any(np.abs(axis.error(line)) <= axis.tolerance):
            raise SymplantError(
                f"no point of states.{axis.name} lies within the tolerance of its goal, so the grid never sees the "
                "reward; add the goal to its points, or leave points out"
            )
    return knots


def _counts(process: Process, effort: float) -> list[int]:
    """The task's counts. The axes that it leaves open share what is left of the default size."""
    counts = [len(axis.points) if isinstance(axis.points, tuple) else axis.points or 0 for axis in process.axes]
    pairs = effort * min(_TRANSITIONS / len(process.actions), _MAX_DEFAULT_NODES)
    fair = (pairs / math.prod(filter(None, counts))) ** (1 / max(counts.count(0), 1))
    for place, leaf in enumerate(process.sampled.variables[: len(counts)]):
        if leaf.name in process.task.inputs:
            # A policy favours the levels that are points, so a past input gets all of its levels if there is room.
            levels = len(process.task.inputs[leaf.name])
            counts[place] = max(2, levels if levels <= fair else min(levels, _PAST_INPUT_POINTS))
    room = pairs / math.prod(filter(None, counts))
    each = int(min(max(room ** (1 / max(counts.count(0), 1)), _FEWEST_POINTS), _MOST_POINTS * max(effort, 1) ** 0.5))
    return [count or each | 1 for count in counts]

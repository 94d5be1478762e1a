"""Setting up the real-time integrator for a system, and stepping rows of extended states with it."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import kernel, specialised
from symplant.expr import Expr, number, total, variable
from symplant.expr.calculus import jacobian
from symplant.expr.program import Program
from symplant.realtime.functions import Function, evaluate
from symplant.realtime.integrator import EXPLICIT_STAGES, Motion, Slopes, Tableaus, move
from symplant.realtime.methods import DORMAND_PRINCE, RODAS
from symplant.statespace.dead_times import Pieces
from symplant.statespace.schemes import MAX_HALVINGS, MAX_SUBSTEPS, STEP, Scheme, jump_sizes, one_step, with_sticking
from symplant.statespace.system import System

_SLICE_ROWS = 10_000  # of one call of a kernel, which does not see Ctrl-C
_PROBES = 64
_MOST_ROWS, _AT_CORNERS = 0.9, 30.0  # the rest may cross a corner of the equations, and have so much more error
_NEGLIGIBLE_SLOPE = 1e-10
_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, MAX_SUBSTEPS)
_STAGE_COSTS = {"runge-kutta": 4, "dormand-prince": 6, "rodas": 16}  # in evaluations of the rates


class Accuracy(NamedTuple):
    """What is asked of one step of the integrator, and how many steps a sample may take."""

    tolerance: float = 1e-6
    floors: Floats | float = 1e-14
    attempts: int = 10_000


def new_motion(
    state: Sequence[Expr],
    inputs: Sequence[Expr],
    pieces: Pieces,
    is_continuous: bool,
    accuracy: Accuracy,
    has_transition: bool = False,
) -> Motion:
    arguments, size = [*state, *inputs, *pieces.switches, STEP], len(state)
    sides = with_sticking(tuple(state), pieces.sides) if is_continuous else pieces.sides
    slopes = _slopes(sides if is_continuous else (), state, arguments)
    tangents = (
        slopes if is_continuous and sides == pieces.sides else _slopes(pieces.sides * has_transition, state, arguments)
    )
    jumps = jump_sizes(tuple(state), pieces.sides) if is_continuous and sides != pieces.sides else ()
    integrated, tracked = size * is_continuous, size * has_transition
    return Motion(
        Function.of(arguments, sides),
        slopes,
        tangents,
        is_continuous,
        np.array(pieces.shares),
        np.array(pieces.positions, float),
        accuracy.tolerance,
        np.full(size, accuracy.floors),
        Function.of(arguments, jumps),
        accuracy.attempts,
        _TABLEAUS,
        arguments=np.zeros(len(arguments)),
        state=np.zeros(size),
        rates=np.zeros(size),
        peaks=np.zeros(integrated),
        jump_sizes=np.zeros(len(jumps)),
        increments=np.zeros((EXPLICIT_STAGES, integrated)),
        system=np.zeros((integrated, 2 * integrated)),
        transition=np.zeros((tracked, tracked)),
        exponential=np.zeros((min(integrated, tracked),) * 2),
        series=np.zeros((min(integrated, tracked),) * 2),
        scratch=np.zeros((tracked, tracked)),
    )


def _slopes(sides: Sequence[Expr], state: Sequence[Expr], arguments: Sequence[Expr]) -> Slopes:
    rows, columns, entries = jacobian(sides, state)
    return Slopes(Function.of(arguments, entries), rows, columns, np.zeros(len(entries)))


def _table(*rows: Sequence[float]) -> Floats:
    return np.array([(*row, *[0.0] * (EXPLICIT_STAGES - len(row))) for row in rows])


_TABLEAUS = Tableaus(
    _table(*DORMAND_PRINCE.points, DORMAND_PRINCE.weights, *RODAS.points, RODAS.weights),
    _table(*RODAS.feedback),
    _table(DORMAND_PRINCE.errors, RODAS.errors),
)


class Stepper:
    """One sample of a numeric system. A row has the extended state, the inputs and, with feedthrough, the next ones."""

    def __init__(self, system: System):
        self.system, self.state = system, system.state_vector if system.continuous else []
        self._sides = system.finish if system.continuous else system.next_extended(1.0)
        shifts = range(1 + system.has_feedthrough)
        self.leaves = [*system.extended_state, *(variable(name, shift) for shift in shifts for name in system.inputs)]
        self._pieces = system.pieces._replace(sides=system.pieces.sides[: len(self.state)])
        used = set(Expr("", self._pieces.sides).variables()).difference(self.state)
        self._read = [leaf for leaf in self.leaves if leaf in used]
        places = {leaf: place for place, leaf in enumerate(self.leaves)}
        self.sources = np.array([places[leaf] for leaf in (*self.state, *self._read)], np.int64)
        self.motion = new_motion(self.state, self._read, self._pieces, system.continuous, Accuracy())
        finish = Function.of(self.leaves, self._sides)
        self._arguments = self.motion, finish, self.sources, np.zeros(len(self.sources))
        self._step_rows = specialised(_step_rows, *self._arguments, 1.0, np.zeros((1, 1)))

    def step(self, rows: Floats, seconds: float) -> Floats:
        """The extended states one sample on, which take the place of the old ones in the rows."""
        for first in range(0, len(rows), _SLICE_ROWS):
            self._step_rows(*self._arguments, seconds, rows[first : first + _SLICE_ROWS])
        return rows[:, : len(self.system.extended_state)]

    def single_step(self, seconds: float) -> Callable[[Floats, Floats], Floats]:
        """`step` for one extended state and its inputs, which are held, with the least work around the kernel."""
        rows, size = np.zeros((1, len(self.leaves))), len(self.system.extended_state)
        state, inputs = rows[0, :size], rows[0, size:].reshape(1 + self.system.has_feedthrough, len(self.system.inputs))
        step_rows, arguments = self._step_rows, (*self._arguments, seconds, rows)

        def step(old: Floats, applied: Floats) -> Floats:
            state[...], inputs[...] = old, applied
            step_rows(*arguments)
            return state.copy()

        return step

    def jacobians(self, rows: Floats, seconds: float) -> Floats:
        """(rows, extended state, entries of a row). The variational equations are integrated beside the state."""
        count, width = len(self.state), len(self.sources)
        if not count:
            return np.moveaxis(self._finish.jacobian(rows.T), -1, 0)
        points = np.repeat(rows[:, None, self.sources], width, axis=1)
        directions = np.broadcast_to(np.eye(width), points.shape)
        parts = (part[..., places] for places in (slice(count), slice(count, None)) for part in (points, directions))
        table = np.concatenate(list(parts), axis=2).reshape(-1, 2 * width)
        motion, places = self._variation, np.arange(2 * width)
        unchanged = Function.of([], [])
        for first in range(0, len(table), _SLICE_ROWS):
            _step_rows(motion, unchanged, places, np.zeros(2 * width), seconds, table[first : first + _SLICE_ROWS])
        ends, moved = table.reshape(len(rows), width, -1), rows.copy()
        moved[:, self.sources[:count]] = ends[:, 0, :count]
        slopes = np.moveaxis(self._finish.jacobian(moved.T), -1, 0)
        by_state = slopes[:, :, self.sources[:count]]
        slopes[:, :, self.sources[:count]] = 0.0
        slopes[:, :, self.sources] += by_state @ ends[:, :, count : 2 * count].swapaxes(1, 2)
        return slopes

    @cached_property
    def _finish(self) -> Program:
        return Program.compile(self._sides, self.leaves)

    @cached_property
    def _variation(self) -> Motion:
        """The jumps of `sign` count as flat."""
        leaves, count = [*self.state, *self._read], len(self.state)
        changes = [variable(f" change {place}") for place in range(len(leaves))]
        slopes, terms = jacobian(self._pieces.sides, leaves), [list[Expr]() for _ in self.state]
        for row, column, slope in zip(slopes.rows, slopes.columns, slopes.entries, strict=True):
            terms[row].append(slope * changes[column])
        pieces = self._pieces._replace(sides=(*self._pieces.sides, *map(total, terms)))
        accuracy = Accuracy(floors=np.repeat([Accuracy().floors, _NEGLIGIBLE_SLOPE], count))
        state, inputs = [*self.state, *changes[:count]], [*self._read, *changes[count:]]
        return new_motion(state, inputs, pieces, self.system.continuous, accuracy)


def stepper_of(system: System) -> Stepper:
    """Each thread has its own, since a stepper has memory."""
    return _stepper_of(system, threading.get_ident())


@functools.lru_cache(maxsize=64)
def _stepper_of(system: System, thread: int) -> Stepper:
    return Stepper(system)


@kernel
def _step_rows(motion: Motion, finish: Function, sources: Ints, point: Floats, seconds: float, rows: Floats) -> None:
    for row in range(len(rows)):
        for i in range(len(sources)):
            point[i] = rows[row, sources[i]]
        is_accurate = move(motion, point, seconds)
        for i in range(len(motion.state)):
            rows[row, sources[i]] = point[i] if is_accurate else np.nan
        evaluate(finish, rows[row], rows[row])


def by_fixed_steps(system: System, leaves: Sequence[Expr], rows: Floats, seconds: float) -> Floats:
    """Rows of these variables, with the dynamic states moved one sample on by the system's scheme."""
    program = _fixed_step(tuple(system.state_vector), system.pieces, system.scheme.method, tuple(leaves))
    places = [leaves.index(leaf) for leaf in system.state_vector]
    points = np.vstack([rows.T, np.empty((1 + len(system.pieces.switches), len(rows)))])
    for share, switches in system.fixed_steps:
        points[len(leaves) :] = np.array([share * seconds, *switches])[:, None]
        points[places] = program(points)
    return points[: len(leaves)].T


@functools.lru_cache(maxsize=16)
def _fixed_step(state: tuple[Expr, ...], pieces: Pieces, method: str, leaves: tuple[Expr, ...]) -> Program:
    return Program.compile(one_step(state, pieces.sides, method).states, [*leaves, STEP, *pieces.switches])


def with_scheme(system: System, ranges: Mapping[str, tuple[float, float]], tolerance: float) -> System:
    """With one whose error in a sample is within this share of the ranges. A signal without one is about 1."""
    random = np.random.default_rng(0)
    if not system.continuous:
        return system
    ends = {name: ranges.get(name, (0.0, 1.0)) for name in system.signals + system.inputs}
    low, high = np.transpose([ends[leaf.name] for leaf in stepper_of(system.numeric).leaves])
    sizes = np.array([np.ptp(ends[name]) or 1.0 for name in system.dynamic])
    rows = random.uniform(low, high, (_PROBES, len(low)))
    return replace(system, scheme=cheapest_scheme(system, system.dt or 1.0, rows, tolerance * sizes)[0])


def cheapest_scheme(system: System, seconds: float, rows: Floats, allowed: Floats) -> tuple[Scheme, float]:
    """The scheme of least cost that keeps the error of a sample within what is allowed for each dynamic state.

    `rows` are those of a `Stepper`, and the system's present scheme gives the least number of steps. The result comes
    with its largest ratio of error to allowance. If no scheme brings that down to 1, it is the one that comes nearest.
    """
    # A jump leaves any fixed step an error of the first order, so the steps are chosen for the rest of the equations.
    numeric = system.numeric.substituted(dict.fromkeys(system.numeric.nodes("sign"), number(1)))
    stepper = stepper_of(replace(numeric, quaternion=(), scheme=Scheme()))
    places = stepper.sources[: len(stepper.state)]
    wanted = stepper.step(np.array(rows, order="C"), seconds)[:, places]
    is_finite = np.isfinite(wanted).all(axis=1)
    if not system.continuous or not is_finite.any():
        return system.scheme, 0.0
    # A mode that is at rest in all of the rows shows no error, however unstable the scheme is for it.
    nudged = rows[is_finite]
    nudged[:, places] += 10 * allowed * np.random.default_rng(0).choice([0, 1], (len(nudged), len(places)))
    wanted = stepper.step(nudged.copy(), seconds)[:, places]
    nudged, wanted = (table[np.isfinite(wanted).all(axis=1)] for table in (nudged, wanted))

    def excess(scheme: Scheme) -> float:
        reached = by_fixed_steps(replace(numeric, scheme=scheme), stepper.leaves, nudged, seconds)
        errors = np.abs(reached[:, places] - wanted) / allowed
        ratios = np.maximum(np.quantile(errors, _MOST_ROWS, axis=0), np.sqrt(np.mean(errors**2, axis=0)) / _AT_CORNERS)
        return float(np.nan_to_num(ratios, nan=np.inf, posinf=np.inf).max(initial=0.0))

    tried = {}
    with np.errstate(all="ignore"):
        for scheme in _schemes(system.scheme.substeps):
            tried[scheme] = excess(scheme)
            if tried[scheme] <= 1:
                return scheme, tried[scheme]
    # Twice the error is not worth much more work.
    return next((scheme, ratio) for scheme, ratio in tried.items() if ratio <= 2 * min(tried.values()))


def _schemes(least: int) -> list[Scheme]:
    """By rising cost."""
    counts = [least, *(count for count in _COUNTS if count > least)]
    schemes = [Scheme(method, count) for method, count in product(_STAGE_COSTS, counts)]
    schemes += [Scheme("rodas", *pair) for pair in product(counts[::2], (2, 4, 8, 12, 16, MAX_HALVINGS))]
    return sorted(schemes, key=lambda scheme: _STAGE_COSTS[scheme.method] * len(scheme.shares))

"""A system's Kalman filter on some data: running it, smoothing it, and linearising its errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.estimation.code import Compiled, compiled
from symplant.estimation.data import Data, ragged_range
from symplant.estimation.kernels import COAST, FORK, START, TRACK, Memory, Schedule, Tape, Tuning, run_filter
from symplant.estimation.noise import Noise
from symplant.estimation.tape_kernels import Forcing, Smoothing, run_sensitivities, run_smoother
from symplant.expr import Expr, variable
from symplant.expr.program import program_of
from symplant.statespace.rest import rest_map
from symplant.statespace.schemes import MAX_SUBSTEPS
from symplant.statespace.system import System

ENTRY = np.dtype([("equation", "i8"), ("column", "i8"), ("first", "i8"), ("second", "i8")])
_CHUNK_CELLS = 600_000  # of a Jacobian at a time, so that it stays in the processor's cache
_LEAST_CHUNK = 64


class Column(NamedTuple):
    """A term at the weight zero. For each signal that it acts on, that weight has `gain*body` as its derivative."""

    body: Expr
    gains: tuple[tuple[str, Expr], ...]


@dataclass(frozen=True, eq=False)
class Visits:
    """The order in which the filter visits the rows of some data, and which errors count."""

    data: Data
    rows: Ints
    kinds: Ints

    @classmethod
    def one_step(cls, data: Data) -> "Visits":
        return cls(data, np.arange(len(data)), np.where(data.follows, TRACK, START))

    @classmethod
    def simulating(cls, data: Data, starts: Ints, lengths: Ints) -> "Visits":
        """The filter tracks all rows, and from each of these starts a simulation runs for so many rows."""
        counts = np.ones(len(data), np.int64)
        counts[starts] += lengths
        origin, ahead = ragged_range(counts)
        kinds = np.where(ahead > 1, COAST, np.where(ahead == 1, FORK, np.where(data.follows[origin], TRACK, START)))
        return cls(data, origin + ahead, kinds)

    @cached_property
    def has_simulations(self) -> bool:
        return bool(np.any(self.kinds == FORK))

    @cached_property
    def is_scored(self) -> Bools:
        """(visits, measured signals)."""
        counts = np.isfinite(self.data.measured) & (True if self.data.mask is None else self.data.mask)
        return counts[self.rows] & (self.kinds >= (FORK if self.has_simulations else TRACK))[:, None]

    @cached_property
    def ahead(self) -> Ints:
        """For each visit, how many rows it is into a simulation."""
        return self.rows - np.maximum.accumulate(np.where(self.kinds < FORK, self.rows, 0))


class Filter:
    """The system's equations are compiled once, and are then run with any values and any noise.

    `memory` has past values that the filter is to keep, for columns that the equations do not have yet.
    """

    def __init__(self, system: System, visits: Visits, memory: Sequence[Expr] = (), smooths: bool = False):
        self.system, self.visits, self.compiled = system, visits, compiled(system, memory)
        self.schedule = schedule_of(system, self.compiled, visits)
        self.memory = new_memory(self.compiled)
        self.tape = new_tape(self.compiled, self.schedule, smooths)
        self.coasting, self.weights = np.ones((2, len(system.states)))
        self._last: tuple[bytes, Noise, float] | None = None
        self._rest: Floats | None = None
        self.extra_substeps = 0  # beyond one for each visit, in all runs so far

    def run(self, values: Floats, noise: Noise) -> float:
        """The cost, which is -2 log likelihood. The other methods speak of the last run."""
        key = values.tobytes() + self.coasting.tobytes() + self.weights.tobytes()
        if self._last is None or self._last[0] != key or self._last[1] is not noise:
            self.values, first = values, len(self.compiled.state) + len(self.compiled.taps)
            self.memory.registers[first : first + len(values)] = values
            # The start stays that of the first values, so that the costs of later ones can be compared.
            tuning = tuning_of(
                self.system.with_values(values) if self._rest is None else self.system, self.compiled, noise, self._rest
            )
            self._rest = tuning.rest
            self.extra_substeps += max(int(self.schedule.points[-1]) - len(self.schedule.rows), 0)
            cost = run_filter(
                self.compiled.code,
                self.schedule,
                tuning._replace(coasting=self.coasting, weights=self.weights),
                self.memory,
                self.tape,
            )
            self._last = key, noise, cost if np.isfinite(cost) else np.inf
        return self._last[2]

    @property
    def errors(self) -> Floats:
        """(visits, measured signals): measured less predicted, and NaN where that is not scored."""
        return np.where(self.schedule.is_scored, np.where(self.tape.precisions > 0, self.tape.errors, np.inf), np.nan)

    @property
    def innovations(self) -> Floats:
        """The same in standard deviations, with 0 for NaN."""
        return self.tape.errors * np.sqrt(self.tape.precisions) * self.schedule.is_scored

    def evaluate(self, expressions: Sequence[Expr]) -> Floats:
        """(expressions, visits), at the estimated states."""
        leaves = (*self.compiled.state, *self.compiled.taps, *(variable(own.name) for own in self.system.parameters))
        values = np.broadcast_to(self.values[:, None], (len(self.values), len(self.schedule.rows)))
        points = np.vstack([self.tape.states.T, self.schedule.taps[self.schedule.rows].T, values])
        return program_of(tuple(expressions), leaves)(points)

    def smoothing(self) -> Smoothing:
        size, system = len(self.compiled.state), self.system
        sums = (np.zeros((2, len(names))) for names in (system.dynamic, system.states))
        out = Smoothing(
            *sums, np.empty((len(self.schedule.rows), size)), np.zeros((3, size)), np.zeros((2, size, size))
        )  # type: ignore[call-arg]
        run_smoother(self.compiled.code, self.schedule, self.tape, out)
        return out

    def smoothed_states(self) -> dict[Expr, Floats]:
        """The best estimate of each entry of the state at each row, from all rows. It needs `smooths`."""
        states = self.tape.states + np.einsum("vij,vj->vi", self.tape.covariances, self.smoothing().adjoints)
        return dict(zip(self.compiled.state, states.T, strict=True))

    def jacobian(self, columns: Sequence[Column] = ()) -> Iterator[Floats]:
        """For each scored error, in chunks: its derivatives by the parameters and by the columns, then itself."""
        system, schedule, size = self.system, self.schedule, len(self.compiled.state)
        count = len(system.parameters) + len(columns)
        carried = np.zeros((4, max(size, 1), count))
        per_visit = (count + 1) * max(len(system.states), schedule.points[-1] / len(schedule.rows))
        chunk = max(int(_CHUNK_CELLS / per_visit), _LEAST_CHUNK)
        on_rates, on_outputs = (_Effects(self, names, columns) for names in (system.dynamic, system.outputs))
        for first in range(0, len(schedule.rows), chunk):
            stop = min(first + chunk, len(schedule.rows))
            rows, points = schedule.rows[first:stop], schedule.points[first : stop + 1]
            rates = on_rates.forcing(
                self.tape.midpoints[:, points[0] : points[-1]], np.repeat(rows - 1, np.diff(points))
            )
            outputs = on_outputs.forcing(self.tape.priors[:, first:stop], rows)
            result = np.empty((np.count_nonzero(schedule.is_scored[first:stop]), count + 1))
            run_sensitivities(
                self.compiled.code, schedule, self.tape, rates, outputs, self.weights, first, stop, carried, result
            )
            yield result

    def normal_equations(self, columns: Sequence[Column] = (), edges: Ints | None = None) -> Floats:
        """`[J r].T @ [J r]` for each block of scored errors. A column that is not finite becomes one of zeros."""
        edges = np.array([0, np.count_nonzero(self.schedule.is_scored)]) if edges is None else edges
        count, done = len(self.system.parameters) + len(columns) + 1, 0
        grams = np.zeros((len(edges) - 1, count, count))
        with np.errstate(all="ignore"):
            for rows in self.jacobian(columns):
                cuts = np.clip(edges - done, 0, len(rows)).tolist()
                for gram, start, stop in zip(grams, cuts, cuts[1:], strict=False):
                    if stop > start:
                        gram += rows[start:stop].T @ rows[start:stop]
                done += len(rows)
            is_wild = ~(np.einsum("bii->i", grams) < 1e250)
        grams[:, is_wild], grams[:, :, is_wild] = 0.0, 0.0
        return grams


class _Effects:
    """The derivatives of some signals' right sides by the parameters and by the columns."""

    def __init__(self, source: Filter, names: tuple[str, ...], columns: Sequence[Column]):
        system, self._source = source.system, source
        parameters = (variable(parameter.name) for parameter in system.parameters)
        leaves = (*source.compiled.state, *source.compiled.taps, *parameters)
        self._sides = program_of(tuple(system[name] for name in names), leaves)
        places = {name: place for place, name in enumerate(names)}
        series: dict[Expr, int] = {}
        entries = [
            (places[name], place, series.setdefault(column.body, len(series)), series.setdefault(gain, len(series)))
            for place, column in enumerate(columns, len(system.parameters))
            for name, gain in column.gains
            if name in places
        ]
        self._entries = np.array(entries, ENTRY)
        self._used = [leaves.index(leaf) for leaf in Expr("", tuple(series)).variables()]
        self._series = program_of(tuple(series), tuple(leaves[place] for place in self._used))

    def forcing(self, states: Floats, rows: Ints) -> Forcing:
        source = self._source
        if len(self._sides.outputs) == 0:
            return Forcing(self._entries, np.empty((0, 0)))
        values = np.broadcast_to(source.values[:, None], (len(source.values), len(rows)))
        points = np.vstack([states, source.schedule.taps[rows].T, values])
        equations, parameters, derivatives = self._sides.sparse_jacobian(points, len(points) - len(values))
        own, count = np.empty(len(equations), ENTRY), len(self._series.outputs)
        own["equation"], own["column"] = equations, parameters - (len(points) - len(values))
        own["first"], own["second"] = count + 1 + np.arange(len(equations)), count
        series = np.vstack([self._series(points[self._used]), np.ones(len(rows)), derivatives])
        return Forcing(np.concatenate([own, self._entries]), series)


def schedule_of(system: System, form: Compiled, visits: Visits) -> Schedule:
    data, rows = visits.data, visits.rows
    taps = np.empty((len(data), len(form.taps)))
    for column, tap in zip(taps.T, form.taps, strict=True):
        column[:] = data.column(tap)
    is_missing = np.isnan(taps)
    is_blind = np.zeros(len(data), bool)
    if is_missing.any():
        is_blind |= is_missing[:, [tap in system.variables() for tap in form.taps]].any(axis=1)
        held = np.maximum.accumulate(np.where(is_missing, 0, np.arange(len(data))[:, None]), axis=0)
        taps = np.nan_to_num(np.take_along_axis(taps, held, axis=0))
    if system.order > 1:
        is_blind |= data.shifted_rows(1 - system.order) < data.row_extents[0]
    substeps = (visits.kinds != START).astype(np.int64)
    if system.continuous and system.longest_step:
        substeps *= np.clip(np.ceil(data.steps[rows - 1] / system.longest_step - 0.05), 1, MAX_SUBSTEPS).astype(
            np.int64
        )
    is_scored = visits.is_scored & ~(is_blind[rows - 1] & (visits.kinds == TRACK))[:, None]
    measured, steps = np.ascontiguousarray(data.measured), np.ascontiguousarray(data.steps)
    return Schedule(rows, visits.kinds, np.append(0, np.cumsum(substeps)), measured, taps, steps, is_blind, is_scored)


def tuning_of(system: System, form: Compiled, noise: Noise, rest: Floats | None = None) -> Tuning:
    known = system.states + system.inputs
    if rest is None:
        rest, of_hidden = (
            np.zeros((len(form.state), 1 + len(known))),
            rest_map(system, noise.usual, reads_outputs=False),
        )
        for row, leaf in zip(rest, form.state, strict=True):
            if leaf.name in system.hidden:
                row[:] = of_hidden[system.hidden.index(leaf.name)]
            else:
                row[1 + known.index(leaf.name)] = 1.0
    variances, count = noise.variances(system), len(system.dynamic)
    start, usual = [noise.start[leaf.name] for leaf in form.state], [noise.usual[name] for name in known]
    return Tuning(
        variances[:count],
        variances[count:],
        np.array(start, float),
        rest,
        np.array(usual, float),
        *np.ones((2, len(system.states))),
    )


def new_memory(form: Compiled) -> Memory:
    size, registers = len(form.state), len(form.registers)
    return Memory(
        *(np.zeros((2, size)), np.zeros((size, size)), np.zeros(len(form.code.sensors), bool)),
        *(form.registers.copy(), np.zeros(registers), np.zeros((4, size)), np.zeros((3, size, size))),
        np.zeros((3, registers)),
    )


def new_tape(form: Compiled, schedule: Schedule, smooths: bool = False) -> Tape:
    code, size, visits, points = form.code, len(form.state), len(schedule.rows), int(schedule.points[-1])
    return Tape(
        *(np.empty(visits, np.int64), np.empty((size, points)), np.empty((points, len(code.rates.results), size))),
        *(np.empty((size, visits)), np.empty((visits, size)), np.empty((visits * smooths, size, size))),
        *(np.empty((visits, len(code.outputs.results), size)), np.empty((visits, len(code.sensors), size))),
        *(np.empty((visits, len(code.sensors))), np.empty((visits, len(code.sensors)))),
    )

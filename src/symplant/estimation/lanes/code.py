"""A system as instructions for the filter's kernels, with the places of its derivatives. Nothing is compiled for it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints, Records
from symplant.estimation.held_inputs import taps_of
from symplant.estimation.lanes.assembly import ADD_PRODUCT, MOVING, Assembler, Instructions, Section, records_of
from symplant.estimation.lanes.products import (
    ADVANCES,
    NUMBERS,
    STAGES,
    Places,
    Sparse,
    Sums,
    plan_of,
    relocated,
    sparse_of,
)
from symplant.estimation.observer import readings_of
from symplant.expr import Expr, number, total, variable
from symplant.expr.calculus import gradient
from symplant.expr.kernels import MUL, SUB
from symplant.expr.tree import DELAY
from symplant.realtime.methods import CLASSICAL, RODAS
from symplant.statespace.schemes import STEP, one_step, with_sticking
from symplant.statespace.system import System

DIFFERENCE, EXPLICIT, IMPLICIT = range(3)  # how the state moves
_ONE = number(1)
_SPANS = tuple(share * STEP for share in (*ADVANCES, *CLASSICAL.weights[::-1]))
_FACTORS = (*map(number, NUMBERS), *_SPANS[:STAGES], *(_ONE / span for span in _SPANS[: STAGES - 1]))


class Code(NamedTuple):
    """The registers begin with the state, the step's length, the taps of the motion and of the outputs, and the
    parameters."""

    instructions: Records
    reading: int  # where those of the readings begin. The earlier ones depend on the parameters alone
    moving: int  # and where those of a step begin
    method: int
    later: Places  # the state after a step
    errors: Places  # the estimates of its errors
    speeds: Sums  # for each entry, the products of the derivatives between it and the others, both ways
    of_step: Sums
    of_row: Sums
    derivatives: int  # the first of the packed matrices
    packed: int  # their size
    transition: Sparse
    transposed: Sparse
    mirrors: Places
    readings: Places
    reading_slopes: Places  # their derivatives by the state, and then by the parameters
    by_reading: Sparse  # of those by the state
    quaternion: Places


class Compiled(NamedTuple):
    code: Code
    registers: Floats  # with the numbers filled in
    motion_taps: tuple[Expr, ...]
    output_taps: tuple[Expr, ...]
    first_parameter: int
    forced_lines: Ints  # of the packed derivatives by the parameters, and then of those of the readings
    forced_columns: Ints


def compiled(system: System, is_stiff: bool, is_cut: bool) -> Compiled:
    """`is_cut` says whether rows are cut where a delayed input changes."""
    safe, state = system.with_safe_roots, tuple(system.state_vector)
    method = DIFFERENCE if not system.continuous else IMPLICIT if is_stiff else EXPLICIT
    parameters = tuple(variable(parameter.name) for parameter in system.parameters)
    quaternion = tuple(map(system.dynamic.index, system.quaternion))
    return _compiled(
        safe.motion, tuple(readings_of(safe)), state, system.inputs, parameters, quaternion, method, is_cut
    )


@functools.lru_cache(maxsize=256)
def _compiled(
    motion: tuple[Expr, ...],
    readings: tuple[Expr, ...],
    state: tuple[Expr, ...],
    inputs: tuple[str, ...],
    parameters: tuple[Expr, ...],
    quaternion: tuple[int, ...],
    method: int,
    is_cut: bool,
) -> Compiled:
    motion_taps, output_taps = taps_of(motion, inputs), taps_of(readings, inputs)
    motion, held = _with_dead_times(motion, motion_taps, is_cut)
    read = {tap: variable(f" read {place}") for place, tap in enumerate(output_taps)}
    readings, errors = tuple(side.substitute(read) for side in readings), list[Expr]()
    if method == IMPLICIT:
        later, errors = one_step(state, motion, RODAS)
        motion = tuple(later)
    elif method == EXPLICIT:
        motion = with_sticking(state, motion)
    size, columns = len(state), {leaf: place for place, leaf in enumerate((*state, *parameters))}
    moves, reads = _slopes(motion, columns), _slopes(readings, columns)
    reads = dict(sorted(reads.items(), key=lambda item: item[0][1] >= size))
    assembler = Assembler(state, [STEP, *held, *read.values()], parameters)
    sensing = assembler.section(readings, list(reads.values()))
    moving = assembler.section((*motion, *errors, *_FACTORS, *_SPANS[STAGES - 1 :]), list(moves.values()))
    step = (_explicit_step if method == EXPLICIT else _written_step)(
        moving, np.array(assembler.levels), size, len(errors)
    )
    plan = plan_of(tuple(moves), size, len(columns), method == EXPLICIT, method != DIFFERENCE)
    factors = moving.results[size + len(errors) :][: len(_FACTORS)]
    registers = np.concatenate([factors, step.slopes.ravel(), step.room + np.arange(plan.room)]).astype(np.uint32)
    start = [*assembler.fixed, *sensing.held, *sensing.moving, *sensing.for_slopes]
    read_lines, read_columns = np.array(list(reads), np.int64).reshape(-1, 2).T
    is_by_state, sensed = read_columns < size, np.zeros((len(readings), size), bool)
    sensed[read_lines[is_by_state], read_columns[is_by_state]] = True
    code = Code(
        records_of(np.vstack([_table(start + moving.held), step.instructions])),
        len(assembler.fixed),
        len(start),
        method,
        step.later.astype(np.uint32),
        step.errors.astype(np.uint32),
        _speeds(list(moves) if method == EXPLICIT else [], step.slopes[min(1, len(step.slopes) - 1)], size),
        relocated(plan.of_step, registers),
        relocated(plan.of_row, registers),
        step.room,
        len(plan.transition.places) + len(plan.lines),
        plan.transition,
        plan.transposed,
        plan.mirrors,
        sensing.results.astype(np.uint32),
        sensing.slopes.astype(np.uint32),
        sparse_of(sensed),
        np.array(quaternion, np.uint32),
    )
    numbers = np.zeros(step.room + plan.room)
    numbers[: len(assembler.numbers)] = assembler.numbers
    forced = (
        np.append(plan.lines, size + read_lines[~is_by_state]),
        np.append(plan.columns, read_columns[~is_by_state] - size),
    )
    return Compiled(code, numbers, motion_taps, output_taps, size + 1 + len(held) + len(read), *forced)


def _slopes(sides: Sequence[Expr], columns: dict[Expr, int]) -> dict[tuple[int, int], Expr]:
    """By line and column, in that order."""
    found = {
        (line, columns[leaf]): slope
        for line, side in enumerate(sides)
        for leaf, slope in gradient(side).items()
        if leaf in columns
    }
    return {place: found[place] for place in sorted(found)}


class _Step(NamedTuple):
    instructions: Ints  # (count, 5)
    later: Ints
    errors: Ints
    slopes: Ints  # (stages, derivatives)
    room: int  # the first register that it leaves free


def _written_step(section: Section, levels: Ints, size: int, errors: int) -> _Step:
    """A difference equation, or an implicit step that has been written out with the estimates of its errors.

    Results are copied, since one that is an entry of the old state would be overwritten with that state.
    """
    later, one = len(levels) + np.arange(size), section.results[size + errors]
    table = np.vstack(
        [_table(section.moving + section.for_slopes), _each(MUL, later, section.results[:size], one, one)]
    )
    return _Step(table, later, section.results[size : size + errors], section.slopes[None], len(levels) + size)


def _explicit_step(section: Section, levels: Ints, size: int, errors: int) -> _Step:
    """Classical Runge-Kutta, with a bank of registers for each stage and one for the new state.

    The rates at the new state give a solution of the third order to compare with.
    """
    banks = np.arange(len(levels)) + len(levels) * np.arange(STAGES + 1)[:, None] * (levels == MOVING)
    state, rates, factors = banks[:, :size], banks[:, section.results[:size]], section.results[size:]
    advances, weights = factors[len(NUMBERS) :], factors[::-1]
    source, differences = _table(section.moving + section.for_slopes), banks.size + np.arange(size)
    copies = np.concatenate(
        [np.broadcast_to(source[:, :1], (STAGES + 1, len(source), 1)), banks[:, source[:, 1:]]], axis=2
    )
    parts = []
    for stage in range(STAGES):
        parts += [copies[stage], _each(ADD_PRODUCT, state[-1], weights[stage], rates[stage], state[-1 if stage else 0])]
        if stage < STAGES - 1:
            parts.append(_each(ADD_PRODUCT, state[stage + 1], advances[stage], rates[stage], state[0]))
    parts += [
        copies[-1, : len(section.moving)],
        _each(SUB, differences, rates[-2], rates[-1], 0),
        _each(MUL, differences, differences, weights[STAGES - 1], 0),
    ]
    return _Step(np.vstack(parts), state[-1], differences, banks[:STAGES, section.slopes], banks.size + size)


def _table(instructions: Instructions) -> Ints:
    return np.array(instructions, np.int64).reshape(-1, 5)


def _each(op: int, results: Ints, left: Ints | int, right: Ints | int, addend: Ints | int) -> Ints:
    table = np.empty((5, len(results)), np.int64)
    table[0], table[1], table[2], table[3], table[4] = op, results, left, right, addend
    return table.T


def _speeds(places: list[tuple[int, int]], registers: Ints, size: int) -> Sums:
    """Such products measure the speeds of the modes, whatever the units of the states."""
    found = dict(zip(places, registers.tolist(), strict=False))
    pairs = [
        (line, register, found[column, line]) for (line, column), register in found.items() if (column, line) in found
    ]
    lines, lefts, rights = np.array(pairs, np.uint32).reshape(-1, 3).T.copy()
    return Sums(lines[:0], lines[:0], lines.searchsorted(np.arange(size + 1)).astype(np.uint32), lefts, rights)


def _with_dead_times(
    motion: tuple[Expr, ...], taps: Sequence[Expr], is_cut: bool
) -> tuple[tuple[Expr, ...], list[Expr]]:
    """In terms of the values that are held over a piece of a row: those of the taps, and then `Held.slopes`.

    A dead time less its present length is zero, and brings in the derivative by it: through the tap itself or,
    if rows are cut, through the length of the piece, which acts as a factor on all rates.
    """
    delays = [tap for tap in taps if tap.op == DELAY]
    values = {tap: variable(f" tap {place}") for place, tap in enumerate(delays)}
    slopes, lengths = ([variable(f" {kind} {place}") for place in range(len(delays))] for kind in ("slope", "length"))
    changes = {
        tap: slope * (tap.args[1] - length)
        for tap, slope, length in zip(delays, slopes, lengths, strict=True)
        if tap.args[1].variables()
    }
    moved = (
        values if is_cut else {tap: value + changes[tap] if tap in changes else value for tap, value in values.items()}
    )
    motion = tuple(side.substitute(moved) for side in motion)
    if is_cut and changes:
        motion = tuple(total([_ONE, *changes.values()]) * side for side in motion)
    return motion, [*(values.get(tap, tap) for tap in taps), *slopes, *lengths]

"""The derivatives of a step as sums of products of registers, which leave out all that is known to be zero.

The derivative of the state after a row, by the state before it and by the parameters, is a matrix `[F G]`. Those of
its entries that can be other than zero are packed: F by rows, and then a run of columns for each row of G.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from symplant.base.arrays import Bools, Ints
from symplant.realtime.methods import CLASSICAL

Places = NDArray[np.uint32]  # without a sign, so that kernels do not check for indices from the end
STAGES = len(CLASSICAL.weights)
ADVANCES = tuple(row[-1] for row in CLASSICAL.points[1:])  # of a step, from each stage to the point of the next
_RATIOS = tuple(weight / advance for weight, advance in zip(CLASSICAL.weights, ADVANCES, strict=False))
NUMBERS = (1.0, 1.0 - sum(_RATIOS), *_RATIOS)
# The factors that a step provides: the numbers; the step times each advance and times the last weight; one over the
# step times each advance; and then the slopes of each stage.
_ONE, _REST, _RATIO, _SPAN = 0, 1, 2, len(NUMBERS)
_INVERSE, _SLOPES = _SPAN + STAGES, _SPAN + 2 * STAGES - 1


class Sparse(NamedTuple):
    """Line after line of a matrix: where each one's entries begin, and for each entry its place across the line."""

    starts: Places
    places: Places


class Sums(NamedTuple):
    """Each result is its scale times the sum of the products of its pairs."""

    results: Places
    scales: Places
    starts: Places  # of the pairs of each
    lefts: Places
    rights: Places


class Plan(NamedTuple):
    """It speaks of places: the factors that a step provides, and then the `room` that it needs itself.

    That begins with three packed matrices: of the last step, of the row before that step, and of both together.
    """

    transition: Sparse  # the pattern of F
    transposed: Sparse  # and that of its transpose
    mirrors: Places  # for each entry of that, the entry of F
    lines: Ints  # of the packed entries of G
    columns: Ints
    room: int
    of_step: Sums
    of_row: Sums


def sparse_of(pattern: Bools) -> Sparse:
    lines, places = pattern.nonzero()
    return Sparse(lines.searchsorted(np.arange(len(pattern) + 1)).astype(np.uint32), places.astype(np.uint32))


def lines_of(matrix: Sparse) -> Ints:
    """For each of its entries."""
    return np.arange(len(matrix.starts) - 1).repeat(matrix.starts[1:] - matrix.starts[:-1])


def relocated(sums: Sums, registers: Places) -> Sums:
    return Sums(
        registers[sums.results], registers[sums.scales], sums.starts, registers[sums.lefts], registers[sums.rights]
    )


@functools.lru_cache(maxsize=256)
def plan_of(slopes: tuple[tuple[int, int], ...], size: int, width: int, has_stages: bool, has_steps: bool) -> Plan:
    """`slopes` has the line and the column of each derivative of the rates or, without stages, of the next state."""
    lines, columns = np.array(slopes, np.int64).reshape(-1, 2).T
    acts = np.zeros((size, width), bool)
    acts[lines, columns] = True
    pattern = acts
    if has_steps:
        reach = _closure(acts[:, :size])
        pattern = np.hstack([reach, reach @ acts[:, size:]])
    by_parameters = pattern[:, size:]
    runs = np.maximum.accumulate(by_parameters, 1) & np.maximum.accumulate(by_parameters[:, ::-1], 1)[:, ::-1]
    first, count = _SLOPES + len(slopes) * (STAGES if has_stages else 1), int(pattern[:, :size].sum())
    packed = np.zeros((size, width), np.int64)
    packed[:, :size][pattern[:, :size]] = first + np.arange(count)
    packed[:, size:][runs] = first + count + np.arange(runs.sum())
    count += int(runs.sum())
    if has_stages:
        terms = _stage_terms(lines, columns, packed, first + 3 * count)
    else:
        terms = [(packed[lines, columns], _ONE, _SLOPES + np.arange(len(slopes)), _ONE)]
    # Every entry is written, since the same registers also hold the result of several steps.
    of_step = _sums(terms, packed[pattern])
    i, k, j = (pattern[:, :size, None] & pattern[None] if has_steps else np.zeros((0, 0, 0), bool)).nonzero()
    added = packed[:, size:][by_parameters]
    terms = [
        (packed[i, j] + 2 * count, _ONE, packed[i, k], packed[k, j] + count),
        (added + 2 * count, _ONE, added, _ONE),
    ]
    room = 3 * count + has_stages * (STAGES - 1) * size**2
    by_state = pattern[:, :size]
    mirrors = (packed[:, :size].T[by_state.T] - first).astype(np.uint32)
    lines, columns = runs.nonzero()
    return Plan(
        sparse_of(by_state), sparse_of(by_state.T), mirrors, lines, columns, room, of_step, _sums(terms, added[:0])
    )


Terms = list[tuple[Ints | int, ...]]  # the result, its scale, and the two factors


def _stage_terms(lines: Ints, columns: Ints, packed: Ints, spare: int) -> Terms:
    """Reverse mode through classical Runge-Kutta, whose stage s has the slopes `[A_s B_s]` and the weight b_s.

    The derivative of the new state by the rates of a stage is `W_s = h c_s (W_{s+1} A_{s+1} + b_s/c_s)`, with the
    advance c_s, and `h b_s` for the last. Then `F = 1 + sum(W_s A_s)` and `G = sum(W_s B_s)`.
    """
    size = len(packed)
    diagonal, square = np.arange(size), np.arange(size * size).reshape(size, size)
    is_influenced, influences = np.eye(size, dtype=bool), np.full((size, size), _SPAN + STAGES - 1)
    terms: Terms = [(packed[diagonal, diagonal], _ONE, _REST, _ONE)]
    for stage in range(STAGES - 1, -1, -1):
        i, entry = is_influenced[:, lines].nonzero()
        j, left, right = columns[entry], influences[i, lines[entry]], _SLOPES + stage * len(lines) + entry
        is_final = (j >= size) | (stage == 0)
        terms.append((packed[i, j][is_final], _ONE, left[is_final], right[is_final]))
        if stage > 0:
            i, j, left, right = (values[~is_final] for values in (i, j, left, right))
            is_influenced, influences = np.eye(size, dtype=bool), spare + (STAGES - 1 - stage) * size**2 + square
            is_influenced[i, j] = True
            terms += [
                (influences[i, j], _SPAN + stage - 1, left, right),
                (influences[diagonal, diagonal], _SPAN + stage - 1, _RATIO + stage - 1, _ONE),
                (packed[:, :size][is_influenced], _ONE, influences[is_influenced], _INVERSE + stage - 1),
            ]
    return terms


def _sums(terms: Terms, written: Ints) -> Sums:
    """Scaled results come first, in the order of their places, since the others are made of them."""
    table = np.empty((4, sum(np.size(term[0]) for term in terms)), np.int64)
    first = 0
    for term in terms:
        stop = first + np.size(term[0])
        table[0, first:stop], table[1, first:stop], table[2, first:stop], table[3, first:stop] = term
        first = stop
    late = 1 << 31
    keys = table[0] + late * (table[1] == _ONE)
    order = keys.argsort(kind="stable")
    results = np.union1d(keys, written + late)
    starts = keys[order].searchsorted(np.append(results, 2 * late))
    scales = np.where(results < late, np.append(table[1, order], _ONE)[starts[:-1]], _ONE)
    return Sums(*(values.astype(np.uint32) for values in (results % late, scales, starts, *table[2:, order])))


def _closure(acts: Bools) -> Bools:
    reach = acts | np.eye(len(acts), dtype=bool)
    for _ in range(len(acts).bit_length()):
        reach = reach @ reach
    return reach

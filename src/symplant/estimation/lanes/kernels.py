"""A pass of the filter, with segments of the log side by side in the lanes.

Each segment begins from a guess of the estimate there. Beside its estimate it keeps the derivative of that by the
guess, and the information that its readings hold on the guess, until the guess has been forgotten.
"""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats, Ints, Records
from symplant.base.compiling import inlined, inner, kernel
from symplant.base.lanes import (
    QUAD,
    WIDTH,
    Lanes,
    in_any_lane,
    lanes,
    larger,
    loops_are_short,
    magnitude,
    root,
    scatter,
    where,
)
from symplant.estimation.lanes.code import DIFFERENCE, Code
from symplant.estimation.lanes.products import Places
from symplant.estimation.lanes.stepping import Pace, advance, execute, multiply
from symplant.estimation.observer import LARGEST
from symplant.realtime.kalman import OUTLIER

LOST = 1e4  # the cost of a row at which the state is not finite
SQUARES, LOGARITHMS, VARIANCES, EXCESSES, LOSSES, TALLIES = range(6)  # what is added up, or multiplied, along a lane
_LARGE_PRODUCT = 1e100
_SURE = 1e-30  # of a sensor's variance: a state that is known better is that of a simulation, which nothing knocks
_FORGOTTEN = 1e-4  # of an error in the guess, with each entry of the state in units of its tolerance


class Series(NamedTuple):
    """The data of one bundle of segments, step by step. The last axis is that of the lanes."""

    measured: Floats  # NaN in a lane that is past its segment
    goes_on: Floats  # whether the lane has a row to go to
    rows: Ints  # of the tape; its spare row in a lane that is past its segment
    read: Floats  # the taps of the outputs
    spans: Floats  # (steps, pieces, lanes)
    held: Floats  # (steps, pieces, values, lanes)


class Tuning(NamedTuple):
    process: Floats  # variances: of each entry's disturbance, for each second or each step
    sensor: Floats
    scales: Floats  # of each entry of the state
    is_output: Floats  # for each sensor, 1 or 0; a reading of an output spreads no entry further than its scale


class Memory(NamedTuple):
    """Views of one array, with a last axis of lanes."""

    registers: Floats  # all of it; it begins with the state
    prior: Floats  # the state before a row's readings
    filtered: Floats  # and after them
    gains: Floats  # (readings, n)
    errors: Floats  # each reading less its prediction, or 0
    weights: Floats  # one over the standard deviation of that error, or 0
    reading_slopes: Floats
    covariance: Floats
    scratch: Floats  # (n, n)
    sensitivity: Floats  # (n, n): the derivative of the state by the guess at the start of the segment
    information: Floats  # (n + 1, n): on that guess; and then its pull
    was_outlier: Floats
    spread: Floats
    effects: Floats  # of the guess on a prediction
    tallies: Floats


class Segments(NamedTuple):
    """A row for each segment, in the order of the log."""

    bounds: Records  # first, last, and whether the next segment continues it
    order: Ints  # in which they are put into lanes
    states: Floats  # the guess before the readings of its first row
    covariances: Floats
    end_states: Floats  # what became of it by the row after its last
    end_covariances: Floats
    sensitivities: Floats
    informations: Floats
    costs: Floats  # (segments, 2): -2 log likelihood less the logarithms of the sensors' variances; and the lost rows


@kernel
def run_segments(
    code: Code,
    series: Series,
    tuning: Tuning,
    pace: Pace,
    memory: Memory,
    segments: Segments,
    bundle: int,
    taped: Places,
    tape: Floats,
) -> None:
    """As many as there are lanes, from this place in their order. Each row writes the `taped` registers to the tape."""
    loops_are_short()
    execute(code.instructions, 0, code.reading, memory.registers)
    _begin(memory, segments, bundle)
    values, remembers = lanes(memory.registers), True
    ending = (
        min(WIDTH, len(segments.order) - bundle) - 1
    )  # the lane that is the next to end, since the first are longest
    for step in range(len(series.rows)):
        pace.reserve[0] = pace.reserved * (len(series.rows) - step) * series.spans.shape[1]
        _correct(code, series, step, tuning, memory, remembers)
        _predict(code, series, step, tuning, pace, memory)
        if remembers:
            remembers = _carry_sensitivity(code, memory, pace.tolerances)
        for column in range(0, len(taped), QUAD):
            a, b, c, d = taped[column], taped[column + 1], taped[column + 2], taped[column + 3]
            scatter(tape, series.rows[step], column, values[a], values[b], values[c], values[d])
        while ending >= 0 and series.rows[step, ending] == segments.bounds[segments.order[bundle + ending]].last:
            _end(memory, segments, segments.order[bundle + ending], ending)
            ending -= 1
        if pace.attempts[0] <= 0:
            return


@inlined
def _begin(memory: Memory, segments: Segments, bundle: int) -> None:
    """Lanes that are left over repeat the last segment."""
    size = len(memory.prior)
    for lane in range(WIDTH):
        segment = segments.order[min(bundle + lane, len(segments.order) - 1)]
        for i in range(size):
            memory.registers[i, lane], memory.information[size, i, lane] = segments.states[segment, i], 0.0
            for j in range(size):
                memory.covariance[i, j, lane] = segments.covariances[segment, i, j]
                memory.sensitivity[i, j, lane], memory.information[i, j, lane] = i == j, 0.0
        for signal in range(len(memory.errors)):
            memory.was_outlier[signal, lane] = 0.0
        for tally in range(TALLIES):
            memory.tallies[tally, lane] = tally == VARIANCES or tally == EXCESSES


@inner
def _end(memory: Memory, segments: Segments, segment: int, lane: int) -> None:
    size, tallies = len(memory.prior), memory.tallies
    for i in range(size):
        segments.end_states[segment, i] = memory.registers[i, lane]
        segments.informations[segment, size, i] = memory.information[size, i, lane]
        for j in range(size):
            segments.end_covariances[segment, i, j] = memory.covariance[i, j, lane]
            segments.sensitivities[segment, i, j] = memory.sensitivity[i, j, lane]
            segments.informations[segment, i, j] = memory.information[max(i, j), min(i, j), lane]
    _take_logarithms(tallies, lane)
    segments.costs[segment, 0] = tallies[SQUARES, lane] + tallies[LOGARITHMS, lane] + LOST * tallies[LOSSES, lane]
    segments.costs[segment, 1] = tallies[LOSSES, lane]


@inner
def _take_logarithms(tallies: Floats, lane: int) -> None:
    """One logarithm serves the product of many rows' variances."""
    tallies[LOGARITHMS, lane] += math.log(tallies[VARIANCES, lane]) + OUTLIER**2 * math.log(tallies[EXCESSES, lane])
    tallies[VARIANCES, lane] = tallies[EXCESSES, lane] = 1.0


@inlined
def _correct(code: Code, series: Series, step: int, tuning: Tuning, memory: Memory, remembers: bool) -> None:
    """Take in the row's readings one by one, along the tangents of their equations."""
    values, prior, filtered, errors = (
        lanes(memory.registers),
        lanes(memory.prior),
        lanes(memory.filtered),
        lanes(memory.errors),
    )
    slopes, tallies, measured, size = (
        lanes(memory.reading_slopes),
        lanes(memory.tallies),
        lanes(series.measured),
        len(memory.prior),
    )
    for tap in range(series.read.shape[1]):
        values[size + 1 + series.held.shape[2] + tap] = lanes(series.read)[step, tap]
    execute(code.instructions, code.reading, code.moving, memory.registers)
    for entry in range(len(code.reading_slopes)):
        slopes[entry] = values[code.reading_slopes[entry]]
    for signal in range(len(code.readings)):
        errors[signal] = measured[step, signal] - values[code.readings[signal]]
    for i in range(size):
        prior[i] = values[i]
    for signal in range(len(code.readings)):
        error, reading = errors[signal], measured[step, signal]
        for entry in range(code.by_reading.starts[signal], code.by_reading.starts[signal + 1]):
            error -= slopes[entry] * (values[code.by_reading.places[entry]] - prior[code.by_reading.places[entry]])
        is_read = magnitude(error) < LARGEST
        tallies[LOSSES] += where(is_read, 0.0, where(reading == reading, 1.0, 0.0))
        errors[signal] = where(is_read, error, 0.0)
        _update(code, tuning, memory, signal, is_read)
        if remembers:
            _inform(code, memory, signal)
        if in_any_lane(larger(tallies[VARIANCES], tallies[EXCESSES]) > _LARGE_PRODUCT):
            for lane in range(WIDTH):
                _take_logarithms(memory.tallies, lane)
    for i in range(size):
        filtered[i] = values[i]


@inlined
def _along_reading(code: Code, memory: Memory, signal: int, matrix: Floats, is_read: Lanes, out: Floats) -> None:
    """The reading's derivatives by the state, times a matrix."""
    slopes, source = lanes(memory.reading_slopes), lanes(matrix)
    for i in range(len(out)):
        total = 0.0
        for entry in range(code.by_reading.starts[signal], code.by_reading.starts[signal + 1]):
            total += slopes[entry] * source[code.by_reading.places[entry], i]
        lanes(out)[i] = where(is_read, total, 0.0)


@inlined
def _update(code: Code, tuning: Tuning, memory: Memory, signal: int, is_read: Lanes) -> None:
    """One outlier is put down to the sensor. A second in a row shows that the state itself has been knocked."""
    state, covariance, spread = lanes(memory.registers), lanes(memory.covariance), lanes(memory.spread)
    error, noise, predicted = lanes(memory.errors)[signal], tuning.sensor[signal], 0.0
    _along_reading(code, memory, signal, memory.covariance, is_read, memory.spread)
    for entry in range(code.by_reading.starts[signal], code.by_reading.starts[signal + 1]):
        predicted += lanes(memory.reading_slopes)[entry] * spread[code.by_reading.places[entry]]
    predicted = larger(predicted, 0.0)
    usual = predicted + noise
    variance = larger(error * error * (1 / OUTLIER**2), usual)
    precision, was_outlier, tallies = 1 / variance, lanes(memory.was_outlier), lanes(memory.tallies)
    pull = shrinkage = precision
    if in_any_lane(variance > usual):
        is_knocked = (variance > usual) & (was_outlier[signal] > 0) & (predicted > _SURE * noise)
        # An output that is saturated sees so little of the state that its errors would throw it anywhere.
        reach = 0.0
        for i in range(len(memory.prior)):
            reach = larger(magnitude(spread[i]) * (tuning.is_output[signal] / tuning.scales[i]), reach)
        needed, allowed = (variance - noise) / predicted, larger(predicted / (reach * reach), 1.0)
        growth = where(is_knocked, where(needed < allowed, needed, allowed), 1.0)
        pull, shrinkage = (
            growth * precision,
            growth * growth * precision - where(is_knocked, (growth - 1) / predicted, 0.0),
        )
        tallies[EXCESSES] *= variance / usual
    was_outlier[signal] = where(is_read, variance - usual, was_outlier[signal])
    tallies[SQUARES] += error * error * precision
    tallies[VARIANCES] *= usual * (1 / noise)
    lanes(memory.weights)[signal] = where(is_read, root(precision), 0.0)
    for i in range(len(memory.prior)):
        gain, shrunk = pull * spread[i], shrinkage * spread[i]
        lanes(memory.gains)[signal, i] = gain
        state[i] += gain * error
        for j in range(i):
            covariance[i, j] = covariance[j, i] = covariance[i, j] - shrunk * spread[j]
        covariance[i, i] -= shrunk * spread[i]


@inlined
def _inform(code: Code, memory: Memory, signal: int) -> None:
    """What a reading says of the guess, and how much of the guess it removes from the state."""
    effects, sensitivity, information = lanes(memory.effects), lanes(memory.sensitivity), lanes(memory.information)
    weight, size = lanes(memory.weights)[signal], len(memory.prior)
    _along_reading(code, memory, signal, memory.sensitivity, weight > 0, memory.effects)
    for i in range(size):
        gain, weighted = lanes(memory.gains)[signal, i], weight * weight * effects[i]
        information[size, i] += weighted * lanes(memory.errors)[signal]
        for j in range(size):
            sensitivity[i, j] -= gain * effects[j]
        for j in range(i + 1):
            information[i, j] += weighted * effects[j]


@inlined
def _predict(code: Code, series: Series, step: int, tuning: Tuning, pace: Pace, memory: Memory) -> None:
    """Move the state and its covariance on to the next row. The disturbance enters by the trapezoidal rule."""
    size, values, covariance = len(memory.prior), lanes(memory.registers), lanes(memory.covariance)
    seconds, is_active = 0.0, lanes(series.goes_on)[step] > 0
    for piece in range(series.spans.shape[1]):
        for tap in range(series.held.shape[2]):
            values[size + 1 + tap] = lanes(series.held)[step, piece, tap]
        span = lanes(series.spans)[step, piece]
        seconds += span
        advance(code, memory.registers, pace, span, is_active, piece == 0)
    _normalise(code.quaternion, memory.registers)
    early, late = 0.5 * seconds, 0.5 * seconds
    if code.method == DIFFERENCE:
        early, late = 0 * seconds, 0 * seconds + 1
    for i in range(size):
        covariance[i, i] += early * tuning.process[i]
    multiply(code, memory.registers, memory.covariance, memory.scratch)
    transition, half, pattern = lanes(memory.registers[code.derivatives :]), lanes(memory.scratch), code.transition
    size_of_all = 0.0
    for j in range(size):
        for i in range(j, size, 2):
            other, first, second = min(i + 1, size - 1), 0.0, 0.0
            for entry in range(pattern.starts[j], pattern.starts[j + 1]):
                first += transition[entry] * half[i, pattern.places[entry]]
                second += transition[entry] * half[other, pattern.places[entry]]
            covariance[other, j] = covariance[j, other] = second
            covariance[i, j] = covariance[j, i] = first
        covariance[j, j] += late * tuning.process[j]
        size_of_all += magnitude(values[j]) + magnitude(covariance[j, j]) * (1 / LARGEST)
    is_lost = where(size_of_all < LARGEST, 0.0, 1.0) > 0
    if in_any_lane(is_lost):
        lanes(memory.tallies)[LOSSES] += where(is_lost & is_active, 1.0, 0.0)
        _hold(code, tuning, memory, is_lost)


@inlined
def _carry_sensitivity(code: Code, memory: Memory, tolerances: Floats) -> bool:
    """Return whether the state still depends on the guess in any lane."""
    multiply(code, memory.registers, memory.sensitivity, memory.scratch)
    sensitivity, moved, largest = lanes(memory.sensitivity), lanes(memory.scratch), 0.0
    for i in range(len(tolerances)):
        total = 0.0
        for j in range(len(tolerances)):
            sensitivity[i, j] = moved[i, j]
            total += magnitude(moved[i, j]) * tolerances[j]
        largest = larger(total * (1 / tolerances[i]), largest)
    remembers: bool = in_any_lane(largest > _FORGOTTEN)
    if not remembers:
        for i in range(len(tolerances)):
            for j in range(len(tolerances)):
                sensitivity[i, j] = 0.0
    return remembers


@inlined
def _normalise(quaternion: Places, states: Floats) -> None:
    state, length = lanes(states), 0.0
    for i in quaternion:
        length += state[i] * state[i]
    for i in quaternion:
        state[i] /= root(length)


@inlined
def _hold(code: Code, tuning: Tuning, memory: Memory, is_lost: Lanes) -> None:
    """A lane whose step is not finite stays where it was, and starts again with a wide spread."""
    values, covariance = lanes(memory.registers), lanes(memory.covariance)
    for place in range(code.derivatives, code.derivatives + code.packed):
        values[place] = where(is_lost, 0.0, values[place])
    for i in range(len(memory.prior)):
        values[i] = where(is_lost, lanes(memory.prior)[i], values[i])
        for j in range(len(memory.prior)):
            covariance[i, j] = where(is_lost, tuning.scales[i] ** 2 * (i == j), covariance[i, j])

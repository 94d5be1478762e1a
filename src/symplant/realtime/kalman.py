"""The extended Kalman filter, one sample at a time. Every estimate that a user or a controller gets comes from it."""

import math
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inlined
from symplant.realtime.algebra import (
    Counters,
    Memory,
    add_scaled,
    copy,
    fill,
    multiply,
    subtract_outer,
    transpose,
)
from symplant.realtime.functions import Function, evaluate
from symplant.realtime.integrator import Motion, move

OUTLIER = 4.0  # standard deviations, beyond which an error counts by its logarithm and not by its square
MISSING_READING, LOST_STATE = 1, 2  # what a step reports; they add up
_NONE = np.zeros(0)


class Sensors(NamedTuple):
    function: Function  # from the filter's point to the readings, and then to the entries of their Jacobian
    starts: Ints  # where the entries of each reading begin, and then their number
    columns: Ints
    variances: Floats
    start_iterations: int
    follows_knocks: bool  # whether a second outlier in a row widens the covariance, or is only believed
    results: Memory
    about: Memory  # the state at which they were linearised
    spread: Memory
    was_outlier: Counters
    innovations: Memory  # each reading less its prediction
    predicted_variances: Memory  # of those
    added_variances: Memory = _NONE  # the noise that has shown beyond `variances`, if it is estimated


class Filter(NamedTuple):
    motion: Motion
    sensors: Sensors
    seconds: float  # of a sample; 1 for a difference equation
    process: Floats  # the variance that each dynamic state gains in a second
    lows: Floats  # the least value of each dynamic state within the domain of the equations
    start: Floats  # that of each entry of the state, before any reading
    rest: Floats  # the state at a start is this matrix times 1, the readings and the inputs
    usual: Floats  # what stands in for a missing reading there
    periods: Floats  # of the readings and then of the inputs; 0 for what is no angle
    quaternion: Ints
    places: Ints  # of the extended state in `point`
    blind_steps: int  # after a start: those that look further back than the readings go
    largest: float  # a state of this size is lost, and a reading of this size is missing
    point: Memory  # the state; the past inputs, a sample at a time from new to old; and the estimated readings
    covariance: Memory
    prior: Memory
    readings: Memory
    estimate: Memory  # the extended state
    calls: Counters


@inlined
def observe(f: Filter, measured: Floats, last_inputs: Floats) -> int:
    """Take in the readings and the inputs since the last ones, and update the estimate of the extended state."""
    status = take_in(f, measured, last_inputs)
    is_start = f.calls[0] == 0
    if not is_start:
        is_sound = predict(f, f.seconds, f.calls[0] <= f.blind_steps)
        if not is_sound:
            is_start = True
            status += LOST_STATE
    if is_start:
        start_at_rest(f)
    correct(f, is_start)
    return status


@inlined
def take_in(f: Filter, measured: Floats, last_inputs: Floats) -> int:
    """An angle goes to the turn nearest its last value. An input that is not finite counts as unchanged."""
    size, count, width = len(f.start), len(measured), len(last_inputs)
    last, status = len(f.point) - count, 0
    for i in range(count):
        reading = measured[i]
        if not abs(reading) < f.largest:
            status, reading = MISSING_READING, math.inf
        elif f.periods[i] > 0 and f.calls[0] > 0:
            reading -= f.periods[i] * np.rint((reading - f.point[last + i]) / f.periods[i])
        f.readings[i] = reading
    for i in range(last - 1, size + width - 1, -1):
        f.point[i] = f.point[i - width]
    for i in range(width):
        applied = last_inputs[i]
        if math.isfinite(applied):
            period = f.periods[count + i]
            if period > 0 and f.calls[0] > 0:
                applied -= period * np.rint((applied - f.point[size + i]) / period)
            f.point[size + i] = applied
    if f.calls[0] == 0:
        for i in range(size + width, last):
            f.point[i] = f.point[i - width]
    return status


@inlined
def start_at_rest(f: Filter) -> None:
    """Put the state where it would rest, at these readings and inputs."""
    size, count = len(f.start), len(f.readings)
    for i in range(size):
        total = f.rest[i, 0]
        for j in range(count):
            total += f.rest[i, 1 + j] * (f.readings[j] if math.isfinite(f.readings[j]) else f.usual[j])
        for j in range(f.rest.shape[1] - 1 - count):
            total += f.rest[i, 1 + count + j] * f.point[size + j]
        f.point[i] = total
    _keep_within_domain(f)


@inlined
def predict(f: Filter, seconds: float, is_blind: bool) -> bool:
    """Move the state and its covariance one sample on. False if they are no longer finite.

    A step is blind if it lacks an input or a past value. The state is then as uncertain as at a start.
    """
    size, dynamic, motion = len(f.start), len(f.process), f.motion
    early = 0.5 if motion.is_continuous else 0.0  # the disturbance enters by the trapezoidal rule
    move(motion, f.point, seconds)
    normalise(f.quaternion, f.point)
    for i in range(dynamic):
        f.covariance[i, i] += early * seconds * f.process[i]
    multiply(motion.transition, f.covariance, motion.scratch)
    transpose(motion.scratch, f.covariance)
    multiply(motion.transition, f.covariance, motion.scratch)
    for i in range(size):
        for j in range(i + 1):
            # An unstable system would amplify any rounding between the two halves.
            f.covariance[i, j] = motion.scratch[i, j]
            f.covariance[j, i] = motion.scratch[i, j]
    is_sound = True
    for i in range(dynamic):
        f.covariance[i, i] += (1 - early) * seconds * f.process[i]
        if is_blind:
            f.covariance[i, i] += f.start[i]
        is_sound = is_sound and abs(f.point[i]) < f.largest and f.covariance[i, i] / f.largest < f.largest
    return is_sound


@inlined
def _keep_within_domain(f: Filter) -> None:
    for i in range(len(f.lows)):
        if f.point[i] < f.lows[i]:
            f.point[i] = f.lows[i]


@inlined
def correct(f: Filter, is_start: bool) -> None:
    """Take in the readings one by one, and write the estimate."""
    size, count, sensors = len(f.start), len(f.readings), f.sensors
    copy(f.point, f.prior)
    # An output equation may bend within the wide spread of a start, so the first update is iterated.
    for _ in range(sensors.start_iterations if is_start else 1):
        evaluate(sensors.function, f.point, sensors.results)
        copy(f.point, sensors.about)
        copy(f.prior, f.point)
        if is_start:
            for i in range(size):
                fill(0.0, f.covariance[i])
                f.covariance[i, i] = f.start[i]
            for signal in range(count):
                sensors.was_outlier[signal] = 0
        for signal in range(count):
            _update(f, signal)
        _keep_within_domain(f)
    copy(f.point, f.prior)
    normalise(f.quaternion, f.prior)
    for signal in range(count):
        f.point[len(f.point) - count + signal] = _expected(sensors, signal, f.prior)
    for i in range(len(f.places)):
        f.estimate[i] = f.point[f.places[i]]
        if f.places[i] < size:
            f.estimate[i] = f.prior[f.places[i]]
    f.calls[0] = min(f.calls[0] + 1, f.blind_steps + 1)


@inlined
def _update(f: Filter, signal: int) -> None:
    """One outlier is put down to the sensor. A second in a row shows that the state itself has been knocked."""
    sensors, state, covariance = f.sensors, f.point, f.covariance
    spread, noise = sensors.spread, noise_variance(sensors, signal)
    error = f.readings[signal] - _expected(sensors, signal, state)
    sensors.innovations[signal] = error
    if not abs(error) < f.largest:
        return
    predicted = predicted_variance(f, signal)
    sensors.predicted_variances[signal] = predicted + noise
    variance = max(predicted + noise, error * error / (OUTLIER * OUTLIER))
    is_outlier, growth, widening = variance > predicted + noise, 1.0, 0.0
    if is_outlier and sensors.was_outlier[signal] > 0 and predicted > 0:
        if sensors.follows_knocks:
            growth = (variance - noise) / predicted
            widening = (growth - 1) / predicted
        else:
            variance = predicted + noise
    sensors.was_outlier[signal] = 1 if is_outlier else 0
    for i in range(len(spread)):
        state[i] += growth * spread[i] / variance * error
    subtract_outer(growth * growth / variance - widening, spread, covariance)


@inlined
def predicted_variance(f: Filter, signal: int) -> float:
    """Of a reading without its noise. Its covariance with the state is left in `spread`."""
    sensors, covariance, spread, count = f.sensors, f.covariance, f.sensors.spread, len(f.sensors.variances)
    fill(0.0, spread)
    for entry in range(sensors.starts[signal], sensors.starts[signal + 1]):
        add_scaled(sensors.results[count + entry], covariance[sensors.columns[entry]], spread)
    predicted = 0.0
    for entry in range(sensors.starts[signal], sensors.starts[signal + 1]):
        predicted += sensors.results[count + entry] * spread[sensors.columns[entry]]
    return max(predicted, 0.0)


@inlined
def noise_variance(sensors: Sensors, signal: int) -> float:
    added = sensors.added_variances[signal] if len(sensors.added_variances) > 0 else 0.0
    return float(sensors.variances[signal] + added)


@inlined
def _expected(sensors: Sensors, signal: int, state: Floats) -> float:
    """A reading, along the tangent of its equation."""
    total = sensors.results[signal]
    for entry in range(sensors.starts[signal], sensors.starts[signal + 1]):
        column = sensors.columns[entry]
        total += sensors.results[len(sensors.variances) + entry] * (state[column] - sensors.about[column])
    return total


@inlined
def normalise(quaternion: Ints, state: Floats) -> None:
    """Bring a quaternion back to unit length."""
    length = 0.0
    for i in range(len(quaternion)):
        length += state[quaternion[i]] * state[quaternion[i]]
    for i in range(len(quaternion)):
        state[quaternion[i]] /= math.sqrt(length)

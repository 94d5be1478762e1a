"""Judging the readings beside the estimate: which to leave out, how noisy they are, and whether the two still agree."""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inner
from symplant.realtime.algebra import Counters, Memory, copy
from symplant.realtime.functions import evaluate
from symplant.realtime.kalman import LOST_STATE, OUTLIER, Filter, noise_variance, predicted_variance

IMPLAUSIBLE_READING, PARTED_ESTIMATE = 8, 32
_GATE = 10.0  # standard deviations of a prediction, which are allowed on top of the largest jump
# A reading that was left out gathers evidence while it lasts. A live sensor changes, and a broken one is mostly frozen.
_CONVINCING, _LIVE, _FROZEN, _LIVE_OUT_OF_RANGE = 30, 10, 1, 2
_SEEN, _IN_DOUBT = range(2)
_PROBATION, _ACQUAINTED = 50, 15  # samples after a start: while a rest is in doubt, and until an unknown noise is known
_FORGETTING = 0.02  # of the estimate of a sensor's noise, in each sample
_LARGEST_SURPRISE = 16.0  # times that estimate: so one wild value adds little to it


class Screen(NamedTuple):
    ranges: Floats  # (sensors, 2): of the values that the machine can reach
    jumps: Floats  # the furthest that it can get from a prediction in one sample
    resolutions: Floats  # a smaller disagreement between a reading and the estimate is of no concern
    unstated: Ints  # the sensors whose noise is estimated as the readings come
    patience: int  # samples for which a disagreement may last, as it does after a change in the load
    first_noise: Floats  # the variance that is added to each sensor's until its noise has been seen
    unrest: Floats  # the variance of each entry of the filter's state, if the machine was not at rest at a start
    accepted: Memory  # the last reading that was taken
    doubted: Memory  # the last reading that was left out
    evidence: Counters
    innovations: Memory  # (unstated, 2): the last two
    disagreements: Counters
    counts: Counters  # the samples that the noise was estimated from; those for which a start at rest is still in doubt


@inner
def screen_readings(s: Screen, f: Filter, is_start: bool) -> int:
    """Leave out those that the machine cannot have produced. If it has truly jumped there, the state is lost."""
    count, left_out, convinced = len(f.readings), 0, 0
    evaluate(f.sensors.function, f.point, f.sensors.results)
    for i in range(count):
        reading = f.readings[i]
        if not math.isfinite(reading):
            continue
        is_in_range = reading >= s.ranges[i, 0] and reading <= s.ranges[i, 1]
        is_plausible = is_in_range if is_start else _can_have_come(s, f, i)
        if is_plausible:
            s.evidence[i], s.accepted[i] = 0, reading
            continue
        is_live = reading != s.doubted[i]
        if is_in_range:
            s.evidence[i] += _LIVE if is_live else _FROZEN
        elif is_start and is_live and abs(reading - s.doubted[i]) < s.jumps[i]:
            s.evidence[i] += _LIVE_OUT_OF_RANGE
        s.doubted[i] = reading
        if s.evidence[i] >= _CONVINCING:
            s.evidence[i], s.accepted[i] = 0, reading
            convinced += 1
        else:
            f.readings[i] = math.inf
            left_out += 1
    return (IMPLAUSIBLE_READING if left_out > 0 else 0) + (LOST_STATE if convinced > 0 and not is_start else 0)


@inner
def _can_have_come(s: Screen, f: Filter, signal: int) -> bool:
    """A prediction may be wrong by as much as it has moved. It is also to blame if the readings go on as they were."""
    if abs(f.readings[signal] - s.accepted[signal]) < s.jumps[signal]:
        return True
    expected, last = f.sensors.results[signal], f.point[len(f.point) - len(f.readings) + signal]
    excess = abs(f.readings[signal] - expected) - s.jumps[signal] - abs(expected - last)
    if not excess > 0:
        return True
    return excess < _GATE * math.sqrt(predicted_variance(f, signal) + noise_variance(f.sensors, signal))


@inner
def note_start(s: Screen, f: Filter) -> None:
    s.counts[_IN_DOUBT] = _PROBATION
    if s.counts[_SEEN] == 0:
        copy(s.first_noise, f.sensors.added_variances)


@inner
def review_innovations(s: Screen, f: Filter) -> int:
    """After a correction. Return whether the estimate has parted from the readings, as a status."""
    _doubt_rest(s, f)
    _estimate_noise(s, f)
    sensors, status = f.sensors, 0
    for i in range(len(f.readings)):
        if math.isfinite(f.readings[i]):
            error = f.readings[i] - f.point[len(f.point) - len(f.readings) + i]
            allowed = s.resolutions[i] + OUTLIER * math.sqrt(noise_variance(sensors, i))
            change = 1 if abs(error) > allowed else -1
            s.disagreements[i] = min(max(s.disagreements[i] + change, 0), 2 * s.patience)
        if s.disagreements[i] > s.patience:
            status = PARTED_ESTIMATE
    return status


@inner
def _doubt_rest(s: Screen, f: Filter) -> None:
    """A start counts as a rest until a reading says otherwise. Any earlier doubt would let noise kick the inputs."""
    if s.counts[_IN_DOUBT] == 0:
        return
    s.counts[_IN_DOUBT] -= 1
    surprises = 0
    for i in range(len(f.readings)):
        is_surprising = (
            f.sensors.innovations[i] * f.sensors.innovations[i] > OUTLIER * OUTLIER * f.sensors.predicted_variances[i]
        )
        is_trusted = s.first_noise[i] == 0 or s.counts[_SEEN] > _ACQUAINTED
        surprises += is_surprising and is_trusted and math.isfinite(f.readings[i])
    if surprises > 0:
        s.counts[_IN_DOUBT] = 0
        for i in range(len(s.unrest)):
            f.covariance[i, i] += s.unrest[i]


@inner
def _estimate_noise(s: Screen, f: Filter) -> None:
    """Noise shows in the second differences of the innovations, and a model's error hardly does."""
    sensors, share = f.sensors, max(1 / (s.counts[_SEEN] + 5), _FORGETTING)
    s.counts[_SEEN] += share > _FORGETTING
    for place in range(len(s.unstated)):
        signal, last = s.unstated[place], s.innovations[place]
        if math.isfinite(sensors.innovations[signal]):
            bend, variance = sensors.innovations[signal] - 2 * last[0] + last[1], noise_variance(sensors, signal)
            variance += share * (min(bend * bend / 6, _LARGEST_SURPRISE * variance) - variance)
            sensors.added_variances[signal] = max(variance - sensors.variances[signal], 0.0)
            last[1] = last[0]
            last[0] = sensors.innovations[signal]

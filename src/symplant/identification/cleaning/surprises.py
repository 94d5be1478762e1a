"""A rough, robust model of one step, by which a reading can be called surprising before any equation is known."""

from dataclasses import dataclass

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints

DEVIATIONS = 7.0  # of the usual miss
_PROBES = 4_000
_ROWS_PER_WEIGHT = 15
_MAX_PRODUCTS = 60
_TRIMMINGS = 7
_NORMAL_40TH_PERCENTILE = 0.524  # of the magnitude; low, since spikes in 30% of the rows spoil half of the steps
_SUSTAINED = 5  # steps in one direction, which no spike imitates
_NEIGHBOURS = 12
_REFERENCE_ROWS = 20_000
_CHUNK = 8_192  # rows whose products stay in the cache


def plain_features(signals: Floats, periods: Floats) -> Floats:
    """(features, rows) from (signals, rows). An angle, which has a period other than 0, gives its cosine and sine."""
    radians = signals[periods > 0] * (2 * np.pi / periods[periods > 0, None])
    return np.vstack([signals[periods == 0], np.cos(radians), np.sin(radians)])


@dataclass(frozen=True)
class Expectation:
    """For each state: the step expected into each row, the usual miss, and the size of a large ordinary step."""

    steps: Floats
    deviations: Floats
    large_steps: Floats
    has_past: Bools

    @classmethod
    def of(cls, features: Floats, steps: Floats, usable: Bools, is_rough: Bools) -> "Expectation":
        """Fit `steps[:, r]` to `features[:, r - 1]` on the usable rows, quadratically if there are enough.

        A state that is rough, and so far from its last sample, also gets the row before that, if it helps.
        """
        rows = np.flatnonzero(usable)
        rows = rows[:: 1 + len(rows) // _PROBES]
        centre, unit = np.mean(features[:, rows - 1], axis=1), np.std(features[:, rows - 1], axis=1)
        scaled = np.nan_to_num((features - centre[:, None]) / np.where(unit > 0, unit, np.inf)[:, None], copy=False)
        room = len(rows) // _ROWS_PER_WEIGHT
        pairs = np.array(np.triu_indices(len(features), 1))
        pairs = pairs if pairs.shape[1] <= min(_MAX_PRODUCTS, room) else pairs[:, :0]

        def columns(arrivals: Ints, has_past: bool) -> Floats:
            now = scaled[:, arrivals - 1]
            past = scaled[:, arrivals - 2] if has_past else now[:0]
            return np.vstack([np.ones(len(arrivals)), now, now[pairs[0]] * now[pairs[1]], past])

        probed = columns(rows, True)
        present = len(probed) - len(features)
        weights, deviations, large_steps = np.zeros((len(steps), len(probed))), *np.zeros((2, len(steps)))
        for state, step in enumerate(steps):
            weights[state, :present], deviations[state] = _trimmed_fit(probed[:present], step[rows])
            if is_rough[state] and 2 * len(features) <= room:
                with_past = _trimmed_fit(probed, step[rows])
                if with_past[1] < 0.75 * deviations[state]:
                    weights[state], deviations[state] = with_past
            is_explained = np.abs(step[rows] - weights[state] @ probed) <= DEVIATIONS * deviations[state]
            explained = np.quantile(np.abs(step[rows]) * is_explained, 0.985)
            large_steps[state] = max(explained, _large_sustained_step(step, rows))
        parts = np.array_split(np.arange(steps.shape[1]), 1 + steps.shape[1] // _CHUNK)
        has_past = np.any(weights[:, present:] != 0, axis=1)
        weights = weights if has_past.any() else weights[:, :present]
        expected = np.hstack([weights @ columns(part, bool(has_past.any())) for part in parts])
        # Far from the rows that it was fitted on, as after a long rest, the model can expect steps that never happen.
        usual = np.clip(expected, -large_steps[:, None], large_steps[:, None])
        expected = np.where(np.abs(steps - usual) < np.abs(steps - expected), usual, expected)
        return cls(expected, deviations, large_steps, has_past)


def _trimmed_fit(columns: Floats, step: Floats) -> tuple[Floats, float]:
    """The weights and the usual miss, from the start that explains more steps.

    The smaller half of the steps holds no glitch, but it may lack every response to a sudden input too.
    """
    if not (moves := step != 0).any():
        return np.zeros(len(columns)), 0.0
    sizes, least = np.abs(step - np.median(step)), 1e-9 * float(np.median(np.abs(step[moves])))
    rounding = 1e-6 * float(np.quantile(np.abs(step[moves]), 0.9))
    fits = [_trimmed(columns, step, kept, rounding) for kept in (sizes <= np.median(sizes[moves]), sizes >= 0)]
    limit = DEVIATIONS * max(min(deviation for _, deviation in fits), rounding)
    weights, deviation = max(fits, key=lambda fit: np.count_nonzero(np.abs(step - fit[0] @ columns) <= limit))
    return weights, max(deviation, least)


def _trimmed(columns: Floats, step: Floats, kept: Bools, rounding: float) -> tuple[Floats, float]:
    """Least squares on some of the steps, again and again on those that it explains."""
    for trimming in range(_TRIMMINGS):
        gram = (trusted := columns[:, kept]) @ trusted.T
        weights = np.linalg.solve(gram + 1e-11 * max(gram[0, 0], 1.0) * np.eye(len(gram)), trusted @ step[kept])
        miss = np.abs(step - weights @ columns)
        deviation = float(np.quantile(miss[step != 0], 0.4)) / _NORMAL_40TH_PERCENTILE
        kept = miss <= max(deviation * (3 if trimming > 1 else _NORMAL_40TH_PERCENTILE), rounding)
    return np.asarray(weights, float), deviation


def _large_sustained_step(step: Floats, rows: Ints) -> float:
    runs = step[np.minimum(rows + np.arange(_SUSTAINED)[:, None], len(step) - 1)]
    sustained = np.abs(runs[:, (runs.min(axis=0) > 0) | (runs.max(axis=0) < 0)])
    return float(np.quantile(np.sort(sustained, axis=0)[1], 0.98)) if sustained.size else 0.0


def recurs(features: Floats, misses: Floats, usable: Bools, suspects: Ints) -> Bools:
    """Whether the miss into each suspect row is like those of other usable steps taken in like circumstances.

    Circumstances are alike if all features are, or if a single one is, since one may be all that matters.
    """
    from scipy.spatial import KDTree

    # A recording that was pasted in twice is no second witness.
    rows = np.flatnonzero(usable & np.roll(np.isfinite(features).all(axis=0), 1))
    rows = np.sort(rows[np.unique(features[:, rows - 1].sum(axis=0) + misses[rows], return_index=True)[1]])
    # Thinning would lose the few rows of a rare regime, so the largest misses stay.
    largest = np.argsort(-np.abs(misses[rows]))[: len(rows) // 100]
    reference = np.union1d(rows[:: 1 + len(rows) // _REFERENCE_ROWS], rows[largest])
    if len(reference) <= _NEIGHBOURS or len(suspects) == 0:
        return np.zeros(len(suspects), bool)
    units = np.maximum(features[:, reference - 1].std(axis=1, keepdims=True), 1e-300)
    places, asked = features[:, reference - 1] / units, np.nan_to_num(features[:, suspects - 1]) / units
    size, sign = np.abs(misses[suspects]), np.sign(misses[suspects])[:, None]

    distances, nearest = KDTree(places.T).query(asked.T, _NEIGHBOURS + 1, eps=1.0)
    others = np.where(distances[:, :1] == 0, nearest[:, 1:], nearest[:, :-1])
    theirs = sign * misses[reference[others]]
    is_alike = np.median(theirs[:, :5], axis=1) > 0.4 * size
    is_alike |= size < 1.5 * DEVIATIONS * np.quantile(np.abs(theirs), 0.3, axis=1)
    for feature in features:
        order = rows[np.argsort(feature[rows - 1], kind="stable")]
        start = np.searchsorted(feature[order - 1], feature[suspects - 1])
        # The regime may lie on either side of the suspect's value.
        for side in (np.arange(-5, 1), np.arange(-2, 4), np.arange(0, 6)):
            beside = order[np.clip(start + side[0], 0, len(order) - len(side))[:, None] + side - side[0]]
            is_alike |= np.sum(sign * misses[beside] > 0.4 * size[:, None], axis=1) >= len(side) - 1
    return is_alike

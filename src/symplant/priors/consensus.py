"""Choosing among models that the data cannot tell apart, but that part ways beyond it."""

from collections.abc import Sequence

import numpy as np

from symplant.base.arrays import Floats
from symplant.priors.demands import Demands
from symplant.priors.settling import Candidate

TIE = 8.0  # nats: the price of one small term more, which is about how rough the prices are
_LEAST_VOTERS = 3
_CLEARLY = 1.25
_POINTS = 100  # for each condition


def points_beyond(demands: Demands, samples: Floats) -> Floats:
    """Where the priors speak and the data does not."""
    random = np.random.default_rng(0)
    parts = [demands.even_probes(condition, _POINTS, random).flat_points for condition in demands.conditions]
    points = np.hstack([samples[:, :0], *parts])
    return points[:, np.any((points < samples.min(axis=1)[:, None]) | (points > samples.max(axis=1)[:, None]), axis=0)]


def by_consensus(candidates: Sequence[Candidate], demands: Demands, beyond: Floats) -> list[Candidate]:
    """The candidates, which come best first, with the most typical of those tied for the lead moved to the front.

    Any of those may be the truth, so the one nearest to the others risks least.
    """
    shapes = {own.shape: own for own in reversed(candidates) if own.score < candidates[0].score + TIE}
    tied = sorted(shapes.values(), key=lambda own: own.score)
    if len(tied) < _LEAST_VOTERS or beyond.size == 0:
        return list(candidates)
    values = np.clip(np.nan_to_num([demands.function(own.expr)(beyond) for own in tied], nan=np.inf), -1e100, 1e100)
    # The median keeps one wild rival from flattening the differences among the rest.
    distances = np.sqrt(np.mean((values[:, None] - values) ** 2, axis=2))
    risks = np.median(np.sort(distances, axis=1)[:, 1:], axis=1)
    chosen = tied[int(np.argmax(risks <= _CLEARLY * risks.min()))]
    return [chosen, *(own for own in candidates if own is not chosen)]

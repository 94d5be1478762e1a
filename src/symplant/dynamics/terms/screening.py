"""Ranking a thousand terms at once, to find the few that are worth a look in simulation."""

import numpy as np

from symplant.base.arrays import Floats
from symplant.dynamics.data.recording import Recording
from symplant.expr import Expr

SCREENED_POINTS = 2_400
_SPANS = (3, 10)
_ENOUGH_SUMS = 30


class Screen:
    """Many terms, summed over short spans of the measurements: a cheap stand-in for their effect on a simulation."""

    def __init__(self, recording: Recording, state: int, bodies: list[Expr], order: int):
        span = max(_SPANS)
        while len(starts := recording.rows(order, span)[:: span * recording.stride]) < _ENOUGH_SUMS and span > 1:
            span //= 2
        starts = starts[:: 1 + len(starts) * span // SCREENED_POINTS]
        self._recording, self.bodies, self._span = recording, bodies, span
        self._rows = (starts[:, None] + recording.stride * np.arange(span)).ravel()
        # The shorter spans lie side by side within the longest, so the terms are evaluated once for all.
        windows = [np.sin(np.pi * np.arange(1, own + 1) / (own + 1)) for own in np.minimum(_SPANS, span)]
        tiled = [np.kron(np.eye(span // len(window)), window[:, None]) for window in windows]
        self._windows = [np.pad(own, ((0, span - len(own)), (0, 0))) for own in tiled]
        self._targets = self._summed(recording.changes(self._rows).T[[state]])
        self._columns = self._summed(recording.evaluate(bodies, self._rows))

    def most_telling(self, present: list[Expr], count: int, random: np.random.Generator) -> list[Expr]:
        """For each span, the terms that add most to the present ones, of which up to two are left out."""
        telling = []
        owned = self._summed(self._recording.evaluate(present, self._rows))
        for (target,), columns, own in zip(self._targets, self._columns, owned, strict=True):
            basis = np.linalg.qr(own[random.permutation(len(own))[random.integers(3) :]].T)[0]
            overlaps = columns @ np.column_stack([target - basis @ (target @ basis), basis])
            left = 1 - np.sum(overlaps[:, 1:] ** 2, axis=1)
            gains = overlaps[:, 0] ** 2 / np.maximum(left, 1e-9) * (left > 1e-9)
            telling += [self.bodies[place] for place in np.argsort(-gains, kind="stable")[:count].tolist()]
        return telling

    def _summed(self, values: Floats) -> list[Floats]:
        """For each span, one row of unit length for each row of values."""
        found = []
        for window in self._windows:
            with np.errstate(all="ignore"):
                sums = values.reshape(-1, self._span) @ window
            sums = sums.reshape(len(values), len(self._rows) // self._span * window.shape[1])
            sums[~(np.abs(sums) < 1e100)] = 0.0
            found.append(sums / np.sqrt(np.einsum("ij,ij->i", sums, sums) + 1e-300)[:, None])
        return found

"""The gain of thousands of edits from one backward pass of the filter, and then the exact gain of the best of them.

To first order an edit is a forcing of some equations. The errors and some random vectors are projected off the present
constants' sensitivities, and run backwards through the filter. With the adjoints `l0` of the errors and `lk` of the
others, a forcing `f` gains `(l0 . f)**2 / mean((lk . f)**2)`, with all other constants fitted again.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.lanes import WIDTH, lane_array, padded_table
from symplant.estimation.gauss_newton import solved
from symplant.estimation.lanes.tape import gram_of
from symplant.identification.candidate import Candidate, Term
from symplant.identification.edits.survey import Gains, Survey
from symplant.identification.problem import Fit
from symplant.identification.recursions import Singles

_TRACE = 1e-15  # keeps single precision away from the numbers that processors are slow on


class Edit(NamedTuple):
    kind: str
    source: Hashable  # what it is made of
    place: Hashable  # and where it goes
    price: float
    gains: Gains  # of that place
    course: Floats  # what it adds there, at the weight 1
    apply: Callable[[Candidate, float], Candidate]  # given the weight that is predicted
    weights: tuple[float, float] = (-np.inf, np.inf)
    term: Term | None = None  # if it is no more than a term of the library
    stage: int = 0  # among several edits, those that rename a signal come last

    @property
    def key(self) -> Hashable:
        return self.kind, self.source, self.place


def sensitivities_of(fit: Fit) -> Floats:
    """(readings, parameters + 1): the derivatives of the predictions and then the errors, in standard deviations."""
    found = fit.estimate.linearisation
    table = np.concatenate([found.table[:, :, : len(found.point.values)], found.innovations[:, :, None]], axis=2)
    return table.reshape(-1, table.shape[2])


def free_places(fit: Fit) -> list[int]:
    """Of the parameters that can move either way."""
    parameters = enumerate(fit.estimate.system.parameters)
    return [place for place, each in parameters if not each.is_fixed and each.low < each.value < each.high]


class Screen:
    def __init__(self, survey: Survey):
        source, self._survey = survey.filter, survey
        self._table = table = sensitivities_of(survey.fit)
        jacobian, shape = table[:, free_places(survey.fit)], source.errors.shape
        vectors = source.segmentation.probes.reshape(-1, WIDTH) * survey.fit.predictions.is_scored.reshape(-1, 1)
        vectors[:, 0] = table[:, -1]
        probes = lane_array(*shape)
        gram = gram_of(jacobian)
        probes.reshape(-1, WIDTH)[:] = vectors - jacobian @ solved(gram, jacobian.T @ vectors, 1e-10)
        errors, probes[..., 0] = probes[..., 0].copy(), 0.0
        means = source.adjoints(errors, probes).means
        # A reading takes in what was there during the step before it.
        size = len(source.scales)
        means[:-1, size:] = means[1:, size:]
        means[~source.segmentation.goes_on, size:] = 0.0
        self._units = np.nan_to_num(np.abs(means[:, :, :2]).max(axis=(0, 2)), posinf=0.0) + 1e-200
        self._adjoints = np.empty((means.shape[1], len(means), WIDTH), np.float32)
        np.add(means.transpose(1, 0, 2) / self._units[:, None, None], _TRACE, out=self._adjoints, casting="unsafe")

    def adjoints(self, places: Sequence[Gains]) -> tuple[Singles, Floats]:
        """(rows, places*lanes), and the unit of each place's."""
        rows = len(self._survey.data)
        table, units = np.zeros((rows, len(places), WIDTH), np.float32), np.zeros(len(places))
        for place, gains in enumerate(places):
            units[place] = (
                max((self._units[line] * np.abs(gain).max() for line, gain in gains.items()), default=0) or 1.0
            )
            for line, gain in gains.items():
                factors = (gain * (self._units[line] / units[place]) + _TRACE).astype(np.float32)
                table[:, place] += factors[:, None] * self._adjoints[line]
        return table.reshape(rows, len(places) * WIDTH), units

    def gram(self, edits: Sequence[Edit]) -> Floats:
        """The products of the columns: those of the parameters, those of the edits, and the errors."""
        source, data = self._survey.filter, self._survey.data
        entries = sorted((line, place) for place, edit in enumerate(edits) for line in edit.gains)
        forcings, is_continuous = np.zeros((len(entries), len(data))), source.system.continuous
        for forcing, (line, place) in zip(forcings, entries, strict=True):
            values = edits[place].gains[line] * edits[place].course
            if line >= len(source.scales):
                forcing[1:] = values[:-1] * data.follows[1:]
            else:
                forcing[:] = values * source.shares[:, 1]
        after = padded_table(len(data), len(entries))
        after[:] = forcings.T
        lines, columns = np.array(entries, np.int64).reshape(-1, 2).T
        forcing_ = source.forcing(
            lines, columns, np.arange(len(entries)), after if is_continuous else None, after, len(edits)
        )
        responses = source.responses(forcing_)[:, :, : len(edits)]
        responses[~self._survey.fit.predictions.is_scored] = 0.0
        return gram_of(np.hstack([self._table[:, :-1], responses.reshape(-1, len(edits)), self._table[:, -1:]]))


def gains_of(products: Floats, lowest: Floats | float = -np.inf, highest: Floats | float = np.inf) -> Floats:
    """From the products of forcings with the adjoints' lanes, which are the last axis, for weights within bounds."""
    pull, information = products[..., 0], np.mean(products[..., 1:] ** 2, axis=-1) + 1e-300
    weights = np.clip(pull / information, lowest, highest)
    gains: Floats = np.nan_to_num(weights * (2 * pull - weights * information), posinf=0.0, neginf=0.0)
    return gains

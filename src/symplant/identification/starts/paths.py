"""A process plant as a start: from each input to each output there is a dead time and a lag, or nothing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.expr import variable
from symplant.identification import states
from symplant.identification.candidate import ONE, Candidate, Term
from symplant.identification.edits.derived import followed, lags_for
from symplant.identification.history import filled

_WORTHWHILE = 0.05  # of the squared error that is left: what a path has to remove
_SWEEPS, _SHIFTS = 2, 16  # through the inputs; and the dead times that are tried, beside the one that the log suggests
_MOST_PATHS = 12


def with_paths(first: Candidate, data: Data, delays: Mapping[str, list[int]]) -> Candidate | None:
    """`delays` has the dead times that each input may have. None if nothing drives some output."""
    lags, candidate, courses, terms = lags_for(len(data)), first, {}, []
    inputs = {name: data.filled_column(variable(name)) - first.origins[name] for name in delays}
    banks = {name: _bank(data, course, lags, delays[name]) for name, course in inputs.items() if course.std() > 0}
    for name in data.states:
        candidate = states.as_output(candidate, name)
    for name, output in zip(data.states, filled(data).T, strict=True):
        chosen, weights = _chosen(banks, output - output.mean())
        if not chosen or len(courses) + len(chosen) > _MOST_PATHS:
            return None
        for (source, place), weight in zip(chosen.items(), weights.tolist(), strict=True):
            delay, lag = divmod(place, len(lags))
            signal, spread = first.signal(variable(source, -delays[source][delay])), inputs[source].std()
            course = banks[source][place].astype(float) * spread
            candidate, leaf = states.with_lag(candidate, signal, source, lags[lag], float(course.var()), data)
            courses[leaf.name] = course
            terms.append(Term(name, leaf, weight / spread))
        terms.append(Term(name, ONE, first.origins[name], is_kept=True))
    candidate = candidate.with_terms([*candidate.terms, *terms])
    return replace(candidate, noise=states.loosened(candidate, data, courses))


def delays_around(suggested: int, longest: int) -> list[int]:
    return sorted({suggested, *np.geomspace(1, max(longest, 1), _SHIFTS).astype(int).tolist(), 0})


def _bank(data: Data, course: Floats, lags: Floats, delays: list[int]) -> np.ndarray:
    """(delays*lags, rows): each about its mean, in deviations of the input."""
    responses = followed(course / course.std(), data.follows, lags)
    rows = np.maximum(np.arange(len(data)) - 1 - np.array(delays)[:, None], data.row_extents[0])
    bank = responses[:, rows].transpose(1, 0, 2).reshape(-1, len(data))
    return bank - bank.mean(axis=1, keepdims=True)


def _chosen(banks: Mapping[str, np.ndarray], target: Floats) -> tuple[dict[str, int], Floats]:
    """Each input in turn takes its response that best explains what the others leave."""
    chosen: dict[str, int] = {}
    unit = float(target.std()) or 1.0
    for name in [*banks] * _SWEEPS:
        chosen.pop(name, None)
        others = np.array([banks[other][place] for other, place in chosen.items()]).reshape(len(chosen), len(target))
        basis = np.linalg.qr(others.T)[0].astype(np.float32)
        left = (target / unit - basis @ (basis.T @ target / unit)).astype(np.float32)
        lengths = np.einsum("ij,ij->i", banks[name], banks[name]) - np.sum((banks[name] @ basis) ** 2, axis=1)
        gains = (banks[name] @ left) ** 2 / np.maximum(lengths, 1e-4 * len(target))
        if gains.max() > _WORTHWHILE * (left @ left):
            chosen[name] = int(np.argmax(gains))
    columns = np.array([banks[name][place] for name, place in chosen.items()], float).reshape(len(chosen), len(target))
    return chosen, np.linalg.lstsq(columns.T, target)[0]

"""A process plant as a start: from each input to each output there is a dead time and a lag, or nothing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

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
_QUICKEST_ACTUATOR = 1.5  # rows


class Path(NamedTuple):
    source: str
    delay: int
    rows: float  # its time constant
    gain: float
    course: Floats  # of its lag


def paths_of(first: Candidate, data: Data, delays: Mapping[str, list[int]]) -> dict[str, list[Path]] | None:
    """For each output. `delays` has the dead times that each input may have. None if nothing drives some output."""
    lags = lags_for(len(data))
    found: dict[str, list[Path]] = {}
    inputs = {name: data.filled_column(variable(name)) - first.origins[name] for name in delays}
    banks = {name: _bank(data, course, lags, delays[name]) for name, course in inputs.items() if course.std() > 0}
    for name, output in zip(data.states, filled(data).T, strict=True):
        chosen, weights = chosen_responses(banks, output - output.mean())
        found[name] = []
        for (source, place), weight in zip(chosen.items(), weights.tolist(), strict=True):
            (delay, lag), spread = divmod(place, len(lags)), inputs[source].std()
            course = banks[source][place].astype(float) * spread
            found[name].append(Path(source, delays[source][delay], lags[lag], weight / spread, course))
    return found if all(found.values()) else None


def in_parallel(first: Candidate, data: Data, paths: Mapping[str, list[Path]]) -> Candidate | None:
    """Each output is a sum of lags, each with its own dead time."""
    if sum(map(len, paths.values())) > _MOST_PATHS:
        return None
    candidate, courses, terms = first, {}, []
    for name in data.states:
        candidate = states.as_output(candidate, name)
    for name, found in paths.items():
        for path in found:
            signal = first.signal(variable(path.source, -path.delay))
            candidate, leaf = states.with_lag(candidate, signal, path.source, path.rows, float(path.course.var()), data)
            courses[leaf.name] = path.course
            terms.append(Term(name, leaf, path.gain))
        terms.append(Term(name, ONE, first.origins[name], is_kept=True))
    candidate = candidate.with_terms([*candidate.terms, *terms])
    return replace(candidate, noise=states.loosened(candidate, data, courses))


def in_series(first: Candidate, data: Data, paths: Mapping[str, list[Path]], delays: Mapping[str, int]) -> Candidate:
    """Each output is a lag, and each input reaches it through another: an actuator, or a vessel upstream.

    That one takes the part of a path's dead time that the log does not show to be one.
    """
    candidate, leaves, terms, step = first, {}, [], states.step_of(first, data)
    for source in data.inputs:
        if found := [path for each in paths.values() for path in each if path.source == source]:
            nearest = min(found, key=lambda path: path.delay)
            delay = min(delays[source], nearest.delay)
            signal, rows = first.signal(variable(source, -delay)), max(nearest.delay - delay, _QUICKEST_ACTUATOR)
            candidate, leaves[source] = states.with_lag(
                candidate, signal, source, rows, float(nearest.course.var()), data
            )
    for name, found in paths.items():
        pace = 1 / (step * max(max(found, key=lambda path: abs(path.gain) * path.course.std()).rows, 1.0))
        terms += [Term(name, ONE, is_kept=True), Term(name, first.signal(variable(name)), -pace)]
        terms += [Term(name, leaves[path.source], pace * path.gain) for path in found]
    candidate = candidate.with_terms([*candidate.terms, *terms])
    courses = dict(zip(data.states, filled(data).T, strict=True))
    return replace(candidate, noise=states.loosened(candidate, data, courses))


def delays_around(suggested: int, longest: int) -> list[int]:
    return sorted({suggested, *np.geomspace(1, max(longest, 1), _SHIFTS).astype(int).tolist(), 0})


def _bank(data: Data, course: Floats, lags: Floats, delays: list[int]) -> np.ndarray:
    """(delays*lags, rows): each about its mean, in deviations of the input."""
    responses = followed(course / course.std(), data.follows, lags)
    rows = np.maximum(np.arange(len(data)) - 1 - np.array(delays)[:, None], data.row_extents[0])
    bank = responses[:, rows].transpose(1, 0, 2).reshape(-1, len(data))
    return bank - bank.mean(axis=1, keepdims=True)


def chosen_responses(banks: Mapping[str, np.ndarray], target: Floats) -> tuple[dict[str, int], Floats]:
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

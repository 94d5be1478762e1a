"""What a reader of a model has to be told about it and about its log. Each remark ends with its remedy."""

from collections.abc import Iterator

import numpy as np

from symplant.estimation.data import Data
from symplant.estimation.residuals import are_white, lasting
from symplant.identification.diagnosis import ambiguity, excitation, modes
from symplant.identification.diagnosis.evidence import Evidence
from symplant.identification.finishing import Final
from symplant.identification.problem import Problem
from symplant.identification.result import Alternative
from symplant.statespace.system import System

_ONLY_NOISE = 0.9  # of a signal's variance, that is left in its errors
_MOST_NAMED = 6
_LASTING = 1.5  # errors, that count as one that is independent
_LEAST_ROWS = 20  # on fewer, anything can look like noise


def remarks(
    problem: Problem, data: Data, final: Final, chosen: Alternative, horizon: int, is_learnt: bool
) -> Iterator[str]:
    """A cause is told, and not what follows from it. A model of a controller has no poles of the plant, and a poor
    input leaves terms and constants open too."""
    evidence = Evidence(chosen.equations.literal, chosen.noise or final.tracking.noise, data)
    if modes.amplifies(evidence.filter):
        yield (
            "the plant amplifies small differences: it is unstable or chaotic, so the model was validated over "
            f"{horizon} rows, and longer free runs will part from the measurements"
        )
    ruled, noisy = excitation.under_feedback(evidence, problem.loops), list(_only_noise(evidence))
    causes, bounded = [*excitation.of_inputs(evidence, ruled), *noisy], list(_on_bounds(final.tracking.system))
    if not ruled:
        causes += [
            *(() if noisy or (is_learnt and bounded) else modes.of_sampling(evidence)),
            *modes.of_length(evidence),
        ]
    yield from causes
    if not (is_learnt and causes):
        yield from _undetermined(chosen, is_learnt)
        yield from bounded
    if is_learnt and not causes and not problem.deadline.is_past():
        yield from ambiguity.of_structure(evidence, problem.library)
    if is_learnt and not causes:
        yield from _far_from_white(evidence)
    if not is_learnt and not final.has_converged and not problem.deadline.is_past():
        yield "the estimate has not converged; try other starting values, or bounds"


def _only_noise(evidence: Evidence) -> Iterator[str]:
    errors, data = np.nan_to_num(evidence.filter.errors, posinf=0.0), evidence.data
    for name, own, measured in zip(data.states, errors.T, data.measured.T, strict=True):
        if (count := np.count_nonzero(own)) > _LEAST_ROWS and own @ own > _ONLY_NOISE * count * np.nanvar(measured) > 0:
            yield (
                f"{name} is only noise to this model: neither its past nor the other signals predict it; "
                "check its sensor, move the machine more, or leave it out"
            )


def _far_from_white(evidence: Evidence) -> Iterator[str]:
    innovations, names = evidence.filter.innovations, evidence.data.states
    if len(innovations) > _LEAST_ROWS and not are_white(innovations):
        coloured = [name for name, rows in zip(names, lasting(innovations), strict=True) if rows > _LASTING]
        if coloured:
            yield (
                f"the errors in {', '.join(coloured[:_MOST_NAMED])} are far from white, so the equations lack "
                "something; log further signals, or raise --effort"
            )


def _undetermined(chosen: Alternative, is_learnt: bool) -> Iterator[str]:
    recording = "record an input from `symplant excite`"
    alone, together = (recording, recording) if is_learnt else (f"fix it, or {recording}", "fix some of them")
    for group in chosen.precision.undetermined if chosen.precision else ():
        if len(group) == 1:
            yield f"the log does not determine {group[0]}; {alone}"
        else:
            more = f" and {len(group) - _MOST_NAMED} more" * (len(group) > _MOST_NAMED)
            yield f"the log determines only combinations of {', '.join(group[:_MOST_NAMED])}{more}; {together}"


def _on_bounds(system: System) -> Iterator[str]:
    """The constants that the search bounds, other than those of a start, are the time constants of hidden states."""
    for own in system.parameters:
        if not own.is_fixed and own.value in (own.low, own.high) and not own.name.startswith(" weight"):
            if not (name := own.name.removeprefix(" start ")).startswith(" "):
                yield f"{name} rests on its bound of {own.value:g}; check the bound and the equation"
            else:
                remedy = "sample faster" if own.value == own.low else "record for longer"
                yield f"a time constant rests on its bound of {own.value:.3g}, so the log does not show it; {remedy}"

"""Inputs that do not move enough, or not on their own."""

from collections.abc import Iterator, Mapping

import numpy as np

from symplant.base.arrays import Floats
from symplant.identification.diagnosis.evidence import Evidence
from symplant.identification.feedback import Loop

# Of -2 log likelihood. The gain of an effect that the log shows so faintly has a standard error of a twentieth if all
# else is known, and of two or three times that beside the other constants.
_FAINT = 400.0
_STANDS_OUT = 2.0  # times the squared errors of a simulation: the effect is then as large as all that is unexplained
# Shares of an input's variance that other signals leave to it. Below the first, the effect of that part is looked at.
# Below the second, its constants have over twenty times the errors that they need have.
_RELATED, _ALIKE = 0.1, 0.002
_HELD = 0.9  # of the rows: an input that stays put in more is set by a schedule or by hand
_LAGS, _PLAIN = 10, 100.0  # of an input, and of chi squared: chance lets so many lags explain a tenth of that
_ONE_STEP = 0.01  # of an input's variance: what a single jump between two levels may leave
_ROWS_FOR_EACH = 8  # of the signals that an input is explained by
_INVOLVED = 0.1  # of an input's deviation, that another one accounts for


def under_feedback(evidence: Evidence, loops: Mapping[str, Loop]) -> list[str]:
    """The inputs that a controller sets, with nothing added that would show the plant."""
    moving = [name for name in evidence.data.inputs if np.ptp(evidence.courses[name]) > 0]
    # A sensor that reads an input beside some state ties the two together without any controller.
    outputs = evidence.system.outputs if evidence.system.dynamic else ()
    read = {leaf.name for output in outputs for leaf in evidence.system[output].variables()}
    return [
        name for name in moving if name not in read and (not loops[name].is_excited or _follows_states(evidence, name))
    ]


def of_inputs(evidence: Evidence, ruled: list[str]) -> Iterator[str]:
    """At most one remark on each input, for the first cause that applies. Those that are `ruled` are under feedback."""
    whole, data = evidence.whole, evidence.data
    courses = evidence.courses
    ranges = {name: (np.nanmin(own), np.nanmax(own)) for name, own in zip(whole.inputs, whole.applied.T, strict=True)}
    moving = [name for name in data.inputs if np.ptp(courses[name]) > 0]
    if still := [name for name, (low, high) in ranges.items() if low == high]:
        yield f"{_listed(still)} never {_verb('move', still)}, so no effect can be learnt; move {_it(still)}"
    if ruled:
        yield (
            f"{_listed(ruled)} {_verb('follow', ruled)} from the measurements, as under a controller with a fixed "
            "setpoint, so the log can hardly tell the plant from the controller; change the setpoint, or add a small "
            "signal to the input"
        )
    told = set(ruled)
    for name in moving:
        if name not in told and (group := _companions(evidence, name, moving)):
            told |= set(group)
            yield (
                f"{_listed(group)} move together, so the log can hardly tell their effects apart; move them separately"
            )
    if stepped := [
        name for name in moving if name not in told and _is_one_step(whole.applied[:, data.inputs.index(name)])
    ]:
        yield (
            f"{_listed(stepped)} {_verb('make', stepped)} a single step, which shows neither the way back nor any "
            "other level; step up and down between several levels"
        )
    left = [name for name in moving if name not in told and name not in stepped]
    idle = [name for name in left if _is_lost_in_noise(evidence, name)]
    if missed := [name for name in idle if _shows_in_errors(evidence, name)]:
        yield (
            f"the errors follow {_listed(missed)}, so the model misses an effect that the log shows; "
            "try other equations, or other starting values"
        )
    if faint := [name for name in idle if name not in missed]:
        spans = _listed([f"{name} from {ranges[name][0]:.4g} to {ranges[name][1]:.4g}" for name in faint])
        yield (
            f"{_listed(faint)} {_verb('move', faint)} too little for an effect to stand out from the noise ({spans}); "
            f"move {_it(faint)} further or for longer, or leave {_it(faint)} out if there is none"
        )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _follows_states(evidence: Evidence, name: str) -> bool:
    """As it does under state feedback with integral action. An input of a quick plant is also a function of its states
    nearly all the time, but the moments in which it is not have a clear effect."""
    data, system, course = evidence.data, evidence.system, evidence.courses[name]
    if np.mean(np.diff(course) == 0) > _HELD:
        return False
    states = [evidence.courses[own] for own in system.dynamic] + [
        own for own in data.measured.T if np.isfinite(own).all()
    ]
    sums = np.cumsum(np.column_stack([np.nan_to_num(data.measured), np.ones(len(data))]) * data.steps[:, None], axis=0)
    apart = _apart(course, [*states, *(sums - sums[data.row_extents[0]]).T])[0]
    return _is_faint(evidence, name, apart)


def _companions(evidence: Evidence, name: str, moving: list[str]) -> list[str]:
    """The inputs that this one moves with, itself among them, if what it does apart from them hardly shows."""
    others, own = [other for other in moving if other != name], evidence.courses[name]
    apart, weights = _apart(own, [evidence.courses[other] for other in others])
    if apart.var() > _ALIKE * own.var() and not _is_faint(evidence, name, apart):
        return []
    involved = {other for other, weight in zip(others, weights, strict=True) if abs(weight) > _INVOLVED * own.std()}
    return [other for other in moving if other in {name, *(involved or others)}]


def _apart(course: Floats, others: list[Floats]) -> tuple[Floats, Floats]:
    """What least squares on the others leaves, and their weights for each deviation. Few rows prove no relation."""
    if not others or len(course) < _ROWS_FOR_EACH * len(others):
        return course - course.mean(), np.zeros(len(others))
    centred = np.column_stack([(own - own.mean()) / (own.std() or 1.0) for own in others])
    weights = np.linalg.lstsq(centred, course - course.mean(), rcond=1e-8)[0]
    return course - course.mean() - centred @ weights, weights


def _is_faint(evidence: Evidence, name: str, part: Floats) -> bool:
    own = evidence.courses[name]
    return bool(part.var() < _RELATED * own.var() and evidence.effect(name, own - part) < _FAINT)


def _is_lost_in_noise(evidence: Evidence, name: str) -> bool:
    """The filter takes the flaws of a model for disturbances, and from one row to the next those can stand in for the
    whole effect of a slow input. Such an effect still shows in a simulation."""
    level = evidence.courses[name].mean()
    return evidence.effect(name, level) < _FAINT and evidence.effect_in_simulation(name, level) < _STANDS_OUT


def _shows_in_errors(evidence: Evidence, name: str) -> bool:
    course = evidence.courses[name]
    past = [np.roll(course, lag) for lag in range(1, _LAGS + 1)]
    errors = evidence.filter.innovations.T
    return any(len(own) * (own.var() - _apart(own, past)[0].var()) > _PLAIN * own.var() for own in errors)


def _is_one_step(course: Floats) -> bool:
    """Whether one level before some row and another after it leave next to nothing, even of a noisy input."""
    known = course[np.isfinite(course)]
    known, before = known - known.mean(), np.arange(1, len(known))
    explained = np.cumsum(known)[:-1] ** 2 * len(known) / (before * (len(known) - before))
    return bool(explained.max() > (1 - _ONE_STEP) * (known @ known))


def _verb(word: str, subjects: list[str]) -> str:
    return word + "s" * (len(subjects) == 1)


def _it(subjects: list[str]) -> str:
    return "it" if len(subjects) == 1 else "them"

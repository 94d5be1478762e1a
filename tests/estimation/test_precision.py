"""Standard errors against the formula of least squares, and against the scatter of many estimates."""

import numpy as np
import pytest
from scipy.signal import lfilter

from symplant import Model
from symplant.estimation.data import Data
from symplant.estimation.from_rest import smoothed_onset
from symplant.estimation.noise import Noise
from symplant.estimation.optimiser import Effort, Tuning, estimate
from symplant.estimation.precision import precision_of

ROWS, DEVIATION = 1_000, 0.1
# With an exact sensor the filter is plain regression of each row on the one before.
NOISE = Noise({"x": DEVIATION**2}, {"x": 1e-14}, {"x": 1.0}, dict.fromkeys("xuw", 0.0))


def fitted(equation, constants, seed, correlation=0.0, w=None):
    """On a log of `next(x) = u + 0.5*w` and errors. Its inputs change slowly."""
    random = np.random.default_rng(seed)
    u, other = np.repeat(random.standard_normal((2, ROWS // 10)), 10, axis=1)
    w = other if w is None else w(u)
    errors = DEVIATION * lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], random.standard_normal(ROWS))
    values = np.column_stack([np.roll(u + 0.5 * w + errors, 1), u, w, np.ones(ROWS)])
    data = Data(("x",), ("u", "w"), values, np.arange(ROWS) > 0)
    system = Model.from_equations(equation, inputs="u,w", constants=constants).equations
    found = estimate(system, data, smoothed_onset(system, data, NOISE), Effort(10, 1e-6, Tuning.NONE))
    return found.system, precision_of(found), data


@pytest.mark.parametrize("seed", range(3))
def test_independent_errors_give_about_those_of_least_squares(seed):
    _, precision, data = fitted("next(x) = a*u + b*w", "a,b", seed)
    textbook = DEVIATION * np.sqrt(np.diag(np.linalg.inv(data.applied.T @ data.applied)))
    assert np.all(
        (list(precision.errors.values()) / textbook > 0.93) & (list(precision.errors.values()) / textbook < 1.6)
    )


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_nine_intervals_in_ten_hold_the_truth(correlation):
    trials = [fitted("next(x) = a*u + b*w", "a,b", seed, correlation) for seed in range(100)]
    scores = [(np.array(system.values) - [1, 0.5]) / list(found.errors.values()) for system, found, _ in trials]
    assert 0.83 < np.mean(np.abs(scores) < 1.645) < 0.97


@pytest.mark.parametrize(
    ("equation", "w", "groups"),
    [
        ("next(x) = a*b*u + c*w + d", None, [("a", "b")]),
        ("next(x) = a*b*u + (c + d)*w", None, [("a", "b"), ("c", "d")]),
        ("next(x) = a*u + b*w + c*x + d", lambda u: 2 * u, [("a", "b")]),
        ("next(x) = a*u + b*w + c*x + d", lambda u: 0 * u, [("b",)]),
        ("next(x) = a*u + b*w + c*x + d", lambda u: u + 0.01 * u**2, []),
    ],
)
def test_what_the_log_leaves_open_is_infinite_and_nothing_else(equation, w, groups):
    _, precision, _ = fitted(equation, {"a": 1, "b": 0.8, "c": 0.1, "d": 0.1}, 0, w=w)
    assert list(precision.undetermined) == groups
    assert [name for name, error in precision.errors.items() if error == np.inf] == list(sum(groups, ()))


def test_draws_have_the_errors_and_their_correlations():
    constants = {"a": 1, "b": 1, "c": {"value": 0, "fixed": True}}
    system, precision, _ = fitted("next(x) = a*u + b*w + c", constants, 0, w=lambda u: u + 0.2 * u**2)
    draws = precision.draws(system, 4_000, np.random.default_rng(0))
    assert draws.std(axis=0) == pytest.approx(list(precision.errors.values()), rel=0.06)
    assert np.corrcoef(draws[:, :2].T)[0, 1] == pytest.approx(precision.correlations[0, 1], abs=0.02)
    assert precision.correlations[0, 1] < -0.9

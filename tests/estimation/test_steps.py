"""Bounded Gauss-Newton steps, against SciPy's bounded least squares."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from symplant.estimation.gauss_newton import Bounds
from symplant.estimation.steps import ByFactors, Damped, Guarded


def problem(seed):
    random = np.random.default_rng(seed)
    count = random.integers(1, 6)
    matrix = random.standard_normal((12, count)) @ (np.eye(count) + random.standard_normal((count, count)))
    return matrix, 5 * random.standard_normal(12), random.uniform(-1, 1, count)


@given(st.integers(0, 10_000))
@settings(max_examples=60, derandomize=True)
def test_a_bounded_step_is_the_least_of_the_quadratic_model(seed):
    matrix, errors, values = problem(seed)
    bounds = Bounds(-np.ones(len(values)), np.ones(len(values)))
    step = bounds.step(values, matrix.T @ matrix, matrix.T @ errors) - values
    best = lsq_linear(matrix, errors, (bounds.low - values, bounds.high - values), method="bvls")
    assert np.sum((matrix @ step - errors) ** 2) == pytest.approx(2 * best.cost, rel=1e-6)


@given(st.integers(0, 10_000))
@settings(max_examples=60, derandomize=True)
def test_a_step_by_factors_keeps_signs_and_bounds_and_goes_downhill(seed):
    matrix, errors, values = problem(seed)
    bounds = Bounds(-np.ones(len(values)), np.ones(len(values)))
    with np.errstate(divide="ignore"):
        step = ByFactors(bounds).propose(values, matrix.T @ matrix, matrix.T @ errors)
    assert bounds.hold(step.values) and np.all((step.values / values > 0.1) & (step.values / values < 10))
    assert np.sum((matrix @ step.tangent - errors) ** 2) <= errors @ errors


@given(st.integers(0, 10_000))
@settings(max_examples=60, derandomize=True)
def test_the_step_after_a_poor_one_is_plainly_shorter_and_still_goes_downhill(seed):
    matrix, errors, values = problem(seed)
    hessian, steps = matrix.T @ matrix, Damped(Bounds(np.full(len(values), -np.inf), np.full(len(values), np.inf)))
    first = steps.propose(values, hessian, matrix.T @ errors).tangent
    steps.shorten()
    second = steps.propose(values, hessian, matrix.T @ errors).tangent
    assert hessian.diagonal() @ second**2 <= hessian.diagonal() @ first**2 / 4
    assert np.sum((matrix @ second - errors) ** 2) < errors @ errors


@pytest.mark.parametrize(("pull", "reached"), [(1e6, [20.0, 0.5, 1e6]), (-1e6, [5.0, -0.5, -1e6])])
def test_a_guarded_step_at_most_doubles_a_time_constant_and_leaves_weights_free(pull, reached):
    steps = Guarded(Bounds(np.array([0.1, -3, -np.inf]), np.array([1e4, 3, np.inf])))
    assert steps.propose(np.array([10.0, 0, 0]), np.eye(3), np.full(3, pull)).values == pytest.approx(reached, 0.01)

"""Bounded Gauss-Newton steps, against SciPy's bounded least squares."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from symplant.estimation.gauss_newton import Bounds
from symplant.estimation.steps import ByFactors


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

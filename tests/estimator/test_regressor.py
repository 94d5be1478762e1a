import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from symplant import SymbolicRegressor, SymplantError
from symplant.expr import parse
from symplant.expr.program import evaluate


@pytest.fixture
def random():
    return np.random.default_rng(0)


def fitted(X, y, **options):
    return SymbolicRegressor(**{"random_state": 0, "n_jobs": 1} | options).fit(X, y)


@parametrize_with_checks([SymbolicRegressor(effort=0.03, random_state=0, n_jobs=1)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_an_exact_formula_comes_out_short_under_the_users_names(random):
    frame = pd.DataFrame(random.uniform(-3, 3, (20, 4)), columns=["x", "heading", "motor rpm", "v_a"])
    model = fitted(frame, np.round(0.05 * frame["motor rpm"] * np.cos(frame["heading"]), 9))
    assert str(model) == "y = 0.05*`motor rpm`*cos(heading)" and model.size_ == 6


def test_a_transformed_variable_inside_a_sigmoid(random):
    X = random.uniform(-10, 10, (600, 2))
    y = 0.1 * X.mean(axis=1) + 2 / (1 + np.exp(-X.mean(axis=1)))
    assert np.abs(fitted(X[:300], y[:300]).predict(X[300:]) - y[300:]).max() < 1e-9


def test_no_term_is_hidden_by_its_units(random):
    X = np.column_stack([1e5 + random.normal(0, 2e3, 100), random.normal(size=100)])
    assert fitted(X, 2e-6 * X[:, 0] + X[:, 1]).equation_ == "2e-06*x0 + x1"


@pytest.mark.filterwarnings("error")
def test_overflowing_candidates_lose_quietly():
    x = np.linspace(0, 800, 200)
    model = fitted(x[:, None], np.exp(x / 400), functions="exp")
    assert model.predict([[900.0]]) == pytest.approx(np.exp(2.25), rel=1e-6)


def test_noise_is_not_fitted_however_long_the_search(random):
    X = random.uniform(-2, 2, (1050, 3))
    truth = 2 * np.sin(X[:, 0]) + X[:, 1]
    noisy = truth[:50] + 0.2 * random.normal(size=50)
    for effort in (0.3, 5):
        model = fitted(X[:50], noisy, effort=effort)
        assert np.sqrt(np.mean((model.predict(X[50:]) - truth[50:]) ** 2)) < 0.15


def test_the_front_and_the_text_are_the_model(random):
    X = random.uniform(-2, 2, (5000, 2))
    y = X[:, 0] * X[:, 1] + 0.3 * np.abs(X[:, 0]) + 0.01 * random.normal(size=5000)
    model, columns = fitted(X, y, effort=0.2), {"x0": X[:, 0], "x1": X[:, 1]}
    np.testing.assert_allclose(evaluate(parse(model.equation_), columns), model.predict(X), atol=1e-4)
    for formula, error in model.front_:
        assert np.sqrt(np.mean((evaluate(formula, columns) - y) ** 2)) == pytest.approx(error, rel=1e-6)
    assert model.score(X, y) > 0.9999


def test_the_seed_decides_and_not_the_workers(random):
    X = random.normal(size=(80, 3))
    y = np.tanh(X[:, 0] * X[:, 1]) + 0.1 * random.normal(size=80)
    assert len({fitted(X, y, effort=0.3, n_jobs=jobs).expression_ for jobs in (1, 2, 4)}) == 1


@pytest.mark.parametrize("options", [{"terms": 0}, {"depth": 99}, {"max_seconds": -1}, {"functions": ["erf"]}])
def test_bad_settings_are_named(options):
    with pytest.raises(SymplantError, match=next(iter(options))):
        fitted(np.eye(3), np.ones(3), **options)

"""Least squares, tuning and pruning against SciPy, and the rules on what a model may be."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares, minimize
from search_cases import LEAVES, problem_of, rms, sample, settled, values

from symplant.search import Grammar, Problem, refit

TERMS = (1, "a", ("mul", "a", "b"), ("sin", "c"))
TRUTH = "3 + 2*a - 4*a*b + 5*sin(c)"


def columns(points):
    a, b, c = points
    return np.array([np.ones_like(a), a, a * b, np.sin(c)])


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(30, 200))
def test_weights_are_those_of_lstsq_on_weighted_rows_and_sums(seed, rows):
    random, plain = np.random.default_rng(seed), problem_of(TRUTH, rows, 0.1, seed)
    weights = random.uniform(0.2, 3, rows)
    pairs, factors = random.uniform(-2, 2, (3, 15, 2)), random.normal(size=(15, 2))
    sums = np.sum(factors * values(TRUTH, pairs.reshape(3, -1)).reshape(15, 2), axis=1) + random.normal(0, 0.1, 15)
    problem = Problem.regression(plain.points, plain.rows.target, weights).with_sums(
        pairs, factors, sums, np.full(15, 0.5)
    )
    scale = np.concatenate([np.sqrt(weights / weights.mean()), np.full(15, 0.5)])
    matrix = np.hstack([columns(plain.points), np.sum(columns(pairs) * factors, axis=-1)]).T
    expected, error, *_ = np.linalg.lstsq(matrix * scale[:, None], np.concatenate([plain.rows.target, sums]) * scale)
    best = settled(problem, *TERMS).best
    assert best.weights == pytest.approx(expected, rel=1e-9)
    assert best.error == pytest.approx(error[0], rel=1e-9)
    assert pytest.approx(matrix) == problem.to_rows(columns(problem.points)).T


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_bounds_cost_only_where_they_are_broken(seed):
    plain, extra = problem_of(TRUTH, 100, 0.1, seed), sample(30, seed + 2)
    floor = values(TRUTH, extra) + np.random.default_rng(seed).uniform(-1, 0.3, 30)
    problem = plain.with_sums(extra[:, :, None], np.ones((30, 1)), floor, np.ones(30), at_least=True)

    def loss(weights):
        broken = np.maximum(floor - weights @ columns(extra), 0)
        return np.sum((weights @ columns(plain.points) - plain.rows.target) ** 2) + broken @ broken

    best = settled(problem, *TERMS).best
    assert best.error == pytest.approx(loss(best.weights), rel=1e-9)
    assert best.error == pytest.approx(minimize(loss, [3, 2, -4, 5]).fun, rel=1e-6)


def test_tuning_reaches_the_optimum_of_a_general_solver():
    problem = problem_of("2*sin(1.3*a + 0.4*b) + tanh(c - 0.5)", 200, 0.02)
    (a, b, c), target = problem.points, problem.rows.target
    twin = least_squares(
        lambda p: p[0] * np.sin(p[1] * a + p[2] * b) + p[3] * np.tanh(c + p[4]) - target, [2, 1.3, 0.4, 1, -0.5]
    )
    start = ("sin", ("blend", ("scale", "a", 1.1), "b", 0.2)), ("tanh", ("shift", "c", -0.1))
    assert settled(problem, *start).best.error == pytest.approx(2 * twin.cost, rel=1e-3)


def test_pruning_takes_out_idle_terms_and_constants_and_repeats():
    idle = 1, "c", ("cube", "b"), ("sin", ("shift", ("scale", "a", 1.05), 0.1)), ("mul", "a", "b"), ("mul", "b", "a")
    best = settled(problem_of("2*sin(a) + a*b", 200, 0.01), *idle).best
    assert [str(term) for term in best.terms.expressions(LEAVES)] == ["sin(a)", "a*b"]


def test_refit_follows_new_rows():
    first = settled(problem_of("sin(1.2*a)"), ("sin", ("scale", "a", 1.1))).best
    moved = problem_of("3*sin(1.4*a)", seed=5)
    assert rms(refit(moved, first)(moved.points) - moved.rows.target) < 1e-9


@pytest.mark.parametrize(
    ("text", "term", "settings"),
    [
        ("sin(sin(sin(a)))", ("sin", ("sin", ("sin", "a"))), {"grammar": Grammar(depth=3)}),
        ("tanh(a)", ("tanh", "a"), {"grammar": Grammar.of("sin")}),
        ("a", "a", {"angles": (0,)}),
        ("a*b", ("mul", "a", "b"), {"angles": (0,)}),
        ("sin(0.5*a)", ("sin", ("scale", "a", 0.5)), {"angles": (0,)}),
        ("sin(b + 0.5*a)", ("sin", ("blend", "b", "a", 0.5)), {"angles": (0,)}),
    ],
)
def test_a_term_that_breaks_a_rule_is_refused_however_well_it_fits(text, term, settings):
    assert settled(problem_of(text), term).best.error < 1e-20
    assert len(settled(problem_of(text, **settings), term).best.weights) == 0


@pytest.mark.parametrize(
    ("text", "term"), [("sin(40*a)", ("sin", ("scale", "a", 40.0))), ("a**9", ("cube", ("cube", "a")))]
)
def test_fast_waves_and_towers_of_powers_are_refused(text, term):
    assert len(settled(problem_of(text), term).best.weights) == 0


def test_an_angle_may_be_shifted_and_added_to_inside_a_sine():
    problem = problem_of("sin(a - b + 0.3*c + 1)", angles=(0, 1))
    assert settled(problem, ("sin", ("shift", ("blend", ("sub", "a", "b"), "c", 0.2), 0.8))).best.error < 1e-20


def test_a_pole_among_the_samples_needs_strong_evidence():
    points = sample(200)
    points[1] += 0.3 * np.sign(points[1])
    noise, term = np.random.default_rng(0).normal(size=200), ("div", "a", "b")

    clear, vague = (Problem.regression(points, values("a/b", points) + level * noise) for level in (0.05, 1.0))
    assert len(settled(clear, term).best.weights) == 1
    assert len(settled(vague, term).best.weights) == 0


def test_a_spike_on_one_outlier_is_not_worth_its_gain():
    plain = problem_of("b", 200, 0.1)
    points, target = plain.points.copy(), plain.rows.target.copy()
    points[0, 0], target[0] = 4.0, target[0] + 1.5
    problem = Problem.regression(points, target)
    spiked = max(settled(problem, "b", ("exp", ("scale", "a", 30.0))), key=lambda formula: formula.size)
    assert min([spiked, settled(problem, "b").best], key=lambda formula: formula.score).size == 3


def test_a_higher_price_keeps_fewer_terms():
    problem = problem_of("a + 0.05*sin(c)", 200, 0.05)
    kept = [len(settled(replace(problem, price=price), "a", ("sin", "c")).best.weights) for price in (1.0, 30.0)]
    assert kept == [2, 1]

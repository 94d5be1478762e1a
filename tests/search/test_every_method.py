"""What holds for all four methods."""

import io
import warnings
from dataclasses import replace

import numpy as np
import pytest
from search_cases import LEAVES, problem_of, rms, sample, state_of, values

import symplant
from symplant.base import workers
from symplant.expr import to_text
from symplant.expr.operators import NAMES
from symplant.search import METHODS, Budget, Grammar, Problem, search
from symplant.search.workspace import new_workspace

HARD = "sin(1.7*a + 0.6*b)*c + tanh(2*b)*a**2 + exp(0.5*c)*abs(a)"


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


def best_of(problem, method, work=0.04, runs=3):
    found = (search(problem, None, Budget(work), seed, method)[0].best for seed in range(runs))
    return min(found, key=lambda formula: formula.score)


def summary(front):
    return [(formula.size, formula.error, formula.weights.tolist()) for formula in front]


def test_it_finds_an_exact_formula_with_inner_constants(method):
    text, fresh = "0.5*a*b - 2*sin(c + 0.3*a)", sample(100, 9, -3, 3)
    assert rms(best_of(problem_of(text), method, 0.1)(fresh) - values(text, fresh)) < 1e-7


def test_a_seed_repeats_and_the_front_tells_the_truth(method):
    problem = problem_of(HARD, noise=0.05)
    first, again, other = (search(problem, None, Budget(0.035), seed, method)[0] for seed in (1, 1, 2))
    assert summary(first) == summary(again) != summary(other)
    assert [formula.size for formula in first] == sorted(formula.size for formula in first)
    for formula in first:
        assert formula.error == pytest.approx(np.sum((formula(problem.points) - problem.rows.target) ** 2), rel=1e-6)


def test_slices_do_not_change_the_course_of_a_run(method):
    problem, fronts = problem_of(HARD, noise=0.05), []
    for stops in ([200_000], range(0, 200_001, 1_000)):
        space = new_workspace(problem, np.random.default_rng(0))
        run = METHODS[method](problem, space, None)
        for stop in stops:
            run.advance(stop)
        fronts.append(space.front["score"][space.front["count"] > 0].tolist())
    assert fronts[0] == fronts[1]


def test_an_interrupt_ends_an_endless_search_with_a_model(method, monkeypatch):
    looks = iter(range(10**6))
    monkeypatch.setattr(workers._interrupt, "is_set", lambda: next(looks) > 2)
    problem = problem_of(HARD, noise=0.05)
    assert search(problem, None, Budget(np.inf), 0, method)[0].best.error < 120 * problem.rows.target.var()


@pytest.mark.parametrize("successor", METHODS)
def test_any_method_goes_on_from_a_state_saved_without_pickle(method, successor):
    problem, file = problem_of(HARD, noise=0.05), io.BytesIO()
    front, state = search(problem, None, Budget(0.02), 0, method)
    np.savez(file, allow_pickle=False, **state)
    file.seek(0)
    loaded = dict(np.load(file, allow_pickle=False))
    resumed, direct = (search(problem, start, Budget(0.005), 1, successor)[0] for start in (loaded, state))
    assert summary(resumed) == summary(direct)
    assert resumed.best.score < front.best.score + 1


def test_a_warm_start_follows_a_drifting_target(method):
    state = state_of(("sin", ("blend", "a", "b", 0.2)), ("mul", "a", "c"))
    for step in range(1, 9):
        problem = problem_of(f"{1 + step / 10}*sin(a + {0.2 + step / 10}*b) + a*c", seed=step)
        front, state = search(problem, state, Budget(0.0005), step, method)
        assert front.best.error < 1e-15


def test_a_damaged_state_is_refused(method):
    problem = problem_of(HARD)
    state = search(problem, None, Budget(0.003), 0, method)[1]
    for key, array in state.items():
        damaged = array.copy()
        (damaged["left"] if array.dtype.names else damaged)[...] = 10**6
        for bad in (damaged, np.zeros(3)):
            with pytest.raises(symplant.SymplantError, match="damaged"):
                search(problem, state | {key: bad}, Budget(0.0), 0, method)
    with pytest.raises(symplant.SymplantError, match="other variables"):
        search(Problem.regression(problem.points[:2], problem.rows.target), state, Budget(0.0), 0, method)


@pytest.mark.parametrize(("functions", "terms", "depth"), [("mul,sqrt", 2, 3), ("tanh", 1, 2), ("div,max,cos", 5, 1)])
def test_the_limits_hold_on_the_whole_front(method, functions, terms, depth):
    grammar = Grammar.of(functions, terms, depth)
    allowed = {"variable", "constant", "scale", "shift", *grammar.functions}
    allowed |= {"blend"} if "add" in allowed else set()
    unlimited = search(problem_of(HARD), None, Budget(0.01), 0, method)[1]
    for state in (None, unlimited):
        front = search(problem_of(HARD, grammar=grammar), state, Budget(0.02), 0, method)[0]
        assert front.best.size > 1
        for formula in front:
            levels = []
            for op, left, right, _ in formula.terms.nodes.tolist():
                below = 0 if NAMES[op] in ("variable", "constant") else max(levels[left], levels[right])
                levels.append(max(1, below + (NAMES[op] not in ("scale", "shift"))))
                assert NAMES[op] in allowed
            assert max(levels) <= depth
            assert np.count_nonzero(formula.terms.outputs != 3) <= terms


def test_models_are_periodic_in_angles_even_if_the_data_is_not(method):
    problem = problem_of("a + c*cos(a - b)", angles=(0, 1))
    turned = problem.points + 2 * np.pi * np.array([[1], [-2], [0]])
    front = search(problem, None, Budget(0.04), 0, method)[0]
    assert front.best.error < 0.2 * 120 * problem.rows.target.var()
    for formula in front:
        assert formula(turned) == pytest.approx(formula(problem.points), abs=1e-5)


def test_it_solves_bellman_rows_with_no_plain_ones(method):
    """With x' = 0.8*x and the reward -a**2 - a*b, V is the reward over 1 - 0.9*0.64."""
    states = sample(80)
    empty = Problem.regression(np.empty((3, 0)), np.empty(0))
    pairs, reward = np.stack([states, 0.8 * states], axis=-1), values("-a**2 - a*b", states)
    problem = replace(empty.with_sums(pairs, np.tile([1, -0.9], (80, 1)), reward, np.ones(80)), samples=80)
    assert rms(best_of(problem, method)(states) - reward / (1 - 0.9 * 0.64)) < 1e-8


def test_bounds_steer_the_model_beyond_the_data(method):
    points, beyond = sample(60, low=0, high=1), sample(200, 1, 0, 4)
    plain = Problem.regression(points, 1 - 0.8 * points[0] + np.random.default_rng(0).normal(0, 0.02, 60))
    bounded = plain.with_sums(beyond[:, :, None], np.ones((200, 1)), np.zeros(200), np.ones(200), at_least=True)
    assert best_of(plain, method, 0.01)(beyond).min() < -1
    best = best_of(bounded, method)
    assert best(beyond).min() > -0.05
    assert rms(best(points) - plain.rows.target) < 0.04


def test_small_weights_on_large_values_are_found(method):
    points = sample(100) + np.array([[1e5], [0], [0]])
    points[0] += 1e4 * sample(100, 1)[0]
    best = best_of(Problem.regression(points, values("2e-6*a + b", points)), method, 0.02)
    assert dict(zip(best.terms.outputs, best.weights, strict=True)) == pytest.approx({0: 2e-6, 1: 1.0}, rel=1e-9)
    assert to_text(best.expression(LEAVES), digits=6).startswith("2e-06*a + ")


def test_overflow_and_poles_lose_without_a_warning(method):
    points = np.array([np.linspace(-1, 800, 90), np.resize([-1, 0, 1e-9], 90), np.zeros(90)])
    target = np.sqrt(points[0] + 1) + points[1]
    problem = Problem.regression(points, target, grammar=Grammar.of("exp,log,div,sqrt"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        front = search(problem, None, Budget(0.04), 0, method)[0]
        for formula in front:
            written = values(to_text(formula.expression(LEAVES)), points)
            assert written == pytest.approx(formula(points), rel=1e-6, abs=1e-6)
    assert front.best.error < 0.01 * 90 * target.var()


@pytest.mark.parametrize(("variables", "rows"), [(0, 10), (3, 2), (3, 50), (300, 40)])
@pytest.mark.parametrize("level", [0.0, 7.5])
def test_a_constant_is_a_valid_model(method, variables, rows, level):
    points = np.random.default_rng(0).normal(size=(variables, rows))
    best = best_of(Problem.regression(points, np.full(rows, level)), method, 0.01, 1)
    assert best.size <= 1
    assert best(points) == pytest.approx(np.full(rows, level))


def test_one_input_is_found_among_the_most_that_are_allowed(method):
    points = np.random.default_rng(0).normal(size=(300, 80))
    assert best_of(Problem.regression(points, 3 * points[271]), method, 0.02, 1).terms.outputs.tolist() == [271]


def test_the_estimator_gives_the_same_formula_on_any_number_of_workers(method):
    problem = problem_of(HARD, 60, 0.05)
    one, two = (
        symplant.SymbolicRegressor(method, effort=0.3, n_jobs=jobs, random_state=0).fit(
            problem.points.T, problem.rows.target
        )
        for jobs in (1, 2)
    )
    assert one.expression_ == two.expression_
    assert one.score(problem.points.T, problem.rows.target) > 0.8


def test_an_unknown_method_is_named():
    with pytest.raises(symplant.SymplantError, match="did you mean 'mggp'"):
        search(problem_of("a"), method="mggpp")

"""The compiled filter, its smoother and its sensitivities, against slow and obvious ways to the same numbers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

from symplant import Model
from symplant.estimation.data import Data
from symplant.estimation.from_rest import from_rest
from symplant.estimation.gauss_newton import bounds_of
from symplant.estimation.lanes.filter import Filter
from symplant.estimation.noise import Noise
from symplant.estimation.optimiser import Effort, Estimate
from symplant.estimation.playback import Playback
from symplant.estimation.predictions import Predictions, Windows, scored_in
from symplant.estimation.simulation import simulated
from symplant.estimation.smoothing import smoothed_states
from symplant.estimation.steps import Damped
from symplant.estimation.terms import Column
from symplant.expr import number, parse

ROWS = 60
CONSTANTS = {"a": 0.8, "b": 0.5, "c": 1.3}
PROCESS, SENSOR, START = np.array([0.02, 0.05]), np.array([0.03, 0.01]), np.array([1.0, 2.0])
NOISE = Noise(
    dict(zip("xv", PROCESS, strict=True)),
    dict(zip("xy", SENSOR, strict=True)),
    dict(zip("xv", START, strict=True)),
    dict.fromkeys("xyvu", 0.0),
)
# Each has the measured state x, the hidden state v, and the output y. The twins below are the same in NumPy.
OUTPUT = "y = c*v + 0.1*x*v + 0.2*u"
DISCRETE = ["next(x) = a*x + 0.3*sin(v)", "next(v) = b*v - 0.2*x*u + u", OUTPUT]
CONTINUOUS = ["rate(x) = v", "rate(v) = u - 3*a*sin(x) - b*v", OUTPUT]


def discrete_step(state, u):
    x, v = state
    return np.array([0.8 * x + 0.3 * np.sin(v), 0.5 * v - 0.2 * x * u + u])


def rates(state, u):
    return np.array([state[1], u - 2.4 * np.sin(state[0]) - 0.5 * state[1]])


def sensors(state, u):
    x, v = state
    return np.array([x, 1.3 * v + 0.1 * x * v + 0.2 * u])


def runge_kutta(state, u, seconds):
    first = rates(state, u)
    second = rates(state + seconds / 2 * first, u)
    third = rates(state + seconds / 2 * second, u)
    return state + seconds / 6 * (first + 2 * second + 2 * third + rates(state + seconds * third, u))


def jacobian(function, point, *more):
    steps = 1e-6 * np.eye(len(point))
    return np.column_stack([(function(point + step, *more) - function(point - step, *more)) / 2e-6 for step in steps])


def predict_discrete(state, covariance, u, _):
    slopes = jacobian(discrete_step, state, u)
    return discrete_step(state, u), slopes @ covariance @ slopes.T + np.diag(PROCESS)


def predict_continuous(state, covariance, u, seconds):
    """The covariance moves in twenty small steps."""
    for _ in range(20):
        slopes = jacobian(runge_kutta, state, u, seconds / 20)
        covariance = slopes @ covariance @ slopes.T + np.diag(PROCESS) * seconds / 20
        state = runge_kutta(state, u, seconds / 20)
    return state, covariance


def textbook_filter(predict, data):
    """The states, and -2 log likelihood. A row's readings come all at once, and the machine starts near its rest."""
    state, covariance, states, cost = np.array([data.values[0, 0], 0.0]), np.diag(START), [], 0.0
    for row in data.values:
        is_read = np.isfinite(row[:2])
        slopes, error = jacobian(sensors, state, row[2])[is_read], (row[:2] - sensors(state, row[2]))[is_read]
        spread = slopes @ covariance @ slopes.T + np.diag(SENSOR[is_read])
        gain = covariance @ slopes.T @ np.linalg.inv(spread)
        states.append(state + gain @ error)
        cost += error @ np.linalg.solve(spread, error) + np.linalg.slogdet(spread)[1]
        state, covariance = predict(states[-1], covariance - gain @ slopes @ covariance, row[2], row[3])
    return np.array(states), cost


def system_of(lines, constants=CONSTANTS):
    return Model.from_equations(lines, "x,y", "u", hidden="v", dt=0.1, constants=constants).equations


def recorded(lines, seed, noise=0.03, missing=0.2):
    """From rest, with uneven steps for a differential equation."""
    random, state, rows = np.random.default_rng(seed), np.zeros(2), []
    for u in np.append(0, random.uniform(-0.5, 0.5, ROWS - 1)):
        seconds = random.uniform(0.05, 0.1) if lines is CONTINUOUS else 0.1
        readings = sensors(state, u) + noise * random.standard_normal(2)
        rows.append([*np.where(random.random(2) < missing * bool(rows), np.nan, readings), u, seconds])
        for _ in range(4 if lines is CONTINUOUS else 1):
            state = runge_kutta(state, u, seconds / 4) if lines is CONTINUOUS else discrete_step(state, u)
    return Data(("x", "y"), ("u",), np.array(rows), np.arange(ROWS) > 0, dt=0.1)


def run(system, data, noise=NOISE, tolerance=1e-7, passes=8):
    """Each pass begins its segments where the last one ended them, so after a few they are joined exactly."""
    likelihood, point = from_rest(system, data, noise)
    likelihood.tolerances[:] = tolerance
    for _ in range(passes):
        point = point._replace(guess=likelihood.filter.run(*point, likelihood.tolerances).better)
    cost, point = likelihood.evaluate(point)
    return Estimate(system, noise, cost, True, Damped(bounds_of(system)), likelihood, point)


def one_step(found):
    return Predictions(found.filter, found.filter, scored_in(found.data))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("lines", "predict", "tolerance"), [(DISCRETE, predict_discrete, 1e-8), (CONTINUOUS, predict_continuous, 1e-3)]
)
def test_it_is_the_extended_kalman_filter(lines, predict, tolerance, seed):
    data = recorded(lines, seed)
    found = run(system_of(lines), data)
    states, expected = textbook_filter(predict, data)
    assert len(found.point.guess.states) > 3
    assert found.filter.states == pytest.approx(states, abs=tolerance)
    assert found.cost == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("lines", [DISCRETE, CONTINUOUS])
def test_it_agrees_with_the_real_time_filter(lines):
    """That one iterates its first update, so the two differ for a few rows."""
    data, system = recorded(lines, 5), system_of(lines)
    assert run(system, data).filter.states[30:] == pytest.approx(
        Playback(system, NOISE, data).track().states[30:], abs=1e-4
    )


@given(st.integers(0, 1_000), st.floats(-3, 3), st.floats(0.2, 5))
@settings(max_examples=15, deadline=None, derandomize=True)
def test_one_pass_gives_the_likelihood_of_a_linear_system_whatever_its_segments_begin_from(seed, shift, widening):
    found = run(system_of(["rate(x) = v", "rate(v) = u - 3*a*x - b*v", "y = c*v"]), recorded(CONTINUOUS, seed))
    states, covariances = (part.copy() for part in found.point.guess)
    states[1:] += 0.05 * shift
    covariances[1:] *= widening
    guess = found.point.guess._replace(states=states, covariances=covariances)
    assert found.filter.run(*found.point._replace(guess=guess), found.likelihood.tolerances).cost == pytest.approx(
        found.cost, abs=1e-5
    )


def test_the_result_does_not_depend_on_the_number_of_cores():
    data = recorded(CONTINUOUS, 0)
    data = Data(data.states, data.inputs, np.tile(data.values, (60, 1)), np.arange(60 * ROWS) > 0, dt=0.1)
    found = run(system_of(CONTINUOUS), data, passes=1)
    filters = [Filter(found.system, data, found.filter.scales, jobs) for jobs in (1, 2)]
    assert len({source.run(*found.point, found.likelihood.tolerances).cost for source in filters}) == 1
    assert np.array_equal(*(source.states for source in filters))


def test_the_real_time_filter_starts_from_the_most_probable_state_although_the_output_bends():
    data = recorded(DISCRETE, 0)
    data.values[0, :2] = 2.0, 3.0
    state = Playback(system_of(DISCRETE), NOISE, data).track().states[0]
    pull = jacobian(sensors, state, 0.0).T @ ((data.measured[0] - sensors(state, 0.0)) / SENSOR)
    assert pull == pytest.approx((state - [2.0, 0.0]) / START, abs=1e-4)


def test_a_wild_reading_hardly_moves_the_estimate():
    clean, wild = recorded(DISCRETE, 0, missing=0), recorded(DISCRETE, 0, missing=0)
    wild.values[30, 0] = 1e6
    assert run(system_of(DISCRETE), wild).filter.states == pytest.approx(
        run(system_of(DISCRETE), clean).filter.states, abs=0.1
    )


def test_a_saturated_sensor_does_not_throw_the_state():
    values = np.column_stack([np.full(ROWS, np.nan), np.full(ROWS, 3.0), np.zeros(ROWS), np.full(ROWS, 0.1)])
    system = system_of(["rate(x) = -a*x", "rate(v) = u - b*v", "y = tanh(c*v)"])
    values[0, 0] = 0.0
    assert np.abs(run(system, Data(("x", "y"), ("u",), values, np.arange(ROWS) > 0, dt=0.1)).filter.states).max() < 20


def test_the_smoother_solves_the_least_squares_problem_of_the_whole_log():
    data = recorded(DISCRETE, 1)
    found = run(system_of(["next(x) = a*x + 0.3*v", "next(v) = b*v + u", "y = c*v"]), data)
    moves = np.kron(np.eye(ROWS), np.eye(2)) - np.kron(np.eye(ROWS, k=-1), [[0.8, 0.3], [0, 0.5]])
    pushes = np.vstack([[data.measured[0, 0], 0], data.applied[:-1] * [0, 1]]).ravel()
    trust = block_diag(np.diag(1 / START), *[np.diag(1 / PROCESS)] * (ROWS - 1))
    gains, weights = np.tile([1, 1.3], ROWS), (np.isfinite(data.measured) / SENSOR).ravel()
    best = np.linalg.solve(
        moves.T @ trust @ moves + np.diag(gains**2 * weights),
        moves.T @ trust @ pushes + gains * weights * np.nan_to_num(data.measured).ravel(),
    )
    assert smoothed_states(found).ravel() == pytest.approx(best, abs=1e-9)


def test_the_adjoints_give_the_gradient_by_the_variances():
    """The expected squares come from fifteen random lanes, which leaves them a few percent off."""
    system, data = system_of(["rate(x) = v", "rate(v) = u - 3*a*x - b*v", "y = c*v"]), recorded(CONTINUOUS, 2)
    source, variances = run(system, data).filter, NOISE.variances(system)
    squares = variances[:, None] * source.adjoints(source.innovations).squares
    expected = squares[:, 1:].mean(axis=1)

    def cost(logarithms):
        return np.array([run(system, data, NOISE.with_variances(system, np.exp(100 * logarithms))).cost])

    gradient = jacobian(cost, np.log(variances) / 100)[0] / 100
    assert gradient + squares[:, 0] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("simulates", [False, True])
@pytest.mark.parametrize(("lines", "tolerance"), [(DISCRETE, 1e-6), (CONTINUOUS, 1e-4)])
def test_sensitivities_are_the_differences_of_the_predictions(lines, tolerance, simulates):
    """They hold the gains fixed, which is exact where the errors are zero."""
    data, system = recorded(lines, 3, noise=0), system_of(lines)

    def predictions(values):
        found = run(system.with_values(values), data)
        if not simulates:
            return one_step(found)
        windows = Windows(data, *data.tile(5, 12, 6))
        return simulated(found.likelihood, found.point, windows, None, Effort(0, 1.0), bounds_of(system)).predictions

    present = predictions(system.values)
    is_scored, weights = present.is_scored, present.scored.weights[present.is_scored]
    differences = jacobian(lambda values: -predictions(values).errors[is_scored] * weights, np.array(system.values))
    assert np.all(
        np.abs(present.jacobian()[is_scored][:, :-1] - differences) < tolerance * np.abs(differences).max(axis=0)
    )


@pytest.mark.parametrize(("lines", "tolerance"), [(DISCRETE, 1e-9), (CONTINUOUS, 1e-2)])
def test_a_column_is_a_term_whose_weight_is_zero(lines, tolerance):
    """A rate takes a column in by the rule of the midpoint."""
    data, longer = recorded(lines, 4), [lines[0], lines[1] + " + d*x*cos(v)", lines[2] + " + 2*d*x*cos(v)"]
    column = Column(parse("x*cos(v)"), (("v", number(1)), ("y", number(2))))
    offered = one_step(run(system_of(lines), data)).jacobian([column])
    exact = one_step(run(system_of(longer, CONSTANTS | {"d": 0}), data)).jacobian()
    assert np.all(np.abs(offered - exact) <= tolerance * np.abs(exact).max(axis=(0, 1)))


@pytest.mark.parametrize("damping", [0.5, 5e2, 5e5])
@pytest.mark.parametrize("tolerance", [1e-3, 1e-6])
def test_the_error_of_its_integrator_is_controlled_however_stiff_the_equations(damping, tolerance):
    values = np.column_stack([np.full((21, 2), np.nan), np.zeros(21), np.full(21, 0.1)])
    values[0, :2] = 1.0, 0.0
    data = Data(("x", "y"), ("u",), values, np.arange(21) > 0, dt=0.1)
    system = system_of(
        ["rate(x) = v", "rate(v) = u - a*x - b*v", "y = c*v"], {"a": 9.6 + damping, "b": damping, "c": 1}
    )
    source = run(system, data, tolerance=tolerance).filter
    poles, modes = np.linalg.eig([[0, 1], [-9.6 - damping, -damping]])
    exact = (modes @ (np.exp(2 * poles) * np.linalg.solve(modes, source.states[0]))).real
    assert source.states[-1] == pytest.approx(exact, abs=20 * tolerance)

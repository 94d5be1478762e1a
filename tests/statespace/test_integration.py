"""Steps and simulations of differential equations against solutions that are known."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from symplant import Model, SymplantError, SymplantWarning, to_casadi
from symplant.expr.program import Program
from symplant.statespace import motion
from symplant.statespace.schemes import Scheme

LOGISTIC = "rate(x) = 3*x*(1 - x)"
KINETICS = ["rate(a) = -0.04*a + 1e4*b*c", "rate(b) = 0.04*a - 1e4*b*c - 3e7*b**2", "rate(c) = 3e7*b**2"]


def logistic(seconds):
    return 1 / (1 + 9 * np.exp(-3 * seconds))


def free_run(model, start, inputs):
    rows = len(inputs)
    log = {name: [value] + [None] * (rows - 1) for name, value in zip(model.states, start, strict=True)}
    return model.simulate(log | dict(zip(model.inputs, np.transpose(inputs), strict=True)), warmup=1)


def by_lsoda(model, start, inputs):
    states = [np.array(start, float)]
    for applied in inputs[:-1]:
        rates = lambda _, x, u=applied: model.linearize(x, u, rate=True).value  # noqa: E731
        states.append(solve_ivp(rates, (0, model.dt), states[-1], "LSODA", rtol=1e-9, atol=1e-13).y[:, -1])
    return np.array(states)


@pytest.mark.parametrize(("method", "order"), [("runge-kutta", 4), ("dormand-prince", 5), ("rodas", 4)])
def test_each_scheme_has_its_order(method, order):
    system = Model.from_equations(LOGISTIC).equations
    steps = (replace(system, scheme=Scheme(method, count)).next_extended(0.4) for count in (8, 16))
    ends = np.array([Program.compile(step, system.extended_state)(np.array([[0.1]]))[0, 0] for step in steps])
    assert order - 0.25 < -np.diff(np.log2(np.abs(ends - logistic(0.4))))[0] < order + 0.75


def test_rows_that_are_far_apart_are_as_accurate_as_any():
    times = np.cumsum([0, 0.05, 0.07, 0.6, 0.05, 3.0, 0.06])
    model = Model.from_equations(LOGISTIC, dt=0.05)
    log = model.read({"x": [0.1, *[None] * 6]})
    log.times = times
    assert model.simulate(log)[:, 0] == pytest.approx(logistic(times), abs=1e-6)


@settings(max_examples=40)
@given(st.floats(-6, 1), st.floats(-2, 2), st.floats(-6, 6))
def test_a_linear_system_steps_as_its_exponential_at_any_speed_and_in_any_units(lag, frequency, unit):
    tau, omega, scale = 10**lag, 10**frequency, 10**unit
    lines = [f"rate(i) = (u - i - 0.1*v/{scale})/{tau}", "rate(x) = v", f"rate(v) = {scale}*i - {omega**2}*x - 0.3*v"]
    model, state = Model.from_equations(lines, inputs="u", dt=0.1), np.array([0.3, scale / omega, -scale])
    matrix = [[-1 / tau, 0, -0.1 / tau, 1 / tau], [0, 0, 1, 0], [1, -(omega**2), -0.3, 0], [0, 0, 0, 0]]
    exact, units = expm(0.1 * np.array(matrix))[:3], np.array([1, scale, scale, 1])
    sizes = np.array([1, 1 + 1 / omega, 1 + omega])
    assert model.step(state, [1]) / units[:3] / sizes == pytest.approx(
        exact @ (np.append(state, 1) / units) / sizes, abs=1e-4
    )
    slopes = np.hstack(model.jacobians([0, 0, 0], [0], rate=False)) * units / units[:3, None]
    assert slopes == pytest.approx(exact, rel=1e-3, abs=1e-4 * (1 + omega))


@pytest.mark.parametrize(
    ("lines", "start", "dt"),
    [
        (KINETICS, [1, 0, 0], 0.2),
        (["rate(x) = v", "1e-3*rate(v) = (1 - x**2)*v - x"], [2, 0], 0.1),
        (["1e-6*rate(i) = u - i - 0.5*w - i**3", "rate(w) = 2*i - w*abs(w)"], [0, 0], 0.1),
    ],
    ids=["kinetics", "relaxation", "motor"],
)
def test_stiff_equations_agree_with_lsoda(lines, start, dt):
    model = Model.from_equations(lines, inputs="u", dt=dt)
    inputs = np.repeat(np.random.default_rng(0).uniform(-1, 1, (4, 1)), 3, axis=0)
    wanted = by_lsoda(model, start, inputs)
    sizes = np.abs(wanted).max(axis=0)
    assert free_run(model, start, inputs) / sizes == pytest.approx(wanted / sizes, abs=1e-4)


@pytest.mark.parametrize("damping", [0.1, 0.02])
def test_a_quick_oscillation_is_followed_only_until_it_has_died_away(damping):
    lines = ["rate(x) = v", f"rate(v) = 1e8*(u - x) - {2e4 * damping}*v", "rate(y) = x - y"]
    exact = expm(0.1 * np.array([[0, 1, 0, 0], [-1e8, -2e4 * damping, 0, 1e8], [1, 0, -1, 0], [0, 0, 0, 0]]))[:3, 3]
    assert Model.from_equations(lines, inputs="u", dt=0.1).step([0, 0, 0], [1]) == pytest.approx(exact, abs=1e-4)


def test_casadi_gets_fixed_steps_that_are_stable_on_stiff_equations():
    model = Model.from_equations(["1e-4*rate(i) = u - i - 0.05*w", "2.5e-4*rate(w) = 0.05*i"], inputs="u", dt=1e-3)
    assert np.ravel(to_casadi(model)([0, 0], [1])) == pytest.approx(model.step([0, 0], [1]), abs=1e-5)


def test_dry_friction_stops_a_mass_and_holds_it_until_the_force_is_larger():
    model = Model.from_equations(["rate(x) = v", "rate(v) = u - 2*sign(v)"], inputs="u", dt=0.1)
    states = free_run(model, [0, 1], np.repeat([[0.5], [-1.9], [3.0]], 10, axis=0))
    assert states[7:21] == pytest.approx(np.tile([1 / 3, 0], (14, 1)), abs=1e-5)
    assert states[29] == pytest.approx([1 / 3 + 0.405, 0.9], abs=1e-4)


@pytest.mark.parametrize("speed", [1e-9, 1e-3, 0.01])
def test_dry_friction_stops_a_mass_in_a_few_dozen_steps(speed, monkeypatch):
    monkeypatch.setattr(motion, "Accuracy", functools.partial(motion.Accuracy, attempts=60))
    model = Model.from_equations(["rate(x) = v", "rate(v) = u - sign(v)"], inputs="u", dt=0.02)
    found = motion.Stepper(model.numeric).step(np.array([[0, speed, 0.2]]), 0.02)[0]
    assert found == pytest.approx([speed**2 / 1.6, 0], abs=1e-8)


def test_dry_friction_changes_sides_when_the_speed_does():
    model = Model.from_equations("rate(v) = u - sign(v)", inputs="u", dt=1)
    assert model.step([1], [-3])[0] == pytest.approx(-1.5, abs=1e-5)


def test_a_solution_that_ends_is_not_continued_beyond_its_pole():
    with pytest.warns(SymplantWarning, match="x diverged at step 4"):
        states = Model.from_equations("rate(x) = x**2", dt=0.3).simulate({"x": [1] + [None] * 6})[:, 0]
    assert states[:4] == pytest.approx(1 / (1 - 0.3 * np.arange(4)), rel=1e-4) and np.isnan(states[4:]).all()


def test_jacobians_of_a_step_are_its_differences():
    lines = ["rate(x) = v", "rate(v) = delay(u, 0.13) - sin(x) - v*abs(v)", "y = x**2 + v"]
    model, point = Model.from_equations(lines, "y", "u", dt=0.2, hidden="x,v"), np.array([0, 0.3, -0.8, 0.5, 1])
    steps = 1e-6 * np.eye(5)
    after, before = (model.step(rows[:, :4], rows[:, 4:]) for rows in (point + steps, point - steps))
    slopes = np.hstack(model.jacobians(point[:4], point[4:], rate=False))
    assert slopes == pytest.approx((after - before).T / 2e-6, abs=1e-5)


def lag_response(times, changes, steps, dead_time):
    """Of `rate(x) = (delay(u) - x)/2` from rest, under steps of u at those times."""
    ages = np.maximum(times[:, None] - changes - dead_time, 0)
    return (1 - np.exp(-ages / 2)) @ steps


@settings(max_examples=30)
@given(st.floats(0, 7) | st.integers(0, 7), st.floats(0, 3), st.booleans())
def test_each_path_has_its_exact_dead_time_on_any_clock(first, second, is_even):
    random = np.random.default_rng(0)
    times = np.arange(30.0) if is_even else np.cumsum(random.uniform(0.6, 1.4, 30))
    steps = np.append(0, random.normal(size=29))
    line = f"rate(x) = (delay(u, {first}) + delay(u**2, theta) - x)/2"
    model = Model.from_equations(line, inputs="u", dt=1, constants={"theta": second})
    inputs = np.cumsum(steps)
    log = model.read({"x": [0, *[None] * 29], "u": inputs})
    log.times = times
    wanted = lag_response(times, times, steps, first) + lag_response(
        times, times, np.diff(inputs**2, prepend=0), second
    )
    assert model.simulate(log)[:, 0] == pytest.approx(wanted, abs=1e-4)
    state = np.zeros(len(model.extended_state))
    for applied in inputs[:-1] if is_even else ():
        state = model.step(state, [applied])
    assert not is_even or state[0] == pytest.approx(wanted[-1], abs=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rate(x) = delay(x, 1)", "only inputs can be delayed"),
        ("rate(x) = delay(u, x)", "cannot depend on x"),
        ("rate(x) = delay(u, -1)", "cannot be -1"),
        ("rate(x) = delay(u)", r"written as delay\(u, seconds\)"),
        ("rate(x) = delay(u[k-1], 1)", "whole dead time in seconds"),
        ("rate(x) = delay(u, 1e9)", "over the limit"),
    ],
)
def test_a_dead_time_that_means_nothing_is_refused(line, message):
    with pytest.raises(SymplantError, match=message):
        Model.from_equations(line, inputs="u", dt=0.1)

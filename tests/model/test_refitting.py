"""`refit` from rough guesses, on stiff equations, dead times, unknown starts and loads that were not logged."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.signal import cont2discrete, lfilter

import symplant
from symplant import Model, SymplantError
from symplant.estimation import guessing
from symplant.identification import finishing
from symplant.systems.plant import random_steps


def steps(rows, seed, low=-1.0, high=1.0, hold=15):
    return random_steps(rows, low, high, hold, np.random.default_rng(seed))[:, 0]


def noise(shape, seed, deviation):
    return deviation * np.random.default_rng((seed, 1)).standard_normal(shape)


def lag(inputs, gain, tau, dead=0.0):
    """Exact, for a sample of one second and a dead time in tenths of one."""
    fine, pole = np.r_[np.full(round(10 * dead), inputs[0]), np.repeat(inputs, 10)], np.exp(-0.1 / tau)
    return lfilter([0, gain * (1 - pole)], [1, -pole], fine[: 10 * len(inputs)])[::10]


def scores(model, truth):
    return np.array([(model.constants[name] - value) / model.standard_errors[name] for name, value in truth.items()])


@pytest.mark.parametrize("seed", range(6))
def test_hidden_tanks_behind_a_limit_come_back_from_guesses_that_are_three_times_off(seed):
    lines = ["rate(p) = 0.1*min(u, top) - a*sqrt(p)", "rate(q) = a*sqrt(p) - b*sqrt(q)", "y = g*q + 20"]
    truth, random = {"top": 2.4, "a": 0.15, "b": 0.2, "g": 3.0}, np.random.default_rng(seed)
    plant, inputs = (
        Model.from_equations(lines, "y", "u", hidden="p,q", dt=1, constants=truth),
        steps(900, seed, 1, 3, 30),
    )
    state = np.array([23.0, 2.0, 1.0])
    readings = np.array([state, *(state := plant.step(state, [value]) for value in inputs[:-1])])[:, 0]
    guesses = {name: value * 3 ** random.uniform(-1, 1) for name, value in truth.items()}
    guess = Model.from_equations(lines, "y", "u", hidden="p,q", dt=1, constants=guesses)
    model = guess.refit({"y": readings + noise(900, seed, 0.02), "u": inputs})
    assert model.constants == pytest.approx(truth, rel=0.05) and not model.notes


def test_a_constant_leaves_the_sign_of_its_guess():
    inputs = steps(400, 0)
    guess = Model.from_equations("rate(y) = (K*u - y)/tau", inputs="u", dt=1, constants={"K": 1, "tau": 2})
    model = guess.refit({"y": lag(inputs, -3, 5) + noise(400, 0, 0.02), "u": inputs})
    assert model.constants == pytest.approx({"K": -3, "tau": 5}, rel=0.02)


def test_a_winding_that_is_far_quicker_than_the_log_gets_honest_errors():
    truth, inputs = {"R": 1.0, "L": 1e-4, "K": 0.05, "J": 2.5e-4}, steps(600, 0, -12, 12, 5)
    moves, states = expm(0.01 * np.array([[-1e4, -500, 1e4], [200, 0, 0], [0, 0, 0]]))[:2], [np.zeros(2)]
    for volts in inputs[:-1]:
        states.append(moves @ [*states[-1], volts])
    current, speed = (states + noise((600, 2), 0, np.array([0.05, 0.3]))).T
    lines, guesses = (
        ["L*rate(i) = u - R*i - K*w", "J*rate(w) = K*i"],
        {name: 2 * value for name, value in truth.items()},
    )
    model = Model.from_equations(lines, inputs="u", dt=0.01, constants=guesses).refit(
        {"i": current, "w": speed, "u": inputs}
    )
    assert np.abs(scores(model, truth)).max() < 3.5 and model.standard_errors["J"] < 0.01 * truth["J"]


def test_the_integrator_does_not_pass_for_damping():
    truth, inputs = {"b": 30.0, "k": 40.0, "c": 0.05}, steps(2_000, 0)
    top, bottom, _ = cont2discrete(([30], [1, 0.05, 40]), 0.1)
    guess = Model.from_equations(
        ["rate(x) = v", "rate(v) = b*u - k*x - c*v"], "x", "u", hidden="v", dt=0.1, constants=truth
    )
    model = guess.refit({"x": lfilter(top.ravel(), bottom, inputs) + noise(2_000, 0, 0.03), "u": inputs})
    assert np.abs(scores(model, truth)).max() < 3


def test_a_dead_time_is_estimated_under_a_prior():
    inputs, constants = steps(300, 0), {"K": 1, "a": 1, "zero": 0.1}
    guess = Model.from_equations("rate(y) = (K*delay(u, a) + zero - y)/5", inputs="u", dt=1, constants=constants)
    model = guess.refit(
        {"y": lag(inputs, 3, 5, 2.3) + noise(300, 0, 0.02), "u": inputs}, "rate(y) == 0 when y == 0 and u == 0"
    )
    assert model.constants == pytest.approx({"K": 3, "a": 2.3, "zero": 0}, rel=0.02, abs=1e-6)


@pytest.mark.parametrize(("first", "second"), [(2.3, 7.6), (0.4, 3.0), (0.0, 1.5)])
def test_each_path_gets_its_dead_time(first, second):
    inputs, truth = steps(600, 1), {"K": 3.0, "a": first, "b": second}
    columns = np.array([lag(inputs, 3, 5, first), lag(inputs, 3, 2, second)]) + noise((2, 600), 1, 0.02)
    lines = ["rate(y) = (K*delay(u, a) - y)/5", "rate(z) = (K*delay(u, b) - z)/2"]
    model = Model.from_equations(lines, inputs="u", dt=1, constants={"K": 1, "a": 1, "b": 4})
    model = model.refit({"y": columns[0], "z": columns[1], "u": inputs})
    assert np.abs(scores(model, truth)).max() < 3.5 and 0 < max(model.standard_errors.values()) < 0.02


@pytest.mark.parametrize(("dead", "term"), [(2.3, "delay(u, 2."), (0.5, "delay(u, 0."), (3.0, "u[k-3]")])
def test_fit_finds_a_dead_time_between_samples_and_no_false_curve(dead, term):
    inputs = steps(300, 2)
    log = symplant.read({"y": lag(inputs, 3, 5, dead) + noise(300, 2, 0.02), "u": inputs}, "y", "u", dt=1)
    model = symplant.fit(log, jobs=1)
    assert model.equations.is_linear and term in str(model)
    assert sum(model.equations.dead_times.values()) == pytest.approx(dead * ("delay" in term), abs=0.05)


def test_an_experiment_can_be_designed_for_a_dead_time():
    inputs = steps(200, 0, -0.2, 0.2)
    guess = Model.from_equations("rate(y) = (K*delay(u, a) - y)/5", inputs="u", dt=1, constants={"K": 2, "a": 2})
    model = guess.refit({"y": lag(inputs, 3, 5, 2.3) + noise(200, 0, 0.02), "u": inputs})
    experiment = symplant.design_experiment(model, {"u": (-1, 1)}, rows=100, effort=0.3)
    assert experiment.standard_errors["a"] < model.standard_errors["a"] / 3


def test_many_short_recordings_leave_no_bias():
    truth, inputs = {"a": 1.0, "g": 2.0, "tau": 0.5}, steps(12_000, 0)
    top, bottom, _ = cont2discrete(([2], np.polymul([1, 1], [0.5, 1])), 0.1)
    readings = lfilter(top.ravel(), bottom, inputs) + noise(12_000, 0, 0.01)
    guess = Model.from_equations(
        ["rate(y) = g*h - a*y", "rate(h) = (u - h)/tau"], hidden="h", inputs="u", dt=0.1, constants=truth
    )
    model = guess.refit([{"y": readings[row : row + 15], "u": inputs[row : row + 15]} for row in range(0, 12_000, 15)])
    assert np.abs(scores(model, truth)).max() < 3


@pytest.mark.parametrize("is_stated", [False, True])
def test_a_gain_on_a_hidden_start_is_determined_only_if_the_start_is_stated(is_stated):
    times = np.linspace(0, 8, 60)
    readings = 1.5 * (np.exp(-0.4 * times) - np.exp(-3 * times)) + noise(60, 0, 0.005)
    lines = ["rate(p) = -a*p", "rate(s) = g*p - b*s", *(["where p(0) = 1"] if is_stated else [])]
    guess = Model.from_equations(lines, "s", hidden="p", time="t", constants={"a": 3.5, "b": 0.5, "g": 5})
    model = guess.refit({"t": times, "s": readings})
    assert (model.standard_errors["g"] < np.inf) == is_stated and model.standard_errors["b"] < 0.01
    assert not model.set_aside
    assert not is_stated or model.constants["g"] == pytest.approx(1.5 * 2.6, rel=0.03)


def test_error_bars_hold_under_a_slow_load():
    truth, held = {"K": 2.0, "tau": 8.0, "zero": 1.0}, []
    guess = Model.from_equations("rate(y) = (K*u + zero - y)/tau", inputs="u", dt=1, constants=truth)
    for seed in range(30):
        inputs, load = steps(1_000, seed), lfilter([0.14], [1, -0.99], noise(2_000, 100 + seed, 0.05))[1_000:]
        readings = lag(inputs + load, 2, 8) + 1 + noise(1_000, seed, 0.03)
        held.append(np.abs(scores(guess.refit({"y": readings, "u": inputs}, jobs=1), truth)) < 1.645)
    assert 0.8 < np.mean(held) < 0.98 and np.mean(held, axis=0).min() >= 0.7


def test_a_bias_is_learnt_afresh_in_the_next_run():
    turn = 0.6 + np.sin(0.014 * np.arange(2_000))
    heading = np.r_[0, 0.02 * np.cumsum(turn)[:-1]]
    first, second = (
        {"h": heading + noise(2_000, seed, 0.05), "gyro": turn + bias} for seed, bias in enumerate((0.0, 0.15))
    )
    lines = ["rate(h) = scale*gyro - bias", "rate(bias) = 0"]
    model = Model.from_equations(lines, "h", "gyro", hidden="bias", dt=0.02, constants={"scale": 1}).refit(first)
    assert model.filter(second)[300:, 1] == pytest.approx(0.15, abs=0.01)


def test_the_default_warm_up_is_long_enough_for_quick_sampling():
    inputs, (top, bottom, _) = steps(6_000, 0, hold=600), cont2discrete(([2], [1, 1.2, 1]), 0.002)
    log = {"y": lfilter(top.ravel(), bottom, inputs) + noise(6_000, 0, 0.02), "u": inputs}
    lines = ["rate(y) = v", "rate(v) = b*u - k*y - c*v"]
    model = Model.from_equations(lines, "y", "u", hidden="v", dt=0.002, constants="b,k,c").refit(log)
    usual, longer = (model.evaluate(log, warmup=rows).n_step["y"] for rows in (model.warmup, 1_000))
    assert model.warmup > 30 and usual < 1.3 * longer


def test_an_estimate_that_was_cut_short_says_so(monkeypatch):
    inputs = steps(400, 0)
    log = {"y": lag(inputs, 3, 5) + noise(400, 0, 0.02), "u": inputs}
    guess = Model.from_equations(
        ["rate(h) = (K*u - h)/tau", "y = h"], "y", "u", hidden="h", dt=1, constants={"K": 1e-3, "tau": 500}
    )
    assert not guess.refit(log).notes
    monkeypatch.setattr(guessing, "_MOST_STEPS", 0)
    monkeypatch.setattr(guessing, "_SPREADS", ())
    monkeypatch.setattr(finishing, "_STEPS", 0)
    monkeypatch.setattr(finishing, "_IN_SIMULATION", finishing.Effort(0, 1.0))
    assert any("has not converged" in note for note in guess.refit(log).notes)


def test_the_number_of_cores_does_not_change_the_result():
    inputs = steps(4_000, 0)
    log = {"y": lag(inputs + noise(4_000, 5, 0.2), 3, 5) + noise(4_000, 0, 0.02), "u": inputs}
    guess = Model.from_equations("rate(y) = (K*u - y)/tau", inputs="u", dt=1, constants="K,tau")
    one, two = (guess.refit(log, jobs=jobs) for jobs in (1, 2))
    assert (one.constants, one.standard_errors) == (two.constants, two.standard_errors)
    with pytest.raises(SymplantError, match="jobs"):
        guess.refit(log, jobs=0)

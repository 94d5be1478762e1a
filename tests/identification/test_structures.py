"""On defaults, `fit` finds hidden states, output functions and mechanical forms, and the true constants in them."""

import numpy as np
import pytest
from written_machines import learnt, log_of, machine, run

import symplant
from symplant import Model
from symplant.systems.plant import random_steps

pytestmark = pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")


def poles(model, count):
    return np.sort_complex(np.linalg.eigvals(model.linearize([0] * count, [0], rate=True).A))


@pytest.mark.parametrize("seed", range(2))
def test_an_encoder_gets_its_speed_and_each_weight_has_its_sign(seed):
    model = learnt(machine("rate(x) = v; rate(v) = 5*u - 4*x - 0.5*v - 2*x**3", "x", 0.05), seed)
    truth = {"x_rate: x": -4, "x_rate: x_rate": -0.5, "x_rate: u": 5, "x_rate: x**3": -2}
    assert model.hidden == ("x_rate",) and model.constants == pytest.approx(truth, rel=0.03)
    assert all(abs(model.constants[name] - own) < 5 * model.standard_errors[name] for name, own in truth.items())


@pytest.mark.parametrize("seed", range(2))
def test_a_lagging_drive_gets_a_lag(seed):
    plant = machine("rate(w) = 8*i - 1.5*w - 0.3*w*abs(w); rate(i) = (u - i)/0.15", "w", 0.03)
    model = learnt(plant, seed, low=-3, high=3, hold=20)
    assert model.hidden == ("u_lag",) and model.constants["w: w*abs(w)"] == pytest.approx(-0.3, rel=0.1)


def test_a_tank_that_no_sensor_reads_drains_by_its_root():
    plant = machine("rate(h) = 0.06*sqrt(g) - 0.05*sqrt(h); rate(g) = 0.04*u - 0.05*sqrt(g)", "h", 4)
    model = learnt(plant, 0, low=1, high=4.5, hold=30, start=(5, 4))
    assert model.constants["h: sqrt(h)"] == pytest.approx(-0.05, rel=0.1) and model.equations.term_count <= 4


@pytest.mark.parametrize("seed", range(2))
def test_a_rectified_sensor_behind_an_elastic_belt(seed):
    plant = machine("rate(a) = (u - a)/0.3; rate(b) = c; rate(c) = 400*(a - b) - 8*c; y = abs(b)", "y", 0.02)
    model = learnt(plant, seed, rows=500, low=-1.5, high=2.5, hold=12)
    assert "abs(" in str(model).splitlines()[-1]
    assert poles(model, 1) == pytest.approx(poles(plant, 1), rel=0.05)


def test_a_warm_up_finds_the_sign_that_a_rectifier_loses():
    plant = machine("rate(a) = (u - a)/0.5; rate(b) = (a - b)/0.3; rate(c) = (b - c)/0.15; y = abs(c)", "y", 0.05)
    model, fresh = plant.refit(log_of(plant, 0, hold=15)), log_of(plant, 1, rows=3_000, hold=15, noise=0.0)
    assert model.evaluate(fresh, horizon=30, warmup=30).n_step["y"] < 0.02 * fresh["y"].std()


def test_a_damper_gets_hysteresis_in_its_input():
    plant = machine("rate(z) = 40*u - 40*z*abs(u); F = 30*z + 4*u", "F", 0.005)
    model = learnt(plant, 0, rows=400, low=-6, high=6, hold=6)
    assert model.constants["u_hysteresis: u_hysteresis*abs(u)"] == pytest.approx(-40, rel=0.05)


@pytest.mark.parametrize("seed", range(2))
def test_an_input_that_saturates(seed):
    model = learnt(machine("rate(w) = 20*min(max(u, -0.7), 0.7) - 2*w", "w", 0.02), seed)
    rates = [model.linearize([0], [own], rate=True).value[0] for own in (-5, 0.5, 5)]
    assert rates == pytest.approx([-14, 10, 14], rel=0.02) and model.equations.term_count == 2


@pytest.mark.parametrize("priors", [None, "next(x) == x when u == 0"])
def test_a_dead_zone_stands_before_the_lag(priors):
    plant = machine("rate(x) = v; rate(v) = (u - min(max(u, -0.25), 0.25) - v)/0.3", "x", 0.1)
    model = symplant.fit(log_of(plant, 0, rows=400, noise=0.001), priors=priors, jobs=1)
    speeds = [np.diff(run(model, np.full((40, 1), own))[-2:, 0])[0] / 0.1 for own in (-1, 0.2, 1)]
    assert speeds == pytest.approx([-0.75, 0, 0.75], abs=0.01) and len(model.hidden) == 1
    assert len(model.constants) <= 3 and all(status.holds for status in model.priors)


@pytest.mark.parametrize("seed", range(2))
def test_a_quotient_holds_far_beyond_the_log(seed):
    model = learnt(machine("rate(s) = u - 2*s/(0.5 + s)", "s", 0.1), seed, low=0.1, high=1.7, hold=20, start=(1,))
    assert model.linearize([100], [0], rate=True).value[0] == pytest.approx(-2 * 100 / 100.5, rel=0.05)


def test_a_pole_on_a_cart_is_printed_with_its_mass_matrix():
    pull = "(u - 0.8*v + 0.15*w**2*sin(a) + 2.943*sin(a)*cos(a))/(1 + 0.3*sin(a)**2)"
    equations = f"rate(x) = v; rate(a) = w; rate(v) = {pull}; rate(w) = -19.62*sin(a) - 2*cos(a)*{pull}"
    model = learnt(machine(equations, "x,a,v,w", 0.02, "a"), 0, rows=800, low=-8, high=8, hold=15, noise=0.003)
    assert sum("rate(v)" in line and "rate(w)" in line for line in str(model).splitlines()) == 2
    again = Model.from_equations(str(model), model.states, "u", "a", 0.02)
    assert again.step([0, 1, 0.5, 2], [3]) == pytest.approx(model.step([0, 1, 0.5, 2], [3]), rel=1e-3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("pole", [-1.0, 2.0])
def test_a_log_under_a_pi_loop_gives_the_plant(pole, seed):
    plant, random = machine(f"rate(x) = {pole}*x + 3*u", "x", 0.02), np.random.default_rng(seed)
    state, integral, rows = np.zeros(1), 0.0, []
    for goal in random_steps(1_500, -1, 1, 100, random)[:, 0]:
        reading = state[0] + 0.01 * random.standard_normal()
        integral += 0.02 * (goal - reading)
        rows.append((reading, applied := 3 * (goal - reading) + 4 * integral))
        state = plant.step(state, [applied]) + 0.003 * random.standard_normal()
    model = symplant.fit(symplant.Log(np.array(rows), states="x", inputs="u", dt=0.02), jobs=1)
    assert model.constants == pytest.approx({"x: x": pole, "x: u": 3}, rel=0.1)


def test_asked_for_the_measured_states_alone_it_says_that_one_is_missing():
    log = log_of(machine("rate(x) = v; rate(v) = 5*u - 4*x - 0.5*v", "x", 0.05), 0)
    model = symplant.fit(log, continuous=True, jobs=1)
    assert not model.hidden and any("a state seems to be missing" in note for note in model.notes)
    assert len(symplant.fit(log, continuous=True, hidden=1, jobs=1).hidden) == 1

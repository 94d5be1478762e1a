"""What comes with the equations: the front, the notes and the names of the constants."""

import numpy as np
import pytest
from scipy import signal
from written_machines import log_of, machine

import symplant
from symplant.estimation.data import Data
from symplant.estimation.precision import Precision
from symplant.identification.starts import subspace
from symplant.statespace.numbers import named_for_terms, parametrised, tunable_places

pytestmark = pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")


@pytest.mark.parametrize(
    ("side", "names"),
    [
        ("2*u - 3*x**3 + 4", ["u", "x**3", "offset"]),
        ("(u - x)/0.5", ["time constant"]),
        ("2*delay(u, 0.25)", ["u", "dead time of u"]),
        ("2*tanh(3*u)", ["tanh(u)", "scale of u in tanh"]),
        ("2*min(max(u, -3), 4)", ["limited u", "lower limit of u", "upper limit of u"]),
        ("2*(u - min(max(u, -3), 4))", ["excess u", "lower edge of the gap in u", "upper edge of the gap in u"]),
        ("2*sqrt(x - 3)", ["sqrt(x)", "offset of x"]),
    ],
)
def test_each_constant_is_named_for_what_it_is(side, names):
    system = symplant.Model.from_equations(f"rate(x) = {side}", inputs="u", dt=0.1).equations
    assert list(named_for_terms(system, tunable_places(system))) == [f"x: {name}" for name in names]


def test_a_linear_model_is_on_the_front_of_a_nonlinear_one():
    model = symplant.fit(log_of(machine("rate(x) = 2*tanh(3*u) - x", "x", 0.1), 0), jobs=1)
    linear = next(point for point in model.front if "linear" in point.kind)
    chosen = next(point for point in model.front if point.equations == model.equations)
    assert linear.equations.is_linear and chosen.errors["x"] < linear.errors["x"] / 3 and not model.notes
    assert chosen.constant_count == len(model.constants) == 3


def test_when_time_runs_out_the_model_is_the_best_so_far_and_says_so():
    log = log_of(machine("rate(x) = 2*tanh(3*u) - x; rate(y) = x - y", "x,y", 0.1), 0)
    model = symplant.fit(log, seconds=1e-6, jobs=1)
    assert any("time ran out" in note for note in model.notes)
    assert all(error < 0.4 * log[name].std() for name, error in model.evaluate(log).free_run.items())


def test_errors_that_are_far_from_white_are_pointed_out():
    log = log_of(machine("rate(x) = 2*u - x", "x", 0.1), 0, noise=0.002)
    log = log.with_values(states=log.states + 0.05 * np.sin(0.3 * np.arange(len(log)))[:, None])
    assert any("far from white" in note for note in symplant.fit(log, order=1, jobs=1).notes)


def test_eight_swinging_modes_are_learnt_down_to_the_noise():
    frequencies = np.linspace(0.15, 2.0, 8)
    poles = 0.985 * np.exp(1j * frequencies)

    def record(seed, noise):
        random = np.random.default_rng(seed)
        u = random.normal(size=3_000)
        y = sum(signal.lfilter([0, 1], [1, -pole], u).real for pole in poles)
        return symplant.Log({"y": y + noise * y.std() * random.normal(size=len(u)), "u": u}, "y", "u", dt=0.01)

    model, fresh = symplant.fit(record(0, 0.02), effort=0.25, jobs=1), record(1, 0.0)
    assert model.evaluate(fresh, horizon=500, warmup=200).n_step["y"] < 0.02 * fresh["y"].std()


def test_the_modes_of_the_noise_leave_the_large_linear_start():
    random, pole = np.random.default_rng(0), 0.97 * np.exp(0.5j)
    u, pushes = random.normal(size=(2, 4_000))
    y = signal.lfilter([0, 1], [1, -pole], u).real + 0.3 * signal.lfilter([1], [1, 1.2, 0.72], pushes)
    data = Data.of(symplant.Log({"y": y, "u": u}, "y", "u"), {})
    largest = subspace.linear_models(data, {"u": 0}, [False], 200)[-1]
    poles = np.linalg.eigvals(subspace.without_faint_modes(largest, 0.1, 48).A)
    assert len(largest.A) > 4 and np.sort_complex(poles) == pytest.approx([pole.conjugate(), pole], abs=0.003)


def test_a_dead_time_near_zero_is_never_drawn_below_it():
    equations = symplant.Model.from_equations("rate(x) = 2*delay(u, 0.001) - x", inputs="u", dt=0.1).equations
    system = parametrised(equations, named_for_terms(equations, tunable_places(equations)))
    precision = Precision(dict.fromkeys((constant.name for constant in system.parameters), 0.01))
    gains, dead_times = precision.draws(system, 100, np.random.default_rng(0)).T
    assert dead_times.min() == 0 < 0.01 < dead_times.max() and gains.min() < 2 < gains.max()


@pytest.mark.parametrize("seed", range(2))
def test_a_slow_load_under_a_pi_loop_leaves_the_plant_its_gain(seed):
    random, state, integral, load, rows = np.random.default_rng(seed), 0.0, 0.0, 0.0, []
    for goal in np.repeat(random.uniform(-1, 1, 15), 40):
        reading = state + 0.02 * random.normal()
        integral += 0.15 * (goal - reading)
        rows.append((reading, applied := 1.5 * (goal - reading) + integral))
        load = 0.96 * load + 0.04 * random.normal()
        state = 0.85 * state + 0.45 * (applied + load)
    model = symplant.fit(symplant.Log(np.array(rows), states="y", inputs="u", dt=0.1), jobs=1)
    ends = [
        model.simulate({"y": [0.0] * 30 + [None] * 300, "u": [0.0] * 30 + [u] * 300}, warmup=30)[-1, 0] for u in (0, 1)
    ]
    assert ends[1] - ends[0] == pytest.approx(3, rel=0.2)

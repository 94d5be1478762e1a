import math
import warnings

import numpy as np
import plants
import pytest
from plants import QUICK, drive, first_order, log_of

import symplant
from symplant import Model, SymplantError, SymplantWarning
from symplant.expr import variable
from symplant.systems.plant import random_steps, record
from symplant.systems.robot import random_log


def fit(log, **options):
    return symplant.fit(log, **QUICK | options)


def free_run_share(model, columns, warmup=40):
    return model.evaluate(log_of(columns), warmup=warmup).free_run["x"] / np.std(columns["x"])


@pytest.fixture(scope="module")
def noisy_robot():
    return fit(random_log(900, noise=0.002, hold=5), order=1)


def test_an_exact_system_comes_out_exactly():
    assert str(fit(log_of(first_order()), discrete=True)) == "next(x) = 0.8*x + 0.5*u"
    model = fit(log_of(first_order()))
    assert str(model) == "rate(x) = -2.231*x + 5.579*u"
    assert np.hstack(model.jacobians([0], [0]))[0] == pytest.approx([0.8, 0.5])


def test_units_change_nothing():
    columns = first_order(pole=0.99, gain=0.01)
    plain, scaled = fit(log_of(columns), order=1), fit(log_of(columns | {"u": columns["u"] * 1e6}), order=1)
    assert str(plain) == "next(x) = 0.99*x + 0.01*u" and str(scaled) == "next(x) = 0.99*x + 1e-08*u"


@pytest.mark.parametrize("form", ["list", "column", "time", "unmarked"])
def test_no_step_is_learnt_across_two_recordings(form):
    first, second = (start * 0.8 ** np.arange(30) for start in (1, 500))
    joined = {"x": np.r_[first, second], "run": np.repeat([1, 2], 30), "t": np.tile(np.arange(30), 2)}
    roles = {"column": {"trajectory": "run"}, "time": {"time": "t"}}.get(form, {})
    with warnings.catch_warnings(record=True, action="always") as said:
        model = fit(symplant.read([{"x": first}, {"x": second}] if form == "list" else joined, "x", **roles))
    # With a clock the model is a differential equation, whose step has the integrator's error.
    assert model.step([10.0]) == pytest.approx([8.0], rel=1e-7 if form == "time" else 1e-9)
    assert any("set aside" in str(warning.message) for warning in said) == (form == "unmarked")


def test_missing_cells_drop_only_their_samples():
    columns = first_order()
    columns["x"][50], columns["u"][100], columns["x"][150] = np.nan, np.nan, np.inf
    with pytest.warns(SymplantWarning, match="dropped 5 samples"):
        assert str(fit(log_of(columns), order=1)) == "next(x) = 0.8*x + 0.5*u"


def test_constant_signals_are_modelled_and_pointed_out():
    with pytest.warns(SymplantWarning, match="never moves") as said:
        model = fit(log_of({"x": np.full(50, 3.0), "u": np.ones(50)}))
    assert str(model) == "rate(x) = 0" and any("input 'u'" in str(warning.message) for warning in said)


@pytest.mark.parametrize("rows", [4, 7, 15, 40, 90])
def test_short_logs_give_a_model(rows):
    model = fit(log_of(first_order(rows)))
    assert model.evaluate(log_of(first_order(rows))).one_step["x"] < (1e-7 if rows > 7 else 1)


@pytest.mark.parametrize("form", ["degrees", "positive", "undeclared"])
def test_any_way_of_logging_a_heading_gives_the_same_dynamics(form):
    columns = random_log(500, hold=25).columns()
    turn = 360 if form == "degrees" else math.tau
    columns["phi"] = {"degrees": np.degrees, "positive": lambda phi: phi % turn}.get(form, np.array)(columns["phi"])
    with warnings.catch_warnings(record=True, action="always") as said:
        log = symplant.read(columns, "x,y,phi", "v_f,v_a", None if form == "undeclared" else "phi", dt=0.2)
        model = fit(log, order=1)
    assert model.step([5, 5, 3.25 * turn], [0.3, 0]) == pytest.approx([5, 5.06, 3.25 * turn], abs=3e-4)
    assert any("looks like an angle" in str(warning.message) for warning in said) == (form == "undeclared")


def test_position_stays_out_and_the_heading_is_periodic(noisy_robot):
    inputs = [0.2, 0.5]
    far = np.array([300, -40, 1 + 4 * math.pi])
    np.testing.assert_allclose(
        noisy_robot.step(far, inputs) - far, noisy_robot.step([0, 0, 1], inputs) - [0, 0, 1], atol=1e-9
    )
    assert noisy_robot.equations.term_count <= 5


def test_the_estimate_and_the_band_hold_on_fresh_data(noisy_robot):
    fresh = random_log(3000, seed=5, noise=0.002, hold=5)
    result = noisy_robot.evaluate(fresh)
    for state in noisy_robot.states:
        assert 0.5 < noisy_robot.estimate.one_step[state] / result.one_step[state] < 2
        assert 0.8 < result.band_coverage[state] <= 1
    low, high = noisy_robot.band(fresh)
    simulated = noisy_robot.simulate(fresh)
    assert np.all(low[1:] < simulated[1:]) and np.all(high[-1, :2] - low[-1, :2] >= high[1, :2] - low[1, :2])


def test_a_saved_model_is_whole(noisy_robot, tmp_path):
    noisy_robot.save(tmp_path / "m.json")
    loaded, fresh = symplant.load(tmp_path / "m.json"), random_log(80, seed=3)
    assert loaded.evaluate(fresh) == noisy_robot.evaluate(fresh)
    assert loaded.estimate == noisy_robot.estimate and loaded.front_table() == noisy_robot.front_table()


def test_another_point_of_the_front_needs_no_search():
    columns = drive(lambda x, u: 0.7 * x[-1] + u[-2] + 0.2 * u[-2] ** 2 - 0.1 * x[-1] * u[-2], 600, noise=0.005)
    model = fit(log_of(columns), order=1)
    sizes = [point.equations.size for point in model.front]
    assert len(sizes) >= 3 and sizes == sorted(sizes)
    assert free_run_share(model.pick(2), columns) > 2 * free_run_share(model, columns)


def test_leaving_the_training_range_is_said():
    model, columns = fit(log_of(first_order()), order=1), first_order()
    with pytest.warns(SymplantWarning) as said:
        model.simulate(log_of(columns | {"u": 10 * columns["u"]}))
    assert any("u leaves the training range" in str(warning.message) for warning in said)


def test_dead_time_and_order_are_found():
    def step(x, u):
        return 1.4 * x[-1] - 0.55 * x[-2] + 0.3 * u[-11]

    assert free_run_share(fit(log_of(drive(step, 800, history=10))), drive(step, seed=1, history=10)) < 1e-3
    model = fit(log_of(drive(step, 800, history=10)), discrete=True)
    assert set(model.equations.variables()) == {variable("x"), variable("x", -1), variable("u", -9)}
    by_hand = fit(log_of(drive(step, 800, history=10)), order=2, delay="u=9")
    assert free_run_share(by_hand, drive(step, seed=1, history=10)) < 1e-9


def test_the_input_of_the_predicted_row_is_used_when_it_acts():
    log = log_of(drive(lambda x, u: 0.6 * x[-1] + 0.5 * u[-1] + 0.2 * u[-2], 400))
    assert variable("u", 1) in fit(log, discrete=True).equations.variables()
    model = fit(log)
    assert model.equations.has_feedthrough and model.evaluate(log).free_run["x"] < 1e-4


def test_feedback_is_not_taken_for_feedthrough():
    random = np.random.default_rng(0)
    x, u = np.zeros(1500), np.zeros(1500)
    for k in range(1499):
        u[k] = -0.9 * x[k] + 0.3 * random.normal()
        x[k + 1] = 0.9 * x[k] + 0.5 * u[k] + 0.3 * random.normal()
    model = fit(log_of({"x": x, "u": u}))
    assert not model.equations.has_feedthrough
    assert model.jacobians([0], [0])[1][0, 0] == pytest.approx(0.5, abs=0.1)


def test_sensor_noise_alone_buys_no_history():
    assert fit(log_of(first_order(600, noise=0.01)), effort=1).order == 1


def test_sensor_noise_does_not_bias_the_simulation():
    model = fit(log_of(first_order(1500, pole=0.97, gain=0.1, noise=0.1, hold=10)), order=1)
    assert free_run_share(model, first_order(500, pole=0.97, gain=0.1, seed=1, hold=10)) < 0.03


def test_an_oversampled_log_is_simulated_row_for_row():
    def spring(seed, noise):
        return drive(
            lambda x, u: 1.99 * x[-1] - 0.9904 * x[-2] + 4e-4 * u[-2], 8000, noise=noise, seed=seed, hold=150, history=2
        )

    model, fresh = fit(log_of(spring(0, 0.02))), spring(1, 0.0)
    assert model.hidden == ("x_rate",)
    assert model.simulate(log_of(fresh)).shape == (8000, 1) and free_run_share(model, fresh, 600) < 0.05


def test_an_end_stop_is_found():
    def valve(seed, noise):
        return drive(lambda x, u: min(0.9 * x[-1] + 0.3 * u[-2], 1.0), 600, seed=seed, hold=4)

    assert str(fit(log_of(valve(0, 0)), order=1)) == "next(x) = min(0.9*x + 0.3*u, 1)"


@pytest.mark.parametrize("is_uneven", [False, True])
def test_differential_equations_from_noisy_samples(is_uneven):
    plant = Model.from_equations({"a": "w", "w": "-9*sin(a) - 0.5*w + 3*u"}, inputs="u", dt=0.01, continuous=True)
    random = np.random.default_rng(0)
    columns = record(plant, [0, 0], random_steps(6000, -2, 2, 60, random), [0.005, 0.02]).columns()
    rows = np.arange(0, 6000, 3)
    rows = rows + is_uneven * (rows % 60 > 0) * random.integers(-1, 2, len(rows))
    sampled = {name: column[rows] for name, column in columns.items()} | {"t": rows * 0.01}
    model = fit(symplant.read(sampled, "a,w", "u", time="t"), continuous=True, effort=1)
    assert str(model).startswith("rate(a) = w\n")
    for point in ([0.0, 0.0], [1.0, 2.0]):
        np.testing.assert_allclose(model.linearize(point, [1]).value, plant.linearize(point, [1]).value, atol=0.1)


def test_an_unstable_plant_is_modelled_as_unstable():
    random = np.random.default_rng(0)
    x, u = np.zeros(1000), np.zeros(1000)
    for k in range(999):
        u[k] = -0.7 * x[k] + random.normal()
        x[k + 1] = 1.2 * x[k] + u[k] + 0.02 * random.normal()
    model = fit(log_of({"x": x, "u": u}), order=1)
    assert model.jacobians([0], [0])[0][0, 0] == pytest.approx(1.2, abs=0.02)
    assert "unstable" in model.notes[0]


def test_pure_noise_buys_no_terms():
    columns = {"x": np.random.default_rng(0).normal(size=300).cumsum(), "u": np.random.default_rng(1).normal(size=300)}
    assert fit(log_of(columns), effort=1).equations.term_count <= 1


def test_the_grammar_is_obeyed():
    columns = drive(lambda x, u: 0.5 * np.sin(2 * x[-1]) + u[-2] * abs(u[-2]) + 0.1 * x[-1], noise=0.01)
    side = fit(log_of(columns), order=1, functions="+,*,tanh", terms=2).equations.right_sides[0]
    assert {node.op for node in side.nodes()} <= {"variable", "constant", "add", "sub", "mul", "square", "cube", "tanh"}
    assert sum(not term.is_constant for term in side.terms()) <= 3


def test_a_second_fit_leaves_the_first_alone():
    first = fit(log_of(first_order()), order=1)
    before = str(first), first.step([1], [1]).tolist()
    other = plants.first_order(pole=0.1)
    fit(symplant.read({"u": other["x"], "x": other["u"]}, "u", "x"), order=1)
    assert (str(first), first.step([1], [1]).tolist()) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordr": 1}, "did you mean 'order'"),
        ({"order": "y=2"}, "no state 'y'"),
        ({"order": 0}, "from 1 to 50"),
        ({"order": 2, "continuous": True}, "no history"),
        ({"delay": {"u": 4000}}, "too few such stretches"),
        ({"select": "permitt"}, "did you mean 'permit'"),
        ({"select": "permit", "samples": 5000}, "5000 samples are wanted"),
        ({"functions": "sine"}, "did you mean 'sin'"),
        ({"method": "gp"}, "no search method"),
        ({"seconds": 1}, "not both"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(SymplantError, match=message):
        fit(log_of(first_order()), **options)

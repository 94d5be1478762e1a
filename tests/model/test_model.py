import json
import math
import warnings

import numpy as np
import plants
import pytest
from hypothesis import given
from hypothesis import strategies as st

import symplant
from symplant import Log, Model, SymplantError, SymplantWarning
from symplant.systems.robot import random_log, robot

NARX = {"x": "0.5*x - 0.2*x[k-2] + 0.3*u[k+1] + sin(u[k-1])*x[k-1]"}


def states_log(values, dt=1.0):
    return Log(np.array(values)[:, None], states="x", dt=dt)


def test_integer_start_is_not_truncated():
    model = Model.from_equations({"x": "0.5*x"}, dt=1)
    assert model.simulate(states_log([5, 0, 0]))[:, 0].tolist() == [5, 2.5, 1.25]
    assert model.step([5]).tolist() == [2.5]


@given(st.integers(3, 8), st.integers(9, 30))
def test_simulation_equals_the_plain_recursion(warmup, rows):
    columns = plants.first_order(rows)
    x, u = columns["x"].copy(), columns["u"]
    for k in range(warmup - 1, rows - 1):
        x[k + 1] = 0.5 * x[k] - 0.2 * x[k - 2] + 0.3 * u[k + 1] + math.sin(u[k - 1]) * x[k - 1]
    simulated = Model.from_equations(NARX, inputs="u").simulate(plants.log_of(columns), warmup)
    np.testing.assert_allclose(simulated[:, 0], x, atol=1e-13)


def test_too_little_warmup_is_estimated_and_said():
    with pytest.warns(SymplantWarning, match="looks at 3 rows and starts from 2"):
        simulated = Model.from_equations({"x": "x + x[k-1] - x[k-2]"}).simulate(states_log([1, 2, 0, 0]), warmup=2)
    assert simulated[:, 0].tolist() == [1, 2, 3, 4]


def test_each_trajectory_starts_from_its_own_first_row():
    log = symplant.read({"x": [1, None, None, 8, None], "run": list("aaabb")}, states="x", trajectory="run")
    assert Model.from_equations({"x": "2*x"}).simulate(log)[:, 0].tolist() == [1, 2, 4, 8, 16]


def test_a_missing_input_is_never_bridged():
    log = plants.log_of({"x": [0, None, None, 7, None], "u": [1, None, 1, 1, 1]})
    with pytest.warns(SymplantWarning, match="an input is missing in 1 rows"):
        simulated = Model.from_equations({"x": "x + u"}, inputs="u").simulate(log)
    np.testing.assert_array_equal(simulated[:, 0], [0, 1, np.nan, 7, 8])


def test_jittered_times_give_one_row_per_row():
    times = np.arange(50) * 0.1 + np.r_[0, np.random.default_rng(0).uniform(-0.01, 0.01, 49)]
    log = symplant.read({"t": times, "x": [0.0] + [None] * 49, "u": np.ones(50)}, "x", "u", time="t")
    with pytest.warns(SymplantWarning, match="resampled"):
        simulated = Model.from_equations({"x": "x + 0.1*u"}, inputs="u", dt=0.1).simulate(log)
    np.testing.assert_allclose(simulated[:, 0], times, atol=1e-9)


@pytest.mark.parametrize(("equation", "start", "finite"), [("next(x) = x**2", 2, 9), ("rate(x) = x**2", 1.05, 10)])
def test_divergence_is_named_and_never_scores(equation, start, finite):
    model, log = Model.from_equations(equation, dt=0.1), states_log([start] * 40, 0.1)
    with pytest.warns(SymplantWarning, match=f"x diverged at step {finite}"):
        simulated = model.simulate(log)[:, 0]
    assert np.isfinite(simulated[:finite]).all() and np.isnan(simulated[finite:]).all()
    result = model.evaluate(log)
    assert result.free_run["x"] == math.inf and "diverged" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["errors"]["free_run"]["model"]["x"] is None


def test_short_steps_are_of_fifth_order_on_an_uneven_clock():
    def error(rows):
        times = np.linspace(0, 1, rows) ** 1.1
        log = symplant.read({"t": times, "x": np.ones(rows)}, "x", time="t")
        return abs(Model.from_equations("rate(x) = -2*x").simulate(log)[-1, 0] - math.exp(-2))

    assert 26 < error(21) / error(41) < 40


def test_step_keeps_the_shape_and_does_not_wrap():
    model, states = robot(), np.array([[0.0, 0.0, 100.0], [1.0, 2.0, -3.0]])
    many = model.step(states, [[0.3, 1.0], [0.1, -1.0]])
    assert many.shape == (2, 3) and many[:, 2] == pytest.approx([100.2, -3.2])
    np.testing.assert_allclose(model.step(states[1], [0.1, -1.0]), many[1], rtol=1e-14)
    assert Model.from_equations({"x": "x + u"}, inputs="u").step([1, 2, 3], [1, 1, 2]).tolist() == [2, 3, 5]
    with pytest.raises(SymplantError, match="each row needs 3 values"):
        model.step([1, 2], [0, 0])
    with pytest.raises(SymplantError, match="order 1"):
        Model.from_equations(NARX, inputs="u").step([1], [1])


def test_jacobians_and_linearisation():
    model = Model.from_equations({"a": "w", "w": "-g*sin(a) + 2*u"}, inputs="u", continuous=True, constants={"g": 9})
    A, B, value = model.linearize([math.pi, 1], [3])
    np.testing.assert_allclose(A, [[0, 1], [9, 0]], atol=1e-12)
    assert B.tolist() == [[0], [2]] and value == pytest.approx([1, 6])
    assert model.jacobians(np.zeros((5, 2)), [0])[0].shape == (5, 2, 2)


def test_a_model_with_history_linearises_to_its_companion_form():
    A, B, _ = Model.from_equations({"x": "1.5*x - 0.7*x[k-1] + 3*u[k-1]"}, inputs="u").linearize([0], [0])
    assert A.tolist() == [[1.5, -0.7, 3], [1, 0, 0], [0, 0, 0]] and B.tolist() == [[0], [0], [1]]


def test_evaluation_against_hand_computed_errors():
    result = Model.from_equations({"x": "x + 2"}).evaluate(states_log([0, 1, 2, 3, 4]), horizon=2)
    assert result.one_step["x"] == 1
    assert result.n_step["x"] == pytest.approx(math.sqrt(2.5))
    assert result.free_run["x"] == pytest.approx(math.sqrt(7.5))
    assert result.errors["one_step"]["no_change"]["x"] == 1
    assert result.errors["free_run"]["linear"]["x"] < 1e-9


def test_residuals_show_a_missed_input():
    log = plants.log_of(plants.first_order(500, noise=0.001))
    assert Model.from_equations({"x": "0.8*x"}, inputs="u").evaluate(log).input_correlation["x"] > 0.95
    assert Model.from_equations({"x": "0.8*x + 0.5*u"}, inputs="u").evaluate(log).input_correlation["x"] < 0.2


def test_wrapped_angles_score_on_the_circle():
    log = random_log(600, hold=60)
    assert np.abs(np.diff(log["phi"])).max() > 6
    assert max(robot().evaluate(log).free_run.values()) < 1e-10


def test_columns_are_matched_by_name():
    model, log = robot(), random_log(20)
    shuffled = symplant.read(log.columns(), states="phi,y,x", inputs="v_a,v_f", dt=0.2)
    np.testing.assert_allclose(model.simulate(shuffled), model.simulate(log))
    with pytest.raises(SymplantError, match="v_a"):
        model.simulate(symplant.read(log.columns(), states="x,y,phi", inputs="v_f", dt=0.2))


def test_named_constants_are_refitted_and_the_others_kept():
    log = plants.log_of(plants.drive(lambda x, u: 0.7 * x[-1] + 0.25 * np.tanh(3 * u[-2])))
    model = Model.from_equations({"x": "a*x + 0.25*tanh(b*u)"}, inputs="u", constants=["a", "b"])
    refitted = model.refit(log)
    assert refitted.constants == pytest.approx({"a": 0.7, "b": 3.0}, rel=1e-6)
    assert model.constants == {"a": 1, "b": 1} and "0.25*tanh(b*u)" in str(refitted)


def test_all_numbers_are_refitted_when_none_is_named():
    refitted = Model.from_equations({"x": "0.5*x + 0.1*u"}, inputs="u").refit(plants.log_of(plants.first_order()))
    assert refitted.step([1], [1]) == pytest.approx([1.3])


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        ({"x": "x[k+1]"}, "lies in the future"),
        ({"x": "xx + 1"}, "equation of 'x'.*did you mean 'x'"),
        ("next(x) = x\nrate(y) = x", "mix next"),
        ("x = 2*x", "starts with next"),
    ],
)
def test_bad_equations_are_refused(equations, message):
    with pytest.raises(SymplantError, match=message):
        Model.from_equations(equations)


def test_awkward_names_survive_a_file(tmp_path):
    names = ["N", "I", "E", "lambda", "double", "end", "motor rpm", "motor_rpm", "gyro[0]", "θ", "pi"]
    model = Model.from_equations({name: f"`{name}`/3 + `{names[i - 1]}`" for i, name in enumerate(names)})
    model.save(tmp_path / "m.json")
    state = np.arange(11.0)
    assert symplant.load(tmp_path / "m.json").step(state).tolist() == (state / 3 + np.roll(state, 1)).tolist()


def test_damaged_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "m.json"
    robot().save(path)
    text = path.read_text()
    for damaged, message in [
        (text[: len(text) // 2], "cut short"),
        (text.replace('"version": 3', '"version": 4'), "version 4.*upgrade"),
        (text.replace('"roles"', '"other"'), "'roles' is missing"),
        (text.replace("cos(phi)", "__import__(phi)"), "unknown function"),
        ("[]", "not a symplant model"),
    ]:
        path.write_text(damaged)
        with pytest.raises(SymplantError, match=f"(?s)m.json.*{message}"):
            symplant.load(path)


@given(st.data())
def test_a_file_with_any_entry_changed_works_or_is_refused(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "changed.json"
    robot().save(path)
    part = document = json.loads(path.read_text())
    key = data.draw(st.sampled_from(sorted(part)))
    if isinstance(part[key], dict) and part[key] and data.draw(st.booleans()):
        part, key = part[key], data.draw(st.sampled_from(sorted(part[key])))
    part[key] = data.draw(st.sampled_from([None, -1, 0.5, 10**30, "x", [], [1], {}, {"x": 1}, True]))
    path.write_text(json.dumps(document))
    try:
        with warnings.catch_warnings(action="ignore"):
            assert symplant.load(path).simulate(random_log(5)).shape == (5, 3)
    except SymplantError as error:
        assert str(error)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "m.json"
    path.write_text("old")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(SymplantError, match="No space left"):
        robot().save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]

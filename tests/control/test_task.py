import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from symplant import Model, SymplantError, SymplantWarning, design_controller
from symplant.control.value.axes import Axis
from symplant.control.value.fuzzy import suits_a_grid
from symplant.control.value.probing import prepare
from symplant.control.value.task import StateTask, Task
from symplant.systems.pendulum import SWING_UP, pendulum


def test_a_file_is_read_and_survives_being_written_out(tmp_path):
    (tmp_path / "task.toml").write_text(SWING_UP, encoding="utf-8-sig")
    task = Task.of(tmp_path / "task.toml")
    assert task.states["speed"] == StateTask((-30, 30), goal=0, tolerance=2)
    assert task.inputs["voltage"][19:24] == (-0.1, 0, 0.1, 0.2, 0.3)
    assert Task.of(task.to_dict()) == task


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("discount = 0.95", "discount = 1", "between 0 and 1"),
        ("discount", "discont", "did you mean 'discount'"),
        ("[0, 6.283185307]", "[6, 0]", "states.angle.range must be at least two numbers, each above"),
        ("[0, 6.283185307]", "[0, 13]", "wider than a turn"),
        ("[-2, 2]", "[0, 5e-324]", "inputs.voltage.range is too narrow"),
        ("[-30, 30]", "[-inf, 30]", "finite number"),
        ("range = [-30, 30], ", "", "states.speed needs range"),
        ("goal = 0,", "goal = 31,", "outside the range"),
        ("goal = 0, ", "", "a tolerance but no goal"),
        ("tolerance = 2", "tolerance = 0", "must be above 0"),
        ("tolerance = 2", "tolerance = 1e-20", "tolerance is lost in rounding"),
        ("tolerance = 2", "points = 1", "points must be a whole number"),
        ("tolerance = 2", "points = [-3, 0, 3]", "must run from -30 to 30"),
        ("levels = 41", "levels = 4.5", "levels must be a whole number"),
        ("levels = 41", "levels = [0, 3]", "none outside the range"),
        ("\nspeed =", "\nsped =", "did you mean 'speed'"),
        ("\nspeed =", "\n#", r"\[states\] lacks 'speed'"),
        ("abs(speed)", "abs(sped)", "in the reward: unknown name 'sped'"),
        ("abs(speed)", "log(speed)", "reward is not finite at angle"),
        ("abs(speed)", "speed[k-1]", "use the current states"),
        ("abs(speed)", "__import__(speed)", "unknown function"),
        ("[inputs]", "[inputs", "not valid TOML"),
        ("[states]", "starts = [{ angle = 0 }]\n[states]", "start 1 has no value for 'speed'"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    assert old in SWING_UP
    (tmp_path / "task.toml").write_text(SWING_UP.replace(old, new))
    with pytest.raises(SymplantError, match=message):
        design_controller(pendulum(), tmp_path / "task.toml")


def test_more_inputs_than_numpy_has_dimensions():
    held = {f"u{place}": {"levels": [place]} for place in range(70)}
    model = Model.from_equations({"x": "x + u"}, inputs=["u", *held])
    task = {"states": {"x": {"range": [-1, 1], "goal": 0}}, "inputs": {"u": {"levels": [0, 1]}, **held}}
    assert prepare(model, task).actions.tolist() == [[0, *range(70)], [1, *range(70)]]


def test_a_grid_too_large_is_refused_with_its_size(swing_up):
    for state in swing_up["states"].values():
        state["points"] = 1_000_000
    with pytest.raises(SymplantError, match=r"1,000,000,000,000 points and needs .* GB.*fewer points.*method value"):
        design_controller(pendulum(), swing_up)


@pytest.mark.parametrize("order", [7, 20])
def test_a_long_history_gets_no_default_grid(order):
    model = Model.from_equations({"x": f"0.5*x[k-{order - 1}] + u"}, inputs="u")
    task = {"states": {"x": {"range": [-1, 1], "goal": 0}}, "inputs": {"u": {"range": [-1, 1]}}}
    assert not suits_a_grid(prepare(model, task))
    with pytest.raises(SymplantError, match=r"a grid of 7 \(x\) x .* lower order, or use the method value"):
        design_controller(model, task, "fuzzy")


def test_points_that_miss_the_goal_are_refused(slider, slide):
    slide["states"]["x"]["points"] = [-5, -1, 1, 5]
    with pytest.raises(SymplantError, match=r"no point of states\.x lies within the tolerance"):
        design_controller(slider, slide)


def test_an_undeclared_angle_wraps_only_if_the_model_repeats():
    task = {"states": {"a": {"range": [-3.14, 3.14], "goal": 0}}, "inputs": {"u": {"range": [-1, 1]}}}
    assert prepare(Model.from_equations({"a": "a + 0.1*sin(a) + u"}, inputs="u"), task).axes[0].is_circle
    with pytest.warns(SymplantWarning, match="will not wrap"):
        assert not prepare(Model.from_equations({"a": "0.9*a + u"}, inputs="u"), task).axes[0].period


@given(st.floats(0, 1), st.floats(1e-6, 2), st.integers(2, 80), st.booleans())
def test_graded_knots_rise_from_end_to_end(place, tolerance, count, is_angle):
    state = StateTask((0.0, math.tau), goal=round(place, 3) * math.tau, tolerance=tolerance)
    axis = Axis.of("a", state, math.tau * is_angle)
    knots = axis.knots(count, graded=True)
    assert np.all(np.diff(knots) > 0)
    assert knots[[0, -1]] == pytest.approx([0, math.tau])
    assert count < 7 or np.abs(axis.error(knots)).min() < 1e-9

import tomllib

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from scipy.interpolate import RegularGridInterpolator

from symplant import Model, SymplantWarning, design_controller
from symplant.control.value.axes import mesh
from symplant.expr import variable
from symplant.expr.fusing import fused_program
from symplant.expr.program import Program
from symplant.systems.parking import PARKING
from symplant.systems.pendulum import pendulum
from symplant.systems.robot import robot


def test_the_published_value_of_the_hanging_pendulum(swing_up):
    """From Žegklitz and Pošík's data."""
    policy = design_controller(pendulum(), swing_up | {"discount": 0.9})
    assert policy.value([0, 0]) == pytest.approx(-12.176, abs=0.01)


def test_values_and_actions_equal_those_of_plain_value_iteration(swing_up):
    swing_up["states"]["angle"]["points"] = 13
    swing_up["states"]["speed"] |= {"points": [-30, -17, -8, -3, 0, 2, 9, 20, 30], "overshoot": 0}
    swing_up["inputs"]["voltage"]["levels"] = 15
    policy = design_controller(pendulum(), swing_up)
    step = Program.compile(policy.process.sampled.successors, policy.process.sampled.leaves)
    knots, volts = policy.value_function.knots, np.linspace(-2, 2, 15)

    def look_ahead(states):
        following = np.stack([step(np.vstack([states.T, np.full(len(states), u)])).T for u in volts], axis=1)
        following = np.stack([following[..., 0] % (2 * np.pi), following[..., 1].clip(-30, 30)], axis=-1)
        rewards = -0.5 * abs(states[:, [0]] - np.pi) - 0.01 * abs(states[:, [1]]) - 0.05 * abs(volts)
        return lambda values: rewards + 0.95 * RegularGridInterpolator(knots, values)(following)

    values, worth = np.zeros((13, 9)), look_ahead(mesh(knots))
    for _ in range(250):
        values = worth(values).max(axis=1).reshape(13, 9)
    assert policy.value_function.values == pytest.approx(values, abs=0.02)
    states = np.random.default_rng(0).uniform([0, -30], [6.28, 30], (300, 2))
    assert policy(states)[:, 0] == pytest.approx(volts[look_ahead(states)(policy.value_function.values).argmax(axis=1)])


def test_minimum_time_counts_the_steps(slider, slide):
    policy, places = design_controller(slider, slide), np.arange(-5, 6)
    assert policy.value(places) == pytest.approx(-(1 - 0.9 ** abs(places)) / 0.1, abs=1e-3)
    assert policy(places)[:, 0].tolist() == (-np.sign(places)).tolist()


@pytest.mark.parametrize("turn", [2 * np.pi, 360])
def test_an_angle_takes_the_short_way_to_a_goal_on_the_seam(turn):
    model = Model.from_equations({"a": "a + u"}, inputs="u", angles="a=deg" if turn == 360 else "a")
    task = {"states": {"a": {"range": [0, turn], "goal": 0}}, "inputs": {"u": {"range": [-turn / 20, turn / 20]}}}
    policy = design_controller(model, task)
    assert np.sign(policy(turn * np.array([0.8, 0.2, -0.2, 3.2]))[:, 0]).tolist() == [1, -1, 1, -1]


def test_a_plan_does_not_lean_on_the_end_of_a_range():
    model = Model.from_equations({"x": "x + u", "y": "y + 0.1*u"}, inputs="u")
    states = {"x": {"range": [0, 1]}, "y": {"range": [0, 10]}}
    task = {"reward": "y - 10", "discount": 0.5, "steps": 30, "states": states, "inputs": {"u": {"range": [0, 1]}}}
    assert design_controller(model, task)([1, 5]) == 0
    states["x"]["overshoot"] = 0
    assert design_controller(model, task)([1, 5]) == 1


def test_the_robot_parks_from_the_corners_and_on_any_number_of_cores():
    task = tomllib.loads(PARKING)
    task["inputs"] = {"v_f": {"levels": [0, 0.04, 0.2]}, "v_a": {"levels": [-0.5, -0.1, 0, 0.1, 0.5]}}
    for state in task["states"].values():
        state["points"] = 31
    starts = mesh([np.linspace(0, 1, 4)] * 2 + [np.pi * np.array([-1, -0.5, 0, 0.5])])
    task["starts"] = [dict(zip(robot().states, start, strict=True)) for start in starts]
    policy = design_controller(robot(), task, jobs=1)
    assert policy.evaluate().success_rate == 1
    assert np.array_equal(design_controller(robot(), task, jobs=2).value_function.values, policy.value_function.values)


def test_a_goal_out_of_reach_is_reported(slider, slide):
    slide["inputs"]["u"] = {"levels": [0, 1]}
    with pytest.warns(SymplantWarning, match="does not reach the goal in 20 steps from 5 of 11 starts, such as x = 1;"):
        design_controller(slider, slide)


def test_an_action_without_a_finite_outcome_is_never_taken(slide):
    model = Model.from_equations({"x": "x + u + 0*sqrt(u + 0.5)"}, inputs="u")
    with pytest.warns(SymplantWarning, match="does not reach"):
        assert design_controller(model, slide)(np.linspace(-5, 5, 21)).min() == 0


@settings(max_examples=80)
@given(naive.expressions(operators=("add", "sub", "mul", "div", "square", "sin", "abs")))
def test_fusing_keeps_the_values(expr):
    points = np.array([[0.37, -1.21, 2.9], [1.73, 0.11, -0.6]])
    expected = naive.evaluate(expr, dict(zip("ab", points, strict=True))) + np.zeros(3)
    sound = np.abs(expected) < 1e6
    found = fused_program([expr], [variable("a"), variable("b")])(points)[0]
    assert found[sound] == pytest.approx(expected[sound], rel=1e-9, abs=1e-9)

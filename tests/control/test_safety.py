"""Limits that are kept, readings that are left out, and a verdict that finds what goes wrong."""

import numpy as np
import pytest
from tracked import HEATER, HEATING, closed_loop, designed

from symplant import Model, SymplantError, design_controller
from symplant.control.tracking.running import Status

pytestmark = pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")
every_method = pytest.mark.parametrize("method", ["mpc", "lqr", "pid"])
WARM = [50, 56, 40, 40]


def statuses_of(control, plant, start, steps, sense=lambda step, values: values, **options):
    """The extended states, and the status of each step."""
    found = []

    def recorded(measured, **given):
        inputs = control(measured, **given)
        found.append(control.status)
        return inputs

    return closed_loop(recorded, plant, start, steps, sense, **options)[0], np.array(found)


@every_method
def test_a_cart_stops_before_a_wall_that_is_beyond_its_horizon_or_says_that_it_cannot(method):
    cart = Model.from_equations(["rate(x) = v", "rate(v) = u"], inputs="u", dt=0.1)
    states = {"x": {"goal": 0, "tolerance": 0.05, "limits": [-30.2, 30.2]}}
    design = design_controller(cart, {"states": states, "inputs": {"u": {"range": [-1, 1]}}, "steps": 2}, method)
    path, statuses = statuses_of(design.controller(), cart, [-30, 0], 400, goal={"x": 30})
    assert path[:, 0].max() < 30.2 and path[-1] == pytest.approx([30, 0], abs=0.01) and not statuses.any()
    # From a speed of 4 it takes 8 to stop.
    for position, can_stop in ((19, True), (24, False)):
        path, statuses = statuses_of(design.controller(), cart, [position, 4], 60, goal={"x": 30})
        assert (path[:, 0].max() < 30.2) == can_stop == (not statuses[5] & Status.UNSAFE)


@pytest.mark.parametrize(("seed", "method"), list(enumerate(["mpc", "lqr", "pid"])))
def test_an_unstable_plant_is_not_lost_to_a_goal_that_it_cannot_be_held_at(seed, method):
    """Beyond 1 no input brings it back."""
    growth, lag = np.random.default_rng(seed).uniform([0.3, 0.1], [1, 0.3])
    lines = [f"rate(y) = {growth}*(y + a)", f"rate(a) = (u - a)/{lag}"]
    plant = Model.from_equations(lines, hidden="a", inputs="u", dt=0.1)
    task = {"states": {"y": {"goal": 0, "tolerance": 0.01}}, "inputs": {"u": {"range": [-1, 1], "rate": 2}}, "steps": 2}
    path, _ = closed_loop(design_controller(plant, task, method).controller(), plant, [-0.7, 0.7], 300, goal={"y": 5})
    assert np.abs(path[:, 0]).max() < 1 and path[-1, 0] > 0.85


def test_a_failed_solve_leaves_the_input_to_the_regulator():
    control = designed("heater", "mpc").controller()
    control.law.plans.riccati.weights[:] = np.nan
    states, statuses = statuses_of(control, HEATER, [20, 20, 0, 0], 80)
    assert (statuses == Status.FAILED_SOLVE).all()
    assert states == pytest.approx(
        closed_loop(designed("heater", "lqr").controller(), HEATER, [20, 20, 0, 0], 80)[0], abs=0.3
    )


@every_method
@pytest.mark.parametrize(("wild", "steps"), [(65535, range(20, 90)), (0, range(20, 30)), (-127, range(1))])
def test_readings_that_cannot_be_are_left_out_and_reported(method, wild, steps):
    control = designed("heater", method).controller()
    states, statuses = statuses_of(control, HEATER, WARM, 100, lambda step, T: [wild] if step in steps else T)
    assert statuses.tolist() == [Status.IMPLAUSIBLE_READING * (step in steps) for step in range(100)]
    assert states[:, 0] == pytest.approx(50, abs=0.8 if 0 in steps else 1e-3)


def test_a_jump_that_lasts_is_believed_at_its_third_reading():
    control = designed("heater", "lqr").controller()
    closed_loop(control, HEATER, WARM, 10)
    states, statuses = statuses_of(control, HEATER, [20, 56, 40, 40], 120)
    assert statuses[:4].tolist() == [Status.IMPLAUSIBLE_READING] * 2 + [Status.LOST_STATE, 0]
    assert states[-1, 0] == pytest.approx(50, abs=0.05)


def test_the_noise_of_a_sensor_is_estimated_if_it_was_not_stated():
    plant, random = (
        Model.from_equations(["rate(x) = (h - x)/5", "rate(h) = (u - h)/3"], inputs="u", dt=1),
        np.random.default_rng(0),
    )
    task = {"states": {"x": {"goal": 0, "tolerance": 0.01}}, "inputs": {"u": {"range": [-1, 1]}}, "steps": 2}
    control = design_controller(plant, task, "lqr").controller()
    states, _ = closed_loop(control, plant, [0, 0], 400, lambda _, values: values + random.normal(0, [0, 0.05]))
    assert control.loop.filter.sensors.added_variances[1] ** 0.5 == pytest.approx(0.05, rel=0.3)
    assert np.abs(states[200:, 0]).max() < 0.01


def test_two_sensors_that_contradict_each_other_show_in_the_status():
    control = designed("body", "lqr").controller()
    for _ in range(200):
        control([1.2, 0, 0, 0])  # no rotation has this length
    assert control.status & Status.PARTED_ESTIMATE


def test_the_verdict_tells_a_failure_from_a_load_that_nothing_could_withstand():
    states = {"T": HEATING["states"]["T"] | {"limits": [0, 51.5]}}
    design = design_controller(HEATER, HEATING | {"states": states, "steps": 300}, "lqr")
    verdict = design.evaluate(scenarios=[{"name": "in a fire", "load": {"power": 60}}])
    assert verdict.shortfall.startswith("T passes its limits by 1.") and "+10%" in verdict.shortfall
    assert verdict.runs[verdict.worst_run].scenario.load == {"power": 10}
    assert verdict.notes == ["no controller could keep to the task in a fire"]


def test_a_start_needs_no_value_for_an_output():
    plant = Model.from_equations(["rate(x) = u - x", "twice = 2*x"], states="x,twice", inputs="u", dt=0.1)
    task = {"states": {"x": {"goal": 0, "tolerance": 0.05}}, "inputs": {"u": {"range": [-5, 5]}}, "steps": 2}
    verdict = design_controller(plant, task | {"starts": [{"x": -1}]}, "lqr").evaluate()
    assert verdict.states[0, 0] == pytest.approx([-1, -2], abs=1e-3)


def test_the_delay_margin_is_where_the_loop_turns_unstable_and_a_stated_delay_is_designed_for():
    def plant(late):
        return Model.from_equations(f"next(x) = x + 0.1*u[k-{1 + late}]", inputs="u")

    def swing(design, late):
        states, _ = closed_loop(design.controller(), plant(late), np.zeros(2 + late), 300, load=1e-4)
        return np.ptp(states[-60:, 0])

    task = {"states": {"x": {"goal": 0, "tolerance": 0.05}}, "inputs": {"u": {"range": [-1, 1]}}, "steps": 2}
    design = design_controller(plant(0), task, "lqr")
    late = int(design.evaluate().delay_margin["u"]) + 1
    assert swing(design, late - 1) < 1e-4 < 1e-3 < swing(design, late)
    assert swing(design_controller(plant(0), task | {"delay": late}, "lqr"), late) < 1e-4


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("lqr", {"inputs": {"power": {"range": [0, 100], "levels": 2}}}, "lqr cannot honour inputs.power.levels"),
        ("pid", {"inputs": {"power": {"range": [0, 100], "price": 1}}}, "pid cannot honour inputs.power.price"),
        ("pid", {"inputs": {"power": {"range": [0, 100], "move_weight": 1}}}, "cannot honour inputs.power.move_weight"),
        ("lqr", {"states": {"T": {"limits": [40, 60]}}}, "only mpc holds a band"),
        ("mpc", {"reward": "-T"}, "mpc cannot honour the key 'reward'"),
    ],
)
def test_a_key_that_a_method_cannot_honour_is_refused(method, change, message):
    with pytest.raises(SymplantError, match=message):
        design_controller(HEATER, HEATING | change, method)


def test_both_loops_of_a_column_get_gains_that_work():
    lines = ["rate(a) = (12.8*R[k-1] - a)/16.7", "rate(b) = (-18.9*S[k-3] - b)/21", "top = a + b"]
    lines += ["rate(c) = (6.6*R[k-7] - c)/10.9", "rate(d) = (-19.4*S[k-3] - d)/14.4", "bottom = c + d"]
    column = Model.from_equations(lines, states="top,bottom", hidden="a,b,c,d", inputs="R,S", dt=1)
    states = {name: {"goal": 0, "tolerance": 0.1, "noise": 0.02} for name in column.states}
    task = {"states": states, "inputs": {name: {"range": [-0.5, 0.5]} for name in "RS"}, "steps": 2}
    design = design_controller(column, task, "pid")
    assert all(abs(loop.gain) > 0.01 and loop.integral_time >= 1 for loop in design.assembly.tuning.loops.values())
    path, _ = closed_loop(design.controller(), column, np.zeros(16), 200, goal={"top": 1, "bottom": 0.5})
    assert path[-1, :2] == pytest.approx([1, 0.5], abs=0.02)

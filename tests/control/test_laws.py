"""Each law is held against a textbook solution of its own problem."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import expressions
from scipy.linalg import solve_discrete_are
from scipy.optimize import LinearConstraint, minimize
from tracked import DIAL, HEATER, closed_loop, designed

import symplant
from symplant import Model, SymplantError, SymplantWarning, design_controller, distill
from symplant.control.tracking.linear import riccati
from symplant.control.tracking.scenarios import Scenario
from symplant.control.tracking.task import InputLimits, StateGoal, TrackingTask
from symplant.control.tracking.verdict import Run, Verdict
from symplant.expr import variable
from symplant.expr.calculus import jacobian
from symplant.expr.program import Program
from symplant.systems.cart_pole import cart_pole
from symplant.systems.pendulum import pendulum
from symplant.systems.robot import robot

SWINGING = Model.from_equations(
    ["next(x) = x + 0.2*v", "next(v) = 0.95*v - 0.3*sin(x) + 0.2*u + 0.1*w*cos(x)"], inputs="u,w"
)
BALANCING = {
    "states": {"position": {"goal": 0, "tolerance": 0.05}, "angle": {"goal": np.pi, "tolerance": 0.05}},
    "inputs": {"force": {"range": [-10, 10]}},
}
VOLTS = {"voltage": {"range": [-2, 2]}}
LOADED = (Run(Scenario("under a load", load={"u": 0.1})),)
MASS = Model.from_equations(["next(x) = x + 0.1*v", "next(v) = 0.9*v - 0.05*x + 0.2*u"], inputs="u")


@pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")
@pytest.mark.parametrize("seed", range(4))
def test_the_first_inputs_of_mpc_are_those_of_a_general_optimiser(seed):
    random, horizon = np.random.default_rng(seed), 8
    start, last, goals = (
        random.uniform(-1, 1, 2),
        random.uniform(-0.5, 0.5, 2),
        np.linspace(*random.uniform(-1, 1, 2), 9),
    )
    inputs = {name: {"range": [-1, 1], "rate": 0.4, "weight": 0, "move_weight": 0.3} for name in "uw"}
    states = {"x": {"goal": 0, "weight": 5, "tolerance": 1e-3}}
    task = {"states": states, "inputs": inputs, "horizon": horizon, "terminal": "none", "iterations": 30, "steps": 2}

    def cost(flat):
        plan, state, total = flat.reshape(horizon, 2), start, 0.0
        for row, goal in zip(plan, goals[1:], strict=True):
            state = SWINGING.step(state, row)
            total += 5 * (state[0] - goal) ** 2
        return total + 0.3 * np.sum(np.diff(plan, axis=0, prepend=[last]) ** 2)

    moves, first = np.eye(16) - np.eye(16, k=-2), np.append(last, np.zeros(14))
    best = minimize(
        cost,
        np.tile(last, horizon),
        bounds=[(-1, 1)] * 16,
        constraints=LinearConstraint(moves, first - 0.4, first + 0.4),
        tol=1e-12,
    )
    control = design_controller(SWINGING, task, "mpc").controller()
    found = control(start, {"x": goals}, last)
    assert cost(control.law.plans.plan[:horizon, 4:6].ravel()) == pytest.approx(best.fun, rel=2e-3)
    assert found == pytest.approx(best.x[:2], abs=0.03)


@pytest.mark.parametrize("method", ["lqr", "mpc"])
def test_away_from_the_limits_both_are_the_regulator_of_the_riccati_equation(method):
    """The state is x, v and the last input, and the goal of 1 needs an input of 0.25."""
    task = {
        "states": {"x": {"goal": 1, "weight": 4}},
        "inputs": {"u": {"range": [-9, 9], "weight": 0.5, "move_weight": 2}},
    }
    A, B = np.array([[1, 0.1, 0], [-0.05, 0.9, 0], [0, 0, 0]]), np.array([[0], [0.2], [1]])
    Q, R, N = np.diag([4.0, 0, 2]), np.array([[2.5]]), np.array([[0], [0], [-2.0]])
    P = solve_discrete_are(A, B, Q, R, s=N)
    gain, design = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A + N.T), design_controller(MASS, task, method)
    assert design.gain == pytest.approx(gain) and design.operating_point == pytest.approx({"x": 1, "v": 0, "u": 0.25})
    states, inputs = closed_loop(design.controller(), MASS, [0.8, 0.1], 30, applied=[0.0])
    deviations = np.column_stack([states[:-1], np.append(0, inputs[:-1])]) - [1, 0, 0.25]
    assert inputs == pytest.approx(0.25 - deviations @ gain.T, abs=1e-4)


@given(st.integers(0, 10**6))
@settings(max_examples=20)
def test_doubling_solves_the_riccati_equation(seed):
    A, B = np.random.default_rng(seed).normal(size=(2, 4, 4))
    assert riccati(A, B @ B.T, np.eye(4)) == pytest.approx(
        solve_discrete_are(A, B, np.eye(4), np.eye(4)), rel=1e-6, abs=1e-6
    )


@given(expressions())
@settings(max_examples=80)
def test_the_jacobian_is_that_of_the_interpreter(expr):
    leaves, point = [variable("a"), variable("b")], np.array([[0.37], [1.73]])
    with np.errstate(all="ignore"):
        program, slopes, found = Program.compile([expr], leaves), jacobian([expr], leaves), np.zeros(2)
        found[slopes.columns] = Program.compile(slopes.entries, leaves)(point)[:, 0]
        wanted = program.jacobian(point)[0, :, 0]
    if np.isfinite([*found, *wanted, *program(point)[0]]).all():
        assert found == pytest.approx(wanted, rel=1e-9, abs=1e-9)


def test_a_preview_moves_the_input_before_the_goal_and_through_dead_time():
    goals = np.where(np.arange(100) < 40, 50.0, 53.0)
    runs = [
        closed_loop(designed("heater", method).controller(), HEATER, [50, 56, 40, 40], 100, goal={"T": goals})[0]
        for method in ("mpc", "lqr")
    ]
    with_preview, without = (np.abs(states[:-1, 0] - goals).sum() for states in runs)
    assert runs[1][42, 0] == pytest.approx(50, abs=1e-3) and runs[0][40, 0] > 51 and with_preview < 0.5 * without


@pytest.mark.filterwarnings("ignore:on the model, w passes its limits")  # under a load that it cannot see at once
@pytest.mark.parametrize("method", ["mpc", "lqr", "pid"])
def test_a_limit_on_a_hidden_state_bounds_the_speed_of_a_large_step(method):
    task = {
        "states": {"a": {"goal": 3, "tolerance": 0.02}, "w": {"limits": [-0.6, 0.6]}},
        "inputs": {"u": {"range": [-1, 1]}},
    }
    states, _ = closed_loop(design_controller(DIAL, task, method).controller(), DIAL, [0.5, 0], 200)
    assert (0.55 if method == "mpc" else 0.2) < states[:, 1].max() <= 0.6
    assert states[-1, 0] == pytest.approx(3, abs=2e-3)


@pytest.mark.parametrize("method", ["mpc", "lqr"])
def test_a_pole_is_balanced_while_its_cart_goes_far(method):
    states, _ = closed_loop(
        design_controller(cart_pole(), BALANCING, method).controller(), cart_pole(), [4, 0, np.pi, 0], 400
    )
    assert states[-1] == pytest.approx([0, 0, np.pi, 0], abs=1e-3)


def test_a_plant_that_no_pid_can_hold_is_refused():
    with pytest.raises(SymplantError, match="no PID gains were found that hold position by force"):
        design_controller(cart_pole(), BALANCING, "pid")


@pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")
def test_a_robot_follows_a_circle_though_no_linear_law_can_hold_it():
    inputs = {"v_f": {"range": [-0.3, 0.3]}, "v_a": {"range": [-1, 1]}}
    task = {"states": {name: {"goal": 0, "tolerance": 0.01} for name in "xy"}, "inputs": inputs}
    turn = 0.06 * np.arange(200)
    path = 0.5 * np.array([np.sin(turn), 1 - np.cos(turn)])
    control = design_controller(robot(), task).controller()
    states, _ = closed_loop(control, robot(), [0, -0.1, 0], 150, goal=dict(zip("xy", path, strict=True)))
    assert states[60:, :2] == pytest.approx(path.T[60:151], abs=2e-3)
    with pytest.raises(SymplantError, match="no input moves y to first order"):
        design_controller(robot(), task, "lqr")


def test_a_value_function_lets_a_short_horizon_swing_the_pendulum_up(swing_up, tmp_path):
    task = {
        "states": swing_up["states"],
        "inputs": swing_up["inputs"],
        "horizon": 4,
        "starts": [{"angle": 0, "speed": 0}],
    }
    with pytest.warns(SymplantWarning, match="angle does not settle"):
        states = {name: {key: entry[key] for key in ("goal", "tolerance")} for name, entry in task["states"].items()}
        design_controller(pendulum(), task | {"states": states, "inputs": VOLTS, "terminal": "none"}, "mpc")
    design = design_controller(pendulum(), task | {"terminal": "value"})
    states, _ = closed_loop(design.controller(), pendulum(), [0, 0], 80)
    assert np.cos(states[-30:, 0]).max() < np.cos(np.pi - 0.1)


def test_the_printed_pid_is_the_law_that_runs():
    design = designed("heater", "pid")
    ((_, gain, integral_time, derivative_time, weight),) = design.assembly.tuning.loops.values()
    states, inputs = closed_loop(design.controller(), HEATER, [50, 56, 40, 40], 80, goal={"T": 50.5})
    change, slope, slopes = states[:-1, 0] - 50, 0.0, []
    for step in np.diff(change, prepend=0):
        slopes.append(slope := slope + (step - slope) / (1 + derivative_time / 8))
    wanted = gain * (
        weight * 0.5 - change + np.cumsum(0.5 - change) / integral_time - derivative_time * np.array(slopes)
    )
    assert inputs[:, 0] == pytest.approx(40 + wanted, abs=1e-3)
    assert f"{gain:.4g}" in str(design) and f"{2 * integral_time:.4g} s" in str(design)


@pytest.mark.parametrize("method", ["lqr", "pid"])
def test_the_gain_margin_is_where_the_loop_turns_unstable(method):
    task = {"states": {"x": {"goal": 0, "tolerance": 0.01, "noise": 0.002}}, "inputs": {"u": {"range": [-1, 1]}}}

    def plants(gain):
        return Model.from_equations(f"next(x) = 0.9*x + {0.1 * gain}*u[k-2]", inputs="u")

    design = design_controller(plants(1), task, method)
    margin, phase, sensitivity = design.margins["u"]
    assert margin > 2.5 and phase > 35 and sensitivity < 1.7
    for share, grows in ((0.95, False), (1.05, True)):
        states, _ = closed_loop(design.controller(), plants(share * margin), [0, 0, 0], 200, load=1e-5)
        assert (np.ptp(states[150:, 0]) > np.ptp(states[50:100, 0])) == grows


def test_the_figures_of_a_known_run():
    task = TrackingTask({"x": StateGoal(1.0, 0.1, limits=(-1.0, 1.25))}, {"u": InputLimits((0.0, 2.0))})
    states = np.array([0, 0.5, 1.3, 1.05, 1, 1, 1, 1, 1, 1, 1, 1.2, 1.2, 1.1, 1.1, 1.1, 1, 1, 1.03, 1.06, 1.06])
    inputs = np.array([2.0] * 5 + [1] * 12 + [1.1, 1, 1.1])
    runs = np.zeros(1, int)
    verdict = Verdict(task, ("x",), (0.0,), states[None, :, None], inputs[None, :, None], runs, LOADED, 10, 0.5)
    figures = verdict.to_dict()
    assert figures.pop("shortfall") == "x passes its limits by 0.05 (under a load)"
    others = [figures.pop(key) for key in ("runs", "steps", "worst_run", "notes", "delay_margin")]
    assert others == [1, 20, "under a load", [], {}]
    wanted = {"overshoot": 0.3, "settling_time": 1.5, "load_error": 0.2, "offset": 0.05, "limit_excess": 0.05}
    assert {key: next(iter(own.values())) for key, own in figures.items()} == pytest.approx(
        wanted | {"activity": 0.05, "time_at_limits": 0.25}
    )


def test_an_input_that_jumps_between_its_limits_is_no_success():
    task = TrackingTask({"x": StateGoal(0.0, 0.1)}, {"u": InputLimits((-1.0, 1.0))})
    inputs, runs = np.resize([1.0, -1.0], (1, 20, 1)), np.zeros(1, int)
    assert (
        "u jumps about at its limits for 100%"
        in Verdict(task, ("x",), (0.0,), np.zeros((1, 21, 1)), inputs, runs, LOADED, 10, 1).shortfall
    )


@pytest.mark.filterwarnings("error")
def test_a_formula_of_a_regulator_is_its_gain_and_leaves_no_offset():
    task = {"states": {"x": {"goal": 1, "tolerance": 0.02}}, "inputs": {"u": {"range": [-9, 9]}}, "steps": 160}
    design = design_controller(MASS, task, "lqr")
    small = distill(design, effort=0.05)
    program = Program.compile(small.assembly.tuning.formulas, small.assembly.deviations)
    assert program.jacobian(np.full((3, 1), 1e-3))[..., 0] == pytest.approx(-design.gain, rel=0.1)
    assert closed_loop(small.controller(), MASS, [0, 0], 200, load=0.7)[0][-1, 0] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("seed", range(2))
def test_a_short_formula_swings_the_pendulum_up(pendulum_policy, seed, tmp_path):
    distill(pendulum_policy, seed=seed).save(tmp_path / "formula.json")
    small = symplant.load(tmp_path / "formula.json")
    assert small.parameters <= 20 and small.evaluate().success_rate == 1
    assert small.evaluate().mean_return > 1.2 * pendulum_policy.evaluate().mean_return

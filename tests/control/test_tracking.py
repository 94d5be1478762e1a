"""What MPC, LQR and PID all promise."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from exported import fitted
from tracked import BODY, CASES, DIAL, HEATER, HEATING, TWO_TANKS, closed_loop, designed

import symplant
from symplant import Model, SymplantError, SymplantWarning, design_controller
from symplant.control.tracking.running import Status
from symplant.estimation.precision import Precision
from symplant.logs import wrap

pytestmark = pytest.mark.filterwarnings("error")
every_method = pytest.mark.parametrize("method", ["mpc", "lqr", "pid"])
COLD = [20, 20, 0, 0]


def with_gain(gain):
    return replace(HEATER, equations=HEATER.equations.with_values([gain]))


@every_method
@pytest.mark.parametrize(("gain", "load"), [(0.9, -15.0), (1.35, 0.0), (0.6, 5.0)])
def test_a_wrong_gain_and_a_steady_load_leave_no_offset(method, gain, load):
    with warnings.catch_warnings():
        # On the controller's model, a heater that is far stronger than that seems about to pass its limit.
        warnings.filterwarnings("ignore" if gain > 1 else "error", "a state is beyond")
        states, inputs = closed_loop(designed("heater", method).controller(), with_gain(gain), COLD, 500, load=load)
    assert states[-50:, 0] == pytest.approx(50, abs=0.01)
    assert inputs[-1] == pytest.approx(36 / gain - load, abs=0.05)
    assert 0 <= inputs.min() < inputs.max() <= 100 and np.abs(np.diff(inputs[:, 0], prepend=0)).max() <= 10 + 1e-9
    assert states[:, 0].max() < 62


@every_method
def test_two_inputs_hold_two_levels_of_a_nonlinear_plant_at_new_goals(method):
    control = designed("tanks", method).controller()
    states, _ = closed_loop(control, TWO_TANKS, [1, 1], 300, load=[0.2, -0.1], goal={"a": 6, "b": 2.5})
    assert states[-1] == pytest.approx([6, 2.5], abs=1e-3)


@every_method
def test_an_angle_takes_the_short_way_through_its_seam(method):
    states, _ = closed_loop(
        designed("dial", method).controller(), DIAL, [-2.9, 0], 150, lambda _, a: wrap(a, 2 * np.pi)
    )
    assert states[-1, 0] == pytest.approx(3 - 2 * np.pi, abs=1e-3)
    assert states[:, 0].max() <= -2.9 + 1e-9


@pytest.mark.parametrize("method", ["mpc", "lqr"])
def test_either_quaternion_of_a_rotation_will_do_for_a_reading_and_for_a_goal(method):
    start, goal = -np.array([0.6, 0.0, 0.8, 0.0]), np.array([0.96, 0.0, 0.0, 0.28])
    flipped = closed_loop(
        designed("body", method).controller(), BODY, start, 80, lambda step, q: q * (-1) ** (step // 7),
        goal=dict(zip(BODY.states, -goal, strict=True)),
    )  # fmt: skip
    plain = closed_loop(
        designed("body", method).controller(), BODY, -start, 80, goal=dict(zip(BODY.states, goal, strict=True))
    )
    assert flipped[1] == pytest.approx(plain[1], abs=1e-6)
    assert plain[0][-1] == pytest.approx(goal, abs=1e-3)


@every_method
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e300])
def test_a_bad_reading_is_reported_once_and_the_model_stands_in(method, bad):
    control, statuses = designed("heater", method).controller(), []

    def sense(step, values):
        statuses.append(control.status)
        return values + bad if 10 <= step < 30 else values

    with pytest.warns(SymplantWarning, match="a reading was missing") as caught:
        _, inputs = closed_loop(control, HEATER, COLD, 60, sense)
    assert len(caught) == 1 and statuses[1:] == [Status(10 <= step < 30) for step in range(59)]
    assert inputs == pytest.approx(closed_loop(designed("heater", method).controller(), HEATER, COLD, 60)[1], abs=1e-3)


@every_method
def test_until_the_first_reading_the_inputs_are_the_mildest(method):
    control = designed("heater", method).controller()
    with pytest.warns(SymplantWarning, match="missing"):
        assert control([np.nan]) == control([np.nan]) == 0
    assert control([50]) == pytest.approx(40, abs=0.01) and not control.status


@every_method
def test_one_wild_reading_hardly_moves_the_inputs(method):
    control = designed("heater", method).controller()
    with pytest.warns(SymplantWarning, match="cannot have produced"):
        _, inputs = closed_loop(control, HEATER, [50, 56, 40, 40], 60, lambda step, T: T + 300 * (step == 40))
    assert inputs == pytest.approx(40, abs=0.2)


@pytest.mark.parametrize("method", ["mpc", "lqr"])
def test_outside_the_models_domain_the_inputs_stay_within_their_limits_and_it_recovers(method):
    model = Model.from_equations("next(x) = x - 0.2*log(x) + 0.1*u", inputs="u", dt=1)
    task = {"states": {"x": {"goal": 2, "tolerance": 0.02}}, "inputs": {"u": {"range": [-2, 4], "rate": 0.5}}}
    control = design_controller(model, task, method).controller()
    with pytest.warns(SymplantWarning, match="no longer finite|no finite answer|cannot have produced"):
        states, inputs = closed_loop(control, model, [2], 150, lambda step, x: x - 9 * (5 <= step < 12))
    assert np.abs(np.diff(inputs, axis=0)).max() <= 0.5 + 1e-9 and -2 <= inputs.min() <= inputs.max() <= 4
    assert states[-1] == pytest.approx(2, abs=1e-3) and not control.status


@every_method
def test_a_long_time_at_a_limit_winds_nothing_up(method):
    control = designed("dial", method).controller()
    for _ in range(300):
        control([1.0], applied=[0.0])  # the drive is switched off
    states, _ = closed_loop(control, DIAL, [1, 0], 150, applied=[0.0])
    assert states[:, 0].max() < 3.2 and states[-1, 0] == pytest.approx(3, abs=1e-3)


@every_method
def test_a_goal_stays_and_its_values_come_one_a_step(method):
    ramp, design = np.linspace(40, 55, 120), designed("heater", method)
    _, at_once = closed_loop(design.controller(), HEATER, COLD, 150, goal={"T": ramp})
    control, steps = design.controller(), iter(range(150))
    _, step_by_step = closed_loop(lambda T: control(T, {"T": ramp[min(next(steps), 119) :]}), HEATER, COLD, 150)
    assert np.array_equal(at_once, step_by_step)


@every_method
def test_a_goal_beyond_a_limit_stops_at_it(method):
    states, _ = closed_loop(designed("heater", method).controller(), HEATER, [50, 56, 40, 40], 300, goal={"T": 90})
    assert 61 < states[-1, 0] < 62


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2],), "measured needs one number for each of"),
        ((["warm"],), "measured needs one number"),
        (([50], 60), "goal must be a dict"),
        (([50], {"H": 60}), "'H' has no goal in the task"),
        (([50], {"T": np.nan}), "must be a finite number"),
        (([50], {"T": []}), "must be a finite number"),
        (([50], None, [np.nan]), "applied must be finite"),
    ],
)
def test_a_bad_call_is_refused(arguments, message):
    with pytest.raises(SymplantError, match=message):
        designed("heater", "lqr").controller()(*arguments)


@every_method
def test_a_saved_controller_acts_the_same(method, tmp_path):
    design = designed("tanks", method)
    design.save(tmp_path / "controller.json")
    again = symplant.load(tmp_path / "controller.json")
    assert str(again) == str(design) and again.task == design.task
    assert np.array_equal(*(closed_loop(own.controller(), TWO_TANKS, [1, 1], 30)[1] for own in (again, design)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file["tuning"]["gain"][0].pop(), "tuning.gain must have 1 rows of 4"),
        (lambda file: file["tuning"]["disturbances"].update(X=[1, 1]), "the names in tuning.disturbances"),
        (lambda file: file["tuning"]["scales"].update(T=0), "scales.T must lie between"),
        (lambda file: file["task"].pop("horizon"), "lacks a tolerance, a weight, the horizon"),
        (lambda file: file.update(method="formula"), "a formula for each input"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, tmp_path):
    designed("heater", "mpc").save(path := tmp_path / "controller.json")
    damage(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))
    with pytest.raises(SymplantError, match=message):
        symplant.load(path)


@pytest.mark.parametrize("units", [1e-6, 1e5])
def test_the_design_does_not_depend_on_units(units):
    lines = [
        f"rate(T) = (H*{units} - T)/40 - (T - {20 * units})/200",
        f"rate(H) = (20 + 0.9*{units}*power[k-2] - H)/15",
    ]
    model = Model.from_equations(lines, hidden="H", inputs="power", dt=2)
    states = {"T": {key: np.multiply(value, units).tolist() for key, value in HEATING["states"]["T"].items()}}
    task = {"states": states, "inputs": {"power": {"range": [0, 100 / units], "rate": 5 / units}}}
    _, inputs = closed_loop(design_controller(model, task).controller(), model, [20 * units, 20, 0, 0], 60)
    assert units * inputs == pytest.approx(
        closed_loop(designed("heater", "mpc").controller(), HEATER, COLD, 60)[1], abs=0.01
    )


def test_ten_inputs_get_mpc_by_default_and_share_their_work():
    names = [f"u{place}" for place in range(10)]
    model = Model.from_equations(f"next(x) = 0.9*x + 0.01*({' + '.join(names)})", inputs=names)
    task = {"states": {"x": {"range": [-1, 1], "goal": 0.5}}, "inputs": {name: {"range": [-1, 1]} for name in names}}
    design = design_controller(model, task)
    states, inputs = closed_loop(design.controller(), model, [0], 100)
    assert (
        design.method == "mpc"
        and states[-1] == pytest.approx(0.5, abs=1e-4)
        and inputs[-1] == pytest.approx(0.5, abs=0.01)
    )


@every_method
@pytest.mark.parametrize(
    ("equations", "hidden"),
    [
        (["rate(y) = 2*u - y", "rate(place) = y"], "place"),  # a free integral
        (["rate(y) = (2 + 0.1*charge)*u - y", "rate(charge) = -1e-4*u"], "charge"),  # and one that acts on the goal
        (["rate(h) = u - h", "y = h + h**3"], "h"),
        (["next(y) = 1.5*y - 0.6*y[k-1] - 0.1*u + 0.3*u[k-1]"], None),  # it first moves the wrong way
        (["y = 2*u[k-3] + u[k-3]**3"], None),
        (["rate(y) = u - min(max(u, -0.3), 0.3)"], None),  # a dead zone
    ],
)
def test_awkward_plants_settle_at_their_goal(method, equations, hidden):
    model = Model.from_equations(equations, states="y", hidden=hidden, inputs="u", dt=0.2)
    design = design_controller(
        model, {"states": {"y": {"goal": 1, "tolerance": 0.02}}, "inputs": {"u": {"range": [-2, 2]}}}, method
    )
    states, _ = closed_loop(design.controller(), model, np.zeros(len(model.extended_state)), 250, load=0.05)
    assert states[-50:, 0].mean() == pytest.approx(1, abs=0.004)


@pytest.mark.parametrize(
    ("equation", "message"),
    [("next(x) = 0.5*x + 0*u", "have no effect on it"), ("next(x) = 0.5*x + 1e-4*u", "move it by 0.0004 at most")],
)
@every_method
def test_inputs_that_cannot_move_the_goal_are_refused(method, equation, message):
    task = {"states": {"x": {"goal": 0, "tolerance": 0.01}}, "inputs": {"u": {"range": [-1, 1]}}}
    with pytest.raises(SymplantError, match=f"the inputs cannot move x.*{message}"):
        design_controller(Model.from_equations(equation, inputs="u"), task, method)


def test_a_goal_beyond_the_inputs_reach_is_reported():
    task = {"states": {"T": {"goal": 150, "tolerance": 1}}, "inputs": HEATING["inputs"]}
    with pytest.warns(SymplantWarning) as caught:
        design_controller(HEATER, task)
    assert "no steady state at the goals" in str(caught[0].message) and "T does not settle" in str(caught[1].message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizn": 9}, "did you mean 'horizon'"),
        ({"terminal": "lq"}, "did you mean 'lqr'"),
        ({"terminal": "value"}, "states.T needs a range"),
        ({"states": {"T": {"noise": 0.1}}}, "needs a goal for at least one state"),
        ({"states": {"t": {"goal": 50}}}, "states.t of the task is not in the model"),
        ({"states": {"T": {"goal": 90, "limits": [0, 80]}}}, "outside its limits"),
        ({"states": {"T": {"goal": 50, "limits": [80]}}}, r"must be \[low, high\]"),
        ({"states": {"T": {"goal": 50, "weight": -1}}}, "weight must be above 0"),
        ({"states": {"T": {"goal": 50, "weight": 0}}}, "every goal has the weight 0"),
        ({"states": {"T": {"goal": 50}, "H": {"weight": 1}}}, "has a weight but no goal"),
        ({"delay": -1}, "delay must be a whole number"),
        ({"scenarios": [{"load": {"T": 1}}]}, "the load of scenario 1 has an unknown key 'T'"),
        ({"inputs": {"power": {"range": [0, 100], "measured": True}}}, "nothing to control with"),
        ({"inputs": {"power": {"range": [0, 100], "measured": True, "rate": 1}}}, "cannot have 'rate'"),
        ({"inputs": {"power": {"range": [0, 100], "dwell": 4}}}, "no levels to dwell on"),
        ({"inputs": {"power": {"range": [0, 100], "levels": 2, "rate": 1}}}, "cannot have a rate"),
        ({"inputs": {"power": {"rate": 1}}}, "inputs.power needs range"),
        ({"inputs": {"power": {"range": [0, 100], "rate": 0}}}, "rate must be above 0"),
        ({"inputs": {"power": {"range": [0, 100], "weight": 0, "move_weight": 0}}}, "needs a weight or a move_weight"),
    ],
)
def test_a_mistake_in_the_task_is_named(change, message):
    with pytest.raises(SymplantError, match=message):
        design_controller(HEATER, HEATING | change)


def test_the_verdict_runs_on_drawn_constants_and_says_when_those_fail():
    def verdict(error):
        model = replace(fitted(HEATER, 0.0025), precision=Precision({"gain": error}))
        return replace(
            designed("heater", "lqr"), assembly=replace(designed("heater", "lqr").assembly, model=model)
        ).evaluate()

    assert verdict(0.01).is_drawn.sum() == 16 and verdict(0.01).shortfall is None
    assert verdict(1.0).shortfall.startswith("with other constants that the log allows")


def test_a_function_is_the_same_plant_as_its_model():
    design = designed("tanks", "mpc")
    by_function, by_model = (design.evaluate(plant, [[3, 2]], 40) for plant in (CASES["tanks"][0].step, TWO_TANKS))
    assert by_function.states == pytest.approx(by_model.states)


def test_from_a_noisy_log_with_a_hidden_state_to_a_controller_without_offset():
    random = np.random.default_rng(0)
    power = iter(np.repeat(random.uniform(0, 100, 20), 30))
    states, inputs = closed_loop(lambda _: np.array([next(power)]), HEATER, COLD, 600)
    model = with_gain(0.3).refit({"T": states[:-1, 0] + 0.1 * random.normal(size=600), "power": inputs[:, 0]})
    task = {"states": {"T": {"goal": 50, "tolerance": 0.5}}, "inputs": HEATING["inputs"]}
    control = design_controller(model, task).controller()
    states, inputs = closed_loop(control, HEATER, COLD, 500, lambda _, T: T + 0.1 * random.normal(), load=-10)
    assert abs(states[-200:, 0].mean() - 50) < 0.05 and inputs[-200:].std() < 2

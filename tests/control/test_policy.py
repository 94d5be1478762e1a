import copy
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from exported import fitted

import symplant
from symplant import Model, SymplantError, SymplantWarning, design_controller
from symplant.control.design import control_score
from symplant.control.value import fuzzy
from symplant.control.value.probing import prepare, settling_steps
from symplant.statespace.schemes import Scheme
from symplant.systems.pendulum import pendulum
from symplant.systems.plant import record

STATES = np.random.default_rng(0).uniform([-10, -35], [10, 35], (200, 2))
MASS = {
    "states": {"x": {"range": [-1, 1], "goal": 0.2, "tolerance": 0.03}},
    "inputs": {"u": {"range": [-1, 1], "levels": 5}},
}


def test_one_state_many_states_and_many_threads_agree(pendulum_policy):
    many = pendulum_policy(STATES)
    assert many.shape == (200, 1)
    assert pendulum_policy([1, 2]).shape == (1,)
    assert pendulum_policy(np.empty((0, 2))).shape == (0, 1)
    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal(list(threads.map(pendulum_policy, STATES)), many)
    assert np.array_equal(copy.deepcopy(pendulum_policy)(STATES), many)


def test_changing_an_answer_does_not_change_the_policy(pendulum_policy):
    pendulum_policy([1, 2])[:] = 99
    assert abs(pendulum_policy([1, 2])) <= 2


@pytest.mark.parametrize(
    ("state", "message"), [([1, 2, 3], "needs 2 values"), ([np.nan, 0], "no answer at angle = nan")]
)
def test_a_bad_state_is_refused(pendulum_policy, state, message):
    with pytest.raises(SymplantError, match=message):
        pendulum_policy(state)


def test_a_saved_policy_acts_the_same(pendulum_policy, tmp_path):
    pendulum_policy.save(tmp_path / "policy.json")
    assert np.array_equal(symplant.load(tmp_path / "policy.json")(STATES), pendulum_policy(STATES))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.update(version=4), "upgrade symplant"),
        (lambda file: file["value"]["values"].pop(), "damaged"),
        (lambda file: file["value"]["points"].pop(), "damaged"),
        (lambda file: file["value"]["points"][0].reverse(), "do not rise"),
        (lambda file: file["task"].update(reward="os"), "unknown name"),
    ],
)
def test_a_damaged_file_is_refused(pendulum_policy, tmp_path, damage, message):
    pendulum_policy.save(path := tmp_path / "policy.json")
    damage(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))
    with pytest.raises(SymplantError, match=message):
        symplant.load(path)


def test_the_measures_of_known_runs(slider, slide):
    outcome = design_controller(slider, slide).evaluate(starts=[3, -1], steps=4)
    assert outcome.states[..., 0].tolist() == [[3, 2, 1, 0, 0], [-1, 0, 0, 0, 0]]
    expected = {
        "mean_return": -3.71 / 2,
        "success_rate": 1,
        "time_to_goal": 1,
        "mean_distance": 3 / 8,
        "final_error": 0,
    }
    assert outcome.to_dict() == pytest.approx(expected | {"runs": 2, "steps": 4})


def test_the_distance_leaves_out_the_heading_and_the_final_error_scales_it():
    model = Model.from_equations({"x": "x + u", "y": "y", "phi": "phi"}, inputs="u", angles="phi")
    place, heading = {"range": [0, 1], "goal": 0.5, "points": 7}, {"range": [-np.pi, np.pi], "goal": 0, "points": 7}
    task = {"states": {"x": place, "y": place, "phi": heading}, "inputs": {"u": {"levels": [0]}}, "steps": 3}
    outcome = control_score(task, model, starts=[0.8, 0.9, 1.5 * np.pi])(model)
    assert (outcome.mean_distance, outcome.final_error) == pytest.approx((0.5, np.hypot(0.5, 0.25)))
    assert outcome.to_dict()["time_to_goal"] is None


def test_a_function_a_finer_model_and_the_own_model_are_the_same_plant(slider, slide):
    policy = design_controller(slider, slide)
    finer = Model.from_equations({"hidden": "u", "x": "x + u/2"}, inputs="u", dt=0.25)
    for plant in (lambda state, inputs: state + inputs, finer):
        assert policy.evaluate(plant).states == pytest.approx(policy.evaluate().states)


def test_a_run_that_diverges_has_failed(slider, slide):
    outcome = design_controller(slider, slide).evaluate(lambda x, u: x + u if x[0] < 2 else [np.inf], starts=[1, 3])
    assert outcome.reached.tolist() == [True, False]
    assert outcome.returns.tolist() == [-1, -np.inf]


def test_selection_stops_once_the_controller_works(slider, slide):
    log, rates = record(slider, [0], np.random.default_rng(0).uniform(-1, 1, (200, 1))), []
    score = control_score(slide, slider)

    def works(model):
        rates.append(score(model).success_rate)
        return rates[-1] == 1

    model = symplant.fit(log, order=1, select="permit", stop=works)
    assert rates.index(1) == len(rates) - 1
    assert len(model.selected["x"]) < 10


def test_ctrl_c_keeps_the_values_so_far(slider, slide, monkeypatch):
    monkeypatch.setattr(
        fuzzy, "locate", lambda *args, real=fuzzy.locate: (real(*args), signal.raise_signal(signal.SIGINT))
    )
    with pytest.warns(SymplantWarning) as caught:
        policy = design_controller(slider, slide)
    assert "interrupted" in str(caught[0].message)
    assert policy.value(0) > policy.value(5) == pytest.approx(-10)


def test_the_score_tells_a_good_model_from_a_bad_one(swing_up):
    score = control_score(swing_up, pendulum())
    idle = Model.from_equations({"angle": "angle", "speed": "speed"}, inputs="voltage", angles="angle", dt=0.05)
    assert score(pendulum()).success_rate == 1
    assert score(idle).success_rate < 0.1


@pytest.mark.parametrize(
    ("equation", "states"),
    [("2*x - x[k-1] + 0.01*u", ("x", "x[k-1]")), ("x + 0.1*u[k-2]", ("x", "u[k-1]", "u[k-2]"))],
)
def test_a_model_with_history_is_controlled_through_its_extended_state(equation, states, tmp_path):
    model = Model.from_equations({"x": equation}, inputs="u")
    design_controller(model, MASS | {"steps": 80}).save(tmp_path / "policy.json")
    policy = symplant.load(tmp_path / "policy.json")
    assert policy.states == states
    with pytest.raises(SymplantError, match=r"policy\.controller\(\)"):
        policy([0.5])
    control, x, u = policy.controller(), [-0.9, -0.9], [0.0, 0.0]
    for _ in range(60):
        u.append(control([x[-1]])[0])
        x.append(2 * x[-1] - x[-2] + 0.01 * u[-1] if len(states) == 2 else x[-1] + 0.1 * u[-3])
    assert x[-20:] == pytest.approx([0.2] * 20, abs=0.03)


def test_an_input_that_acts_within_its_row_is_chosen_a_row_earlier(slide):
    with pytest.warns(SymplantWarning, match="within its own row"):
        policy = design_controller(Model.from_equations({"x": "x + u[k+1]"}, inputs="u"), slide)
    assert policy([3]) == -1


ENCODER = fitted(Model.from_equations(["rate(x) = v", "rate(v) = 2*u - 0.3*v"], hidden="v", inputs="u", dt=0.1), 1e-6)
GEARED = fitted(
    Model.from_equations(["rate(w) = u[k-1] - w", "x = 2*w"], states="x", hidden="w", inputs="u", dt=0.1), 1e-6
)


@pytest.mark.parametrize(("model", "states"), [(ENCODER, ("x", "v")), (GEARED, ("x", "w", "u[k-1]"))])
def test_hidden_states_are_estimated_from_the_measured_ones(model, states, tmp_path):
    task = MASS | {"steps": 60, "discount": 0.9, "reward": "-abs(x - 0.2)", "inputs": {"u": {"range": [-1, 1]}}}
    design_controller(model, task, effort=0.05).save(tmp_path / "policy.json")
    policy = symplant.load(tmp_path / "policy.json")
    assert policy.states == states
    assert policy.evaluate().success_rate == 1
    control, state = policy.controller(), np.array([-0.8, -0.4, 0.0][: len(states)])
    for _ in range(60):
        state = model.step(state, control(state[:1]))
    assert state[0] == pytest.approx(0.2, abs=0.03)


def test_a_hidden_state_takes_a_range_but_no_goal():
    task = copy.deepcopy(MASS)
    assert prepare(ENCODER, task).axes[1].high == pytest.approx(2.2, abs=0.4)  # full thrust over the range gives 2.45
    task["states"]["v"] = {"range": [-1, 3]}
    assert (prepare(ENCODER, task).axes[1].low, prepare(ENCODER, task).axes[1].high) == (-1, 3)
    task["states"]["v"]["goal"] = 0
    with pytest.raises(SymplantError, match=r"states\.v is hidden"):
        prepare(ENCODER, task)


def test_a_learnt_model_is_integrated_no_finer_than_the_task_needs(swing_up):
    fine = replace(pendulum(), equations=replace(pendulum().equations, scheme=Scheme(substeps=32)))
    assert prepare(fitted(fine), swing_up).model.equations.scheme.substeps <= 2
    assert prepare(fine, swing_up).model.equations.scheme.substeps == 32


def test_fast_hidden_states_need_no_axes(tmp_path):
    """With the lag at rest the position moves by 0.2*u a step, and a speed v will still add 0.1*v to it."""
    model = Model.from_equations(["rate(x) = v", "rate(v) = (u - v)/0.1"], hidden="v", inputs="u", dt=0.2, substeps=4)
    design_controller(model, MASS | {"settling": 4, "inputs": {"u": {"range": [-1, 1]}}}).save(tmp_path / "policy.json")
    policy = symplant.load(tmp_path / "policy.json")
    assert policy.states == ("x", "v") and [axis.name for axis in policy.process.axes] == ["x"]
    assert policy.process.to_coordinates(np.array([0.3, 2.0])) == pytest.approx([0.5], abs=1e-3)
    assert policy.process.step_program(np.array([[0.3], [0.5]]))[0] == pytest.approx(0.4, abs=1e-3)
    assert policy.evaluate().success_rate == 1


@pytest.mark.parametrize(
    ("equations", "steps"),
    [
        (["next(x) = x + v", "next(v) = 0.3*v + 0.1*u"], 4),  # 0.3**4 is the first power below 2%
        (["next(x) = x + 0.1*u[k-3]"], 3),
        (["next(x) = x + 0.1*v", "next(v) = v + 0.1*u"], 0),
    ],
)
def test_the_settling_is_found_by_simulation(equations, steps):
    model = Model.from_equations(equations, states="x", hidden="v" if len(equations) > 1 else None, inputs="u")
    assert settling_steps(prepare(model, MASS)) == steps


def test_a_value_task_that_no_input_can_affect_is_refused():
    with pytest.raises(SymplantError, match="the inputs cannot move x"):
        design_controller(Model.from_equations("next(x) = 0.5*x", inputs="u"), MASS)

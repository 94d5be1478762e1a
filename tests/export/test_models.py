"""Each export is run, and held against the model."""

import math
from dataclasses import replace

import casadi
import control
import numpy as np
import pytest
import sympy
from exported import HIDDEN, TUMBLING, chosen, fitted, in_c, in_octave, in_python
from numpy.testing import assert_allclose

from symplant import Log, Model, SymplantWarning, export_code, to_casadi, to_control, to_sympy
from symplant.expr import quoted
from symplant.logs import wrap
from symplant.systems.pendulum import pendulum
from symplant.systems.robot import robot

pytestmark = pytest.mark.filterwarnings("error", "ignore:the rates leave out")

AWKWARD = [
    *("N", "I", "E", "lambda", "double", "end", "motor rpm", "motor_rpm", "gyro[0]", "θ", "theta", "NAN", "linux"),
    *("sin", "np", "state", "t1", "速度", "温度", "2nd", "_", "x" * 90, "x" * 91, "a.b", "a_b", "N[k-1]", "N_k"),
    *("*/ boom /*", "a\\", "b??/", "c\nboom(", "d\rboom(", "'''\"\"\"", "%{", "e\0", "{{ 1/0 }}", "\u202eright"),
]


def awkward(lag):
    states, inputs = AWKWARD[::2], AWKWARD[1::2]
    equations = {
        state: f"{0.01 * place}*{quoted(state)}{lag} + {quoted(inputs[place % len(inputs)])}*`a constant`"
        for place, state in enumerate(states)
    }
    return Model.from_equations(equations, inputs=inputs, constants={"a constant": -0.7})


LAGGED = Model.from_equations(
    {"y": "1.2*y - 0.4*y[k-1] + 0.1*tanh(z[k-2]) + 0.3*u[k-3]", "z": "0.5*z + y*v"}, inputs="u,v", dt=0.1
)
FEEDTHROUGH = Model.from_equations({"y": "0.8*y - 0.1*y[k-1]**3 + 0.4*u[k+1] + 0.1*u[k-1]"}, inputs="u")
TURNING = Model.from_equations(
    {"yaw": "yaw + 0.5*(yaw - yaw[k-2]) + 0.01*(aim - aim[k-1])"}, inputs="aim", angles="yaw,aim", dt=0.1
)
MODELS = {
    "discrete": Model.from_equations({"x": "0.9*x + 1/2*sin(y)*u", "y": "y - 2e-6*x/(1 + y**2)"}, inputs="u"),
    "constant": Model.from_equations({"x": "3"}, inputs="u"),
    "free": Model.from_equations({"x": "0.5*x", "y": "x"}),
    "aiming": Model.from_equations({"a": "a + 0.1*(aim - a)"}, inputs="aim", angles="a=deg,aim=deg"),
    "robot": robot(),
    "pendulum": pendulum(),
    "lagged": LAGGED,
    "lagged_free": Model.from_equations({"y": "1.5*y - 0.7*y[k-1]"}),
    "feedthrough": FEEDTHROUGH,
    "only_next_input": Model.from_equations({"y": "2*u[k+1]"}, inputs="u"),
    "turning": TURNING,
    "awkward": awkward(""),
    "awkward_lagged": awkward("[k-1]"),
    **HIDDEN,
    "late": chosen(Model.from_equations("rate(x) = u[k-2] - x**3", inputs="u", dt=0.1, substeps=2)),
    "draining": fitted(Model.from_equations("rate(x) = 2 + u - sqrt(x)", inputs="u", dt=0.1)),
    "tumbling": TUMBLING,
    "metered": Model.from_equations(["rate(x) = u - x", "y = x**2 + 0.5*u"], states="x,y", inputs="u", dt=0.1),
    "chosen_pendulum": chosen(pendulum()),
    "stiff": Model.from_equations(["1e-5*rate(i) = u - i - 0.5*w", "rate(w) = 2*i - w**3"], inputs="u", dt=0.1),
    "dead_times": chosen(
        Model.from_equations(
            ["rate(x) = delay(u, a)*delay(v, 0.07) - x", "y = x + delay(u, 0.15)"],
            states="x,y",
            inputs="u,v",
            dt=0.1,
            constants={"a": 0.23},
        )
    ),
    "late_and_fitted": replace(
        fitted(Model.from_equations("rate(x) = delay(u, 0.25) - x", inputs="u", dt=0.1)), warmup=6
    ),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=list(MODELS))
ROWS = (41, 43)


def assert_same(found, wanted, tolerance=1e-9):
    assert np.isfinite(wanted).all()
    assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def of_fixed_steps(model):
    """The tolerance where code cannot branch. Dry friction then switches only to within a step."""
    return 1e-10 if not model.equations.continuous else 0.05 if "sign" in str(model) else 1e-5


def case(model, rows):
    """The first rows, the inputs, and the model's own simulation. Angles wrap again and again."""
    signals = np.random.default_rng(rows).uniform(-1, 1, (rows, len(model.roles.variables)))
    for name, period in model.periods.items():
        column = signals[:, model.roles.variables.index(name)]
        column[:] = wrap(period * (0.4 + 0.15 * np.arange(rows) + 0.02 * column), period)
    states, inputs = (np.ascontiguousarray(part) for part in np.hsplit(signals, [len(model.states)]))
    states[0] = -np.abs(states[0]) if model.noise else states[0]
    log = Log.from_parts(model.roles, states, inputs, [0, rows], model.dt)
    return (
        states[: max(model.equations.history_rows, model.warmup)],
        inputs,
        model.simulate(log, max(model.equations.history_rows, model.warmup)),
    )


@every_model
def test_python_simulates_as_the_model(model, tmp_path):
    code = in_python(model, tmp_path)
    assert (model.states, model.inputs) == (code.STATES, code.INPUTS)
    for rows in ROWS:
        start, inputs, wanted = case(model, rows)
        assert_same(code.simulate(start, inputs if model.inputs else rows), wanted)


@every_model
def test_c_simulates_as_the_model(model, tmp_path):
    call = in_c(model, tmp_path)
    for rows in ROWS:
        start, inputs, wanted = case(model, rows)
        states = np.full((rows + 1, len(model.states)), np.nan)
        states[: len(start)] = start
        call("simulate", rows, inputs, states)
        assert_same(states[:rows], wanted)
        assert np.isnan(states[rows]).all()


def test_matlab_simulates_as_the_models(tmp_path):
    given, script, wanted = {}, [], {}
    for name, model in MODELS.items():
        export_code(model, "matlab", tmp_path / f"{name}_model.m")
        for rows in [model.warmup + (3 if "sign" in str(model) or name == "stiff" else 20)]:
            key = f"{name}_{rows}"
            given[f"{key}_start"], given[f"{key}_inputs"], wanted[key] = case(model, rows)
            script.append(
                f"{key} = {name}_model.simulate({key}_start, reshape({key}_inputs, {rows}, {len(model.inputs)}));"
            )
    script.append("column = robot_model.step(int32([1; 2; 3]), [0.5 1]); count = numel(awkward_model.STATES);")
    found = in_octave(tmp_path, "\n".join(script), **given)
    for key, states in wanted.items():
        assert_same(found[key], states)
    assert_same(found["column"], robot().step([1, 2, 3], [0.5, 1])[:, None])
    assert found["count"] == len(MODELS["awkward"].states)


def steps_in_python(model, folder):
    """Arguments of one step with its result, by the Python export, which is itself held against `simulate`."""
    code, random = in_python(model, folder), np.random.default_rng(1)
    sizes = [len(model.extended_state), len(model.inputs), *[len(model.inputs)] * model.equations.has_feedthrough]
    arguments = [random.uniform(-1 + bool(model.noise), 1, size) for size in sizes]
    stepper = "step" if hasattr(code, "step") else "advance"
    return code, stepper, arguments, getattr(code, stepper)(*arguments)


@every_model
def test_casadi_steps_as_the_model(model, tmp_path):
    python, stepper, arguments, wanted = steps_in_python(model, tmp_path)
    code = in_python(model, tmp_path, "casadi")
    for function in (getattr(code, stepper), to_casadi(model)):
        assert_same(function(*arguments).full()[:, 0], wanted, of_fixed_steps(model))
    if model.equations.continuous:
        point = arguments[0][: len(model.equations.signals)], arguments[1]
        assert_same(python.rate(*point), model.linearize(*arguments[:2], rate=True).value[: len(point[0])])
        for function in (code.rate, to_casadi(model, rate=True)):
            assert_same(function(*point).full()[:, 0], python.rate(*point))


@every_model
def test_sympy_steps_as_the_model(model, tmp_path):
    python, _, arguments, wanted = steps_in_python(model, tmp_path)
    code = in_python(model, tmp_path, "sympy")
    for form in (code, to_sympy(model)):
        symbols = [*form.state, *form.input, *form.next_input]
        assert [symbol.name for symbol in symbols[: len(model.states)]] == list(model.states)
        point = [arguments[0][: len(form.state)], arguments[1]] if model.is_declared_continuous else arguments
        values = dict(zip(symbols, map(sympy.Float, np.concatenate(point)), strict=True))
        found = np.array(form.right_sides.subs(form.constants).xreplace(values), float)[:, 0]
        assert_same(found, python.rate(*point) if model.is_declared_continuous else wanted, of_fixed_steps(model))
    if hasattr(python, "integrate"):
        assert_same(python.integrate(*arguments[:2], code.DT), model.step(*arguments[:2]))
        assert_same(
            np.array(code.integrate(*arguments[:2], code.DT), float)[:, 0],
            model.step(*arguments[:2]),
            of_fixed_steps(model),
        )


@pytest.mark.parametrize("name", ["discrete", "free", "robot", "pendulum", "awkward"])
def test_step_is_the_models_own(name, tmp_path):
    model, random = MODELS[name], np.random.default_rng(0)
    states, inputs = (random.uniform(-9, 9, (5, len(names))) for names in (model.states, model.inputs))
    wanted, code, call = model.step(states, inputs), in_python(model, tmp_path), in_c(model, tmp_path)
    assert_same(code.step(states, inputs), wanted)
    assert_same(code.step(states[0].tolist(), inputs[0].tolist()), wanted[0])
    call("step", states[0], inputs[0], states[0])
    assert_same(states[0], wanted[0])


def test_python_takes_what_step_takes(tmp_path):
    code = in_python(Model.from_equations({"x": "0.5*x + u"}, inputs="u"), tmp_path)
    assert code.step(5, 0) == 2.5
    assert code.step([5, 3], 1).tolist() == [3.5, 2.5]
    with pytest.raises(ValueError, match="each row needs 1 values"):
        code.step([[1, 2]], 0)


@pytest.mark.parametrize("dt", [0.001, 0.026, 0.027, 0.11, 1.0])
def test_integration_over_any_time_equals_a_step_of_that_length(dt, tmp_path):
    model = Model.from_equations({"x": "-3*x + sin(9*x)*u"}, inputs="u", continuous=True, dt=0.05)
    state, inputs, found = np.array([0.7]), np.array([2.0]), np.zeros(1)
    wanted = replace(model, dt=dt).step(state, inputs)
    in_c(replace(model, dt=None), tmp_path)("integrate", state, inputs, dt, found)
    assert_same(found, wanted)
    assert_same(in_python(replace(model, dt=None), tmp_path).integrate(state, inputs, dt), wanted)


def test_the_history_of_c_is_the_extended_state(tmp_path):
    call, history = in_c(LAGGED, tmp_path), np.zeros(8)
    assert in_python(LAGGED, tmp_path).HISTORY == ("y", "z", "y[k-1]", "z[k-1]", "z[k-2]", "u[k-1]", "u[k-2]", "u[k-3]")
    call("rest", history, np.array([1.0, 2.0]), np.array([3.0, 4.0]))
    assert history.tolist() == [1, 2, 1, 2, 2, 3, 3, 3]
    call("advance", history, np.array([5.0, 6.0]))
    assert_same(history, [1.2 - 0.4 + 0.1 * math.tanh(2) + 0.9, 7, 1, 2, 2, 5, 3, 3])


@pytest.mark.parametrize("name", ["discrete", "lagged", "feedthrough", "only_next_input", "awkward_lagged", "late"])
def test_python_control_simulates_as_the_model(name):
    model = MODELS[name]
    _, inputs, wanted = case(model, 30)
    now, late = model.equations.history_rows - 1, model.equations.has_feedthrough
    signals = np.hstack([wanted, inputs])
    start = [signals[max(now + leaf.shift, 0), model.roles.variables.index(leaf.name)] for leaf in model.extended_state]
    start = np.append(start, inputs[now]) if late else start
    driving = inputs[now + late :]
    times = np.arange(len(driving)) * (model.dt or 1)
    response = control.input_output_response(to_control(model), times, driving.T, start, squeeze=False)
    assert_same(response.outputs.T, wanted[now + late :])


def test_python_control_linearises_a_continuous_model():
    system = to_control(pendulum())
    assert system.isctime(strict=True) and system.state_labels == ["angle", "speed"]
    assert_allclose(system.linearize([1, 2], [0]).A, pendulum().jacobians([1, 2], [0])[0], rtol=1e-5)


def test_casadi_takes_symbols_and_differentiates():
    state = casadi.MX.sym("state", 3)
    slope = casadi.Function("slope", [state], [casadi.jacobian(to_casadi(robot(), rate=True)(state, [2, 1]), state)])
    assert_same(slope([1, 2, 3]).full(), robot().jacobians([1, 2, 3], [2, 1])[0])


@pytest.mark.parametrize("name", ["encoder", "tanks"])
def test_a_simulation_starts_from_fewer_rows_as_the_model_does(name, tmp_path):
    model = HIDDEN[name]
    start, inputs, _ = case(model, 20)
    code, call = in_python(model, tmp_path), in_c(model, tmp_path)
    for given in (1, 3):
        states = np.vstack([start[:given], np.full((20 - given, len(model.states)), np.nan)])
        wanted = model.simulate(Log.from_parts(model.roles, states.copy(), inputs, [0, 20], model.dt), warmup=given)
        call("simulate_from", given, 20, inputs, states)
        assert_same(states, wanted)
        assert_same(code.simulate(start[:given], inputs), wanted)


def test_a_step_is_a_step_whatever_form_was_chosen():
    model, state, inputs = MODELS["chosen_pendulum"], [1.0, 9.0], [0.5]
    wanted, form, system = model.linearize(state, inputs), to_sympy(model), to_control(model)
    assert system.dt == 0.05 and to_control(model, rate=True).isctime(strict=True)
    assert_allclose(system.linearize(state, inputs).A, wanted.A, rtol=1e-4)
    sides, point = (
        form.right_sides.subs(form.constants),
        dict(zip([*form.state, *form.input], state + inputs, strict=True)),
    )
    assert_allclose(np.array(sides.jacobian(form.state).subs(point), float), wanted.A, rtol=1e-4)
    assert_same(sympy.lambdify([list(form.state), list(form.input)], list(sides))(state, inputs), wanted.value, 1e-5)
    assert to_sympy(model, rate=True).right_sides[0].name == "speed"
    assert "right_sides = rates" in export_code(model, "sympy", rate=True)


def test_python_control_has_the_output_equations_of_a_continuous_model():
    system = to_control(MODELS["metered"]).linearize([3], [3])
    assert_allclose(np.block([[system.A, system.B], [system.C, system.D]]), [[-1, 1], [1, 0], [6, 0.5]], atol=1e-5)


def test_rates_without_their_dead_time_come_with_a_warning():
    with pytest.warns(SymplantWarning, match="leave out this model's dead time"):
        to_control(MODELS["late"], rate=True)


def test_latex_has_hidden_states_outputs_and_dead_time():
    text = export_code(HIDDEN["motor"], "latex")
    assert r"\mathrm{rpm}" in text and "u[k-2]" in text and text.count("&=") == 4

"""Exported tracking controllers drive their plants as the controllers themselves do."""

import ctypes
import re
from dataclasses import replace

import numpy as np
import pytest
from exported import STRICT, in_c, in_python, program, run
from numpy.testing import assert_allclose
from tracked import closed_loop, designed

from symplant import Model, SymplantError, design_controller, export_code
from symplant.expr import quoted
from symplant.systems.pendulum import pendulum

pytestmark = pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")
STARTS = {"heater": [20, 20, 0, 0], "tanks": [1, 1], "dial": [-2.9, 0], "body": [-0.6, 0, 0.8, 0], "swing": [0, 0]}
CASES = [("heater", "mpc"), ("heater", "pid"), ("tanks", "mpc"), ("dial", "lqr"), ("body", "mpc"), ("swing", "mpc")]
STEPS = 45


def design_of(name, method):
    if name != "swing":
        return designed(name, method)
    states = {
        "angle": {"range": [0, 2 * np.pi], "goal": np.pi, "tolerance": 0.1, "points": 31},
        "speed": {"range": [-30, 30], "goal": 0, "tolerance": 2, "points": 31},
    }
    task = {"states": states, "inputs": {"voltage": {"range": [-2, 2]}}, "horizon": 4, "terminal": "value", "steps": 2}
    return design_controller(pendulum(), task)


def driven(design, name, control):
    """With noise, a gap in the readings, a load, and a goal that moves."""
    random, (state, goal) = np.random.default_rng(0), next(iter(design.task.goals.items()))
    tolerance = design.task.states[state].tolerance

    def sense(step, values):
        return values + (np.nan if step in (20, 21) else 0.05 * tolerance * random.normal(size=len(values)))

    moving = {} if name == "swing" else {state: goal - tolerance * np.linspace(0, 3, 15)}
    return closed_loop(control, design.model, STARTS[name], STEPS, sense, 0.05, goal=moving)


def by_c(design, folder, precision):
    call, kind = in_c(design, folder, "controller", precision), {"double": float, "float": np.float32}[precision]
    memory, statuses, paths = np.zeros(100_000, kind), [], []

    def control(measured, goal=None):
        paths.extend((goal or {}).values())
        for path in paths:
            left = path[min(len(statuses), len(path) - 1) :]
            call("set_goal", memory, 0, left.astype(kind), len(left))
        inputs = np.zeros(len(design.inputs), kind)
        statuses.append(call("control", memory, measured.astype(kind), inputs, returns=ctypes.c_int))
        return inputs.astype(float)

    return control, statuses


@pytest.mark.parametrize(("name", "method"), CASES)
def test_python_and_c_agree_in_closed_loop(name, method, tmp_path):
    design = design_of(name, method)
    states, inputs = driven(design, name, design.controller())
    control, statuses = by_c(design, tmp_path, "double")
    for exported in (control, in_python(design, tmp_path).Controller()):
        assert_allclose(driven(design, name, exported)[1], inputs, atol=1e-6)
    assert np.flatnonzero(statuses).tolist() == [20, 21]
    if name != "swing":  # whose choice between two swings may turn on the last digit
        (tmp_path / "single").mkdir()
        single, _ = driven(design, name, by_c(design, tmp_path / "single", "float")[0])
        costs = [np.sum((own - states[-1]) ** 2) for own in (states, single)]
        assert costs[1] == pytest.approx(costs[0], rel=1e-3)


@pytest.mark.parametrize(("name", "method"), [("switched room", "mpc"), ("mixer", "pid")])
def test_forecasts_prices_limits_and_a_delay_reach_the_exports(name, method, tmp_path):
    design, steps = designed(name, method), np.arange(12)
    source, start = design.task.measured[0], [20.5] if method == "mpc" else np.zeros(len(design.model.extended_state))
    options = {"given": {source: np.sin(steps) / 2}}
    columns = [("given", 0, options["given"][source])]
    if method == "mpc":
        options |= {"price": {"heat": 0.2 + steps / 50}, "limits": {"T": (20 + steps / 8, np.inf)}}
        columns += [("price", 0, 0.2 + steps / 50), ("limits", 0, 20 + steps / 8), ("limits", 1, np.array([1e30]))]
    call, memory, calls = in_c(design, tmp_path, "controller", "float"), np.zeros(100_000, np.float32), iter(steps)

    def in_float(measured):
        step, inputs = next(calls), np.zeros(2, np.float32)
        for kind, column, values in columns:
            left = values[min(step, len(values) - 1) :].astype(np.float32)
            call(f"set_{kind}", memory, column, left, len(left))
        assert call("control", memory, measured.astype(np.float32), inputs, returns=ctypes.c_int) == 0
        return inputs.astype(float)

    _, wanted = closed_loop(design.controller(), design.model, start, 12, **options)
    assert np.ptp(wanted[:, 0]) > 0.1
    assert_allclose(closed_loop(in_float, design.model, start, 12)[1], wanted, atol=1e-3)
    found = closed_loop(in_python(design, tmp_path).Controller(), design.model, start, 3, **options)[1]
    assert_allclose(found, wanted[:3], atol=1e-6)


def test_it_builds_for_a_cortex_m4_with_no_double_and_no_allocation(tmp_path):
    export_code(designed("tanks", "mpc"), path=tmp_path / "tanks.c", precision="float")
    processor = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"]
    run(program("arm-none-eabi-gcc"), *STRICT, *processor, "-c", "tanks.c", folder=tmp_path)
    symbols = run(program("arm-none-eabi-nm"), "tanks.o", folder=tmp_path)
    assert set(re.findall(r" U (\w+)", symbols)) <= {"sqrtf", "rintf", "memset", "memcpy", "memmove"}
    assert not re.search(r" [bBdD] ", symbols)


def test_names_stay_text_and_a_formula_is_exported_like_a_gain(tmp_path):
    state, drive = "double */ x\\", "1.5e3\nsin("
    model = Model.from_equations({state: f"0.9*{quoted(state)} + 0.1*{quoted(drive)}"}, inputs=[drive])
    design = design_controller(model, {"states": {state: {"goal": 1}}, "inputs": {drive: {"range": [-3, 3]}}}, "lqr")
    error, last = design.assembly.deviations
    tuning = replace(design.assembly.tuning, formulas=(0.3 * last - error * error * error - error,))
    design = replace(design, assembly=replace(design.assembly, tuning=tuning), method="formula")
    _, wanted = closed_loop(design.controller(), model, [0], 20)
    assert_allclose(closed_loop(by_c(design, tmp_path, "float")[0], model, [0], 20)[1], wanted, atol=1e-4)
    code = in_python(design, tmp_path)
    assert_allclose(closed_loop(code.Controller(), model, [0], 20)[1], wanted, atol=1e-9)
    assert (state,) == code.GOALS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "matlab"}, "exports to c or python"),
        ({"to": "python", "precision": "float"}, "only a controller in C"),
        ({"to": "c", "precision": "half"}, "double or float"),
    ],
)
def test_what_cannot_be_exported_is_refused(options, message):
    with pytest.raises(SymplantError, match=message):
        export_code(designed("dial", "lqr"), **options)

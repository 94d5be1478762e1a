import ctypes
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from exported import HIDDEN, in_c, in_python
from numpy.testing import assert_allclose, assert_array_equal

from symplant import Model
from symplant.control.value.axes import mesh
from symplant.control.value.formula_policy import FormulaPolicy
from symplant.control.value.grid import Grid
from symplant.control.value.policy import Policy
from symplant.control.value.probing import prepare
from symplant.control.value.process import Process
from symplant.control.value.task import Task
from symplant.expr import parse
from symplant.systems.pendulum import SWING_UP, pendulum

pytestmark = pytest.mark.filterwarnings("error")

SWINGING = Process(pendulum(), Task.of(tomllib.loads(SWING_UP)))
LAGGED = Process(
    Model.from_equations({"*/ y": "1.3*`*/ y` - 0.4*`*/ y`[k-1] + 0.2*u[k-1] + 0.1*u*v"}, inputs="u,v", dt=0.1),
    Task.of(
        {
            "states": {"*/ y": {"range": [-2, 2], "goal": 1, "change": 1, "overshoot": 3}},
            "inputs": {"u": {"range": [-1, 1], "levels": 5}, "v": {"levels": [0.5, 2]}},
        }
    ),
)
PARTIAL = Process(
    Model.from_equations({"x": "sqrt(x + u)"}, inputs="u"),
    Task.of({"reward": "-x - u", "states": {"x": {"range": [-3, 3]}}, "inputs": {"u": {"levels": [-1, 0, 1]}}}),
)


def on_grid(process):
    """Values with no symmetry, so that no two actions tie, on uneven points."""
    knots = tuple(axis.low + axis.width * np.linspace(0, 1, 6 + at) ** 1.5 for at, axis in enumerate(process.axes))
    values = np.random.default_rng(0).normal(size=[len(line) for line in knots])
    return Policy(process, Grid(knots, values), "fuzzy")


POLICIES = {
    "grid": on_grid(SWINGING),
    "formula": Policy(SWINGING, parse("-9*cos(angle) - 0.01*speed**2 + abs(speed)*sin(angle)"), "value"),
    "history": on_grid(LAGGED),
    "settled": on_grid(Process(LAGGED.model, replace(LAGGED.task, settling=3))),
    "distilled": FormulaPolicy(SWINGING, (parse("3*sin(angle) - 0.1*speed"),)),
    "hidden": on_grid(
        prepare(
            HIDDEN["subspace"], {"states": {"y": {"range": [-2, 2], "goal": 1}}, "inputs": {"u": {"range": [-1, 1]}}}
        )
    ),
}


@pytest.mark.parametrize("policy", POLICIES.values(), ids=list(POLICIES))
def test_exports_choose_as_the_policy(policy, tmp_path):
    axes = [*policy.process.axes, *policy.process.axes[:1] * (len(policy.states) - len(policy.process.axes))]
    states = mesh([np.linspace(axis.low - 0.61 * axis.width, axis.high + 0.4, 9) for axis in axes])
    code, call = in_python(policy, tmp_path), in_c(policy, tmp_path, "policy")
    wanted, found = policy(states), np.zeros((len(states), len(policy.inputs)))
    assert len(np.unique(wanted, axis=0)) > 3
    assert not any(call("act", *pair, returns=ctypes.c_int) for pair in zip(states, found, strict=True))
    assert_allclose(found, wanted, atol=1e-12)
    assert_allclose(code.policy(states), wanted, atol=1e-12)
    assert_allclose(code.policy(states[7]), wanted[7], atol=1e-12, strict=True)
    if isinstance(policy, FormulaPolicy):
        assert call("act", np.array([np.nan, 0]), found[0], returns=ctypes.c_int) == 1 and found[0] == 0
        return
    for values in (code.value(states), [call("value", state, returns=ctypes.c_double) for state in states]):
        assert_allclose(values, policy.value(states), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", ["history", "hidden", "grid", "settled"])
def test_controllers_remember_and_estimate_as_the_policys_own(name, tmp_path):
    policy = POLICIES[name]
    own, python, call = policy.controller(), in_python(policy, tmp_path).Controller(), in_c(policy, tmp_path, "policy")
    memory, found = np.zeros(1000), np.zeros(len(policy.inputs))
    for measured in np.random.default_rng(0).uniform(-1, 1, (40, len(policy.model.states))):
        wanted = own(measured)
        call("control", memory, measured, found)
        assert_array_equal(found, wanted)
        assert_array_equal(python(measured), wanted)


def test_actions_without_an_outcome_are_passed_over(tmp_path):
    policy, found = on_grid(PARTIAL), np.zeros(1)
    code, call = in_python(policy, tmp_path), in_c(policy, tmp_path, "policy")
    assert call("act", np.array([-0.5]), found, returns=ctypes.c_int) == 0
    assert found == code.policy(-0.5) == policy(-0.5) == 1
    for lost in (-2.0, np.nan):
        assert call("act", np.array([lost]), found, returns=ctypes.c_int) == 1
        assert found == 0
        with pytest.raises(ValueError, match="no answer"):
            code.policy(lost)


def test_a_formula_in_single_precision_has_the_same_values(tmp_path):
    policy, states = POLICIES["formula"], np.random.default_rng(0).uniform([0, -30], [6, 30], (20, 2))
    call = in_c(policy, tmp_path, "policy", "float")
    found = [call("value", state, returns=ctypes.c_float) for state in states.astype(np.float32)]
    assert_allclose(found, policy.value(states), atol=1e-4)

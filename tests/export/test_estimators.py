"""Each exported estimator is held against `Model.estimator`."""

import ctypes

import numpy as np
import pytest
from exported import HIDDEN, TUMBLING, fitted, in_c, in_octave, in_python
from numpy.testing import assert_allclose

from symplant import Model, export_code
from symplant.logs import wrap
from symplant.statespace.rest import hidden_at_rest
from symplant.systems.pendulum import pendulum

pytestmark = pytest.mark.filterwarnings("error")

MODELS = {
    **HIDDEN,
    "pendulum": fitted(pendulum()),
    "tumbling": fitted(TUMBLING),
    "aiming": fitted(Model.from_equations("next(a) = a + 0.1*(aim[k-1] - a)", inputs="aim", angles="a=deg,aim=deg")),
    "unfitted": Model.from_equations(["rate(x) = v", "rate(v) = u - x"], hidden="v", inputs="u", dt=0.1),
}
every_model = pytest.mark.parametrize("name", MODELS)


def run_of(name, rows=40):
    """Readings with noise, gaps, a glitch and a knock; the inputs before each; and the model's own estimates."""
    model, random = MODELS[name], np.random.default_rng(0)
    inputs = np.repeat(random.uniform(-1, 1, (rows // 4, len(model.inputs))), 4, axis=0)
    state, readings = random.uniform(0.2, 0.8, len(model.extended_state)), np.empty((rows, len(model.states)))
    for reading, applied in zip(readings, inputs, strict=True):
        state = model.step(state, applied)
        reading[:] = state[: len(reading)] + 0.1 * random.normal(size=len(reading))
    readings[7, 0], readings[12], readings[18, -1], inputs[21] = np.nan, np.inf, 9.0, np.nan
    readings[28:, 0] += 3.0
    for signal, period in model.periods.items():
        column = np.hstack([readings, inputs])[:, model.roles.variables.index(signal)]
        own = readings[:, 0] if signal in model.states else inputs[:, 0]
        own[np.isfinite(column)] = wrap(column[np.isfinite(column)] - period / 2, period) + period / 2
    observe = model.estimator()
    return readings, inputs, np.array([observe(*pair) for pair in zip(readings, inputs, strict=True)])


def assert_same(found, wanted, name):
    """The variances of a model that was never fitted span twelve orders of magnitude."""
    assert np.isfinite(wanted).all()
    assert_allclose(found, wanted, rtol=1e-9, atol=1e-6 if name == "unfitted" else 1e-9)


@every_model
def test_python(name, tmp_path):
    readings, inputs, wanted = run_of(name)
    observe = in_python(MODELS[name], tmp_path).Estimator()
    assert_same([observe(*pair) for pair in zip(readings, inputs, strict=True)], wanted, name)


@every_model
def test_c(name, tmp_path):
    readings, inputs, wanted = run_of(name)
    call, memory, found = in_c(MODELS[name], tmp_path), np.zeros(1000), np.zeros_like(wanted)
    statuses = [
        call("estimate", memory, *own, returns=ctypes.c_int) for own in zip(readings, inputs, found, strict=True)
    ]
    assert_same(found, wanted, name)
    assert np.flatnonzero(statuses).tolist() == [7, 12]


def test_matlab(tmp_path):
    given, script, wanted = {}, [], {}
    for name in ("encoder", "motor", "remembering", "tumbling"):
        export_code(MODELS[name], "matlab", tmp_path / f"{name}_model.m")
        given[f"{name}_y"], given[f"{name}_u"], wanted[name] = run_of(name)
        step = f"[x, m] = {name}_model.estimate(m, {name}_y(k, :), {name}_u(k, :)); {name}(k, :) = x;"
        script.append(f"m = []; for k = 1:40, {step} end, clear m")
    export_code(MODELS["tanks"], "matlab", tmp_path / "tanks_model.m")
    found = in_octave(tmp_path, "\n".join([*script, "resting = tanks_model.rest(0.3, 1);"]), **given)
    for name, states in wanted.items():
        assert_same(found[name], states, name)
    assert_allclose(found["resting"].ravel(), [0.3, (1.2 / 0.7) ** 2])


def test_a_lost_state_is_reported_and_started_again(tmp_path):
    model = fitted(Model.from_equations("next(x) = log(x)"))
    call, memory, found = in_c(model, tmp_path), np.zeros(100), np.zeros(1)
    statuses = [call("estimate", memory, np.array([x]), np.zeros(0), found, returns=ctypes.c_int) for x in (-1.0, 5.0)]
    assert statuses == [0, 2] and found == 5


@pytest.mark.parametrize("name", ["encoder", "motor", "tanks"])
def test_hidden_states_rest_where_the_model_has_them(name, tmp_path):
    model, state, inputs = MODELS[name], np.array([0.7]), np.array([1.3])
    wanted = hidden_at_rest(model.equations, model.noise.usual, state[None], inputs[None])[0]
    found = np.zeros(len(model.extended_state))
    in_c(model, tmp_path)("rest", found, state, inputs)
    assert_allclose(found[1 : 1 + len(wanted)], wanted, atol=1e-8)
    assert_allclose(in_python(model, tmp_path).rest([state, state], [inputs, inputs])[1], found, atol=1e-8)

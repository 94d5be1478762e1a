"""`delay`, stated starts and named parts, wherever a model goes."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from exported import fitted, in_c, in_python

from symplant import Model, design_controller, design_experiment, load, operating_point, to_casadi, write_report
from symplant.estimation.precision import Precision

ROWS = 120
INPUTS = np.repeat([0, *np.random.default_rng(0).uniform(-1, 1, ROWS // 10 - 1)], 10)


def written(*lines):
    return Model.from_equations(lines, inputs="u", dt=0.1)


MODELS = {
    "fraction": written("rate(x) = (2*delay(u, theta) - x)/1.5", "where theta = 0.23"),
    "zero": written("rate(x) = (2*delay(u, theta) - x)/1.5", "where theta = 0"),
    "long": written("rate(x) = (2*delay(u, 3.03) - x)/3"),
    "paths": written("rate(x) = delay(u, 0.13) + delay(u, 0.37) - x + h", "rate(h) = delay(u, 0.23) - 2*h   (hidden)"),
    "discrete": written("next(x) = 0.9*x + 0.2*delay(u, 0.23)"),
    "output": written("rate(h) = u - h   (hidden)", "x = 2*h + 0.3*delay(u, 0.15)"),
    "start": written("rate(x) = (p + 0.5)*u - x", "rate(p) = -0.05*p   (hidden)", "where p(0) = 2"),
    "parts": written("flow = k*tanh(delay(u, 0.15))", "net = flow - 0.5*x", "rate(x) = net", "where k = 2"),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=list(MODELS))


def first_state(model):
    return np.array([dict(model.equations.starts).get(leaf.name, 0.0) for leaf in model.extended_state])


def stepped(model, step=None):
    """The extended state at each row."""
    states = [first_state(model)]
    for applied in INPUTS[:-1]:
        states.append(np.ravel((step or model.step)(states[-1], [applied])))
    return np.array(states)


@every_model
def test_every_way_to_run_a_model_gives_the_same_course(model):
    states, observe = stepped(model), model.estimator()
    log = {"x": states[:, 0], "u": INPUTS}
    assert model.simulate(log)[:, 0] == pytest.approx(states[:, 0], abs=1e-9)
    assert model.filter(log) == pytest.approx(states, abs=1e-9)
    assert np.array([observe([x], [u]) for x, u in zip(states[:, 0], [0, *INPUTS], strict=False)]) == pytest.approx(
        states, abs=1e-9
    )
    in_casadi = to_casadi(model)
    assert stepped(model, lambda state, applied: in_casadi(state, applied).full()) == pytest.approx(states, abs=1e-5)


@every_model
@pytest.mark.parametrize("warmup", [None, 4])
def test_a_missing_reading_restarts_neither_a_dead_time_nor_a_stated_start(model, warmup):
    readings = stepped(model)[:, 0]
    readings[[42, 81]] = np.nan
    errors = model.evaluate({"x": readings, "u": INPUTS}, horizon=10, warmup=warmup)
    assert max(errors.one_step["x"], errors.n_step["x"], errors.free_run["x"]) < 1e-6


@every_model
def test_the_file_and_the_printed_text_keep_the_equations(model, tmp_path):
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").equations == model.equations == written(*str(model).splitlines()).equations


def test_a_part_is_stored_once(tmp_path):
    MODELS["parts"].save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text().count("tanh") == 1


def test_a_report_shows_parts_and_starts_beside_its_table_of_constants(tmp_path):
    model = written("flow = k*tanh(p*u)", "rate(x) = flow - x", "rate(p) = -p   (hidden)", "where k = 2, p(0) = 1.25")
    model = replace(model, precision=Precision({"k": 0.1}, None, ()))
    write_report(model, {"x": stepped(model)[:, 0], "u": INPUTS}, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "tanh</mi>" in page and "<mn>1.25</mn>" in page
    assert "flow = 2*tanh(p*u)\nwhere p(0) = 1.25" in page


def test_the_frequency_response_has_the_dead_time_of_each_path():
    frequencies, gains = operating_point(MODELS["paths"]).frequency_response()
    s = 2j * np.pi * frequencies
    assert gains[:, 0, 0] == pytest.approx(
        (np.exp(-0.13 * s) + np.exp(-0.37 * s) + np.exp(-0.23 * s) / (s + 2)) / (s + 1)
    )


def test_other_hidden_states_rest_beside_a_stated_start(tmp_path):
    lines = ["rate(x) = h - x", "rate(h) = p*u - h   (hidden)", "rate(p) = -0.1*p   (hidden)", "where p(0) = 3"]
    model = written(*lines)
    assert in_python(model, tmp_path).rest([0.0], [2.0]) == pytest.approx([0, 6, 3])
    assert model.linearize([0], [2]).value == pytest.approx([6, 0, -0.3])
    assert model.filter({"x": [0, 0], "u": [1, 1]})[0] == pytest.approx([0, 3, 3])


def test_a_stated_bias_is_part_of_the_operating_point():
    model = written("rate(x) = u + b - x", "rate(b) = 0   (hidden)", "where b(0) = 3")
    assert operating_point(model, {"u": 1}).values == pytest.approx({"x": 4, "b": 3, "u": 1})


def test_an_experiment_begins_at_a_stated_start():
    model = written("rate(x) = p*u - x", "rate(p) = -decay*p   (hidden)", "where decay = 0.05, p(0) = 2")
    experiment = design_experiment(model, inputs={"u": (-1, 1)}, rows=100, signal="prbs")
    assert experiment.standard_errors["decay"] < 0.005


@pytest.mark.parametrize("bias", [-2.0, 3.0])
def test_the_filter_learns_a_hidden_bias_afresh_in_each_run(bias):
    model, state, readings = (
        fitted(written("rate(x) = u + b - x", "rate(b) = 0   (hidden)"), sensor=1e-4),
        [0, bias],
        [],
    )
    for applied in INPUTS:
        readings.append(state[0])
        state = model.step(state, [applied])
    log = {"x": readings, "u": INPUTS}
    assert model.filter(log)[60, 1] == pytest.approx(bias, abs=0.01)
    assert model.simulate(log, warmup=60)[:, 0] == pytest.approx(readings, abs=0.01)


@pytest.mark.parametrize(
    ("name", "method"), [("paths", "mpc"), ("long", "lqr"), ("output", "pid"), ("start", "lqr"), ("parts", "fuzzy")]
)
def test_a_controller_reaches_its_goal_and_its_exports_agree(name, method, tmp_path):
    model, goal, limits = MODELS[name], {"goal": 0.4, "tolerance": 0.05}, {"range": [-1, 1]}
    if method == "fuzzy":
        goal, limits = goal | {"range": [-1, 1]}, limits | {"levels": 9}
    with warnings.catch_warnings(action="error"):
        design_controller(model, {"states": {"x": goal}, "inputs": {"u": limits}}, method).save(
            tmp_path / "design.json"
        )
    design, state = load(tmp_path / "design.json"), first_state(model)
    control, exported = design.controller(), in_python(design, tmp_path).Controller()
    in_c(design, tmp_path)
    for step in range(400):
        applied = control(state[:1])
        if step < 6:
            assert exported(state[:1]) == pytest.approx(applied, abs=1e-7)
        state = model.step(state, applied)
    assert state[0] == pytest.approx(0.4, abs=0.05)

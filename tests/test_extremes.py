"""Inputs at the edge of what is accepted."""

import tracemalloc
from dataclasses import replace

import numpy as np
import plants
import pytest

import symplant
from symplant import Model, SymplantError
from symplant.base.first_run import compilation
from symplant.base.workers import Deadline
from symplant.control.value.grid import Grid
from symplant.control.value.policy import Policy
from symplant.control.value.probing import prepare
from symplant.identification.result import Alternative

LOG = plants.log_of(plants.first_order())


def test_an_order_of_thousands_of_digits():
    with pytest.raises(SymplantError, match="order must be a whole number"):
        symplant.fit(LOG, order="9" * 5000)


@pytest.mark.parametrize("dt", [10**400, 1.7e308, 5e-324], ids=range(3))
def test_an_absurd_dt(dt):
    with pytest.raises(SymplantError, match="dt must be"):
        Model.from_equations("rate(x) = -x", dt=dt, substeps=2)


def test_the_front_of_a_model_with_named_constants():
    model = replace(Model.from_equations({"x": "a*x"}, constants={"a": 0.5}), ranges={"x": (-1, 1)})
    model = replace(model, priors=model.check("soft: next(x) <= 0"), front=(Alternative(model.numeric, {"x": 0.1}),))
    assert "violation x" in model.front_table()


def test_loop_options_are_checked_before_the_search_for_an_order(monkeypatch):
    monkeypatch.setattr("symplant.identification.choosing.Chooser.choice", None)
    with pytest.raises(SymplantError, match="nr must be"):
        symplant.fit(LOG, select="permit", nr=0)


def test_memory_of_evaluate_does_not_grow_with_rows_times_dead_time():
    log = symplant.Log(np.random.default_rng(0).random((100_000, 2)), states="x", inputs="u")
    model = Model.from_equations({"x": "0.5*x + u[k-4000]"}, inputs="u")
    tracemalloc.start()
    try:
        model.evaluate(log)
        assert tracemalloc.get_traced_memory()[1] < 800e6
    finally:
        tracemalloc.stop()


def test_an_axis_of_two_points_stays_inside_its_grid():
    model = Model.from_equations({"x": "x + u", "v": "0*v"}, inputs="u")
    states = {"x": {"range": [-1, 1], "goal": 0}, "v": {"range": [-1, 0]}}
    process = prepare(model, {"states": states, "inputs": {"u": {"levels": [-1, 0, 1]}}})
    grid = Grid((np.array([-1.0, 0, 1]), np.array([-1.0, 0])), np.array([[-1.0, -1], [0, 0], [-1, -1]]))
    assert Policy(process, grid, "fuzzy")([1.0, 0.0]).tolist() == [-1]


def test_time_spent_compiling_does_not_bring_a_deadline_nearer(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("symplant.base.first_run.time.perf_counter", lambda: now[0])
    monkeypatch.setattr(compilation, "_waited", 0.0)
    deadline = Deadline(5)
    compilation.start(True)
    now[0] += 30
    assert not deadline.is_past()
    compilation.end()
    now[0] += 2
    assert deadline.seconds_left == 3

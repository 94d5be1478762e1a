"""Starts in which a machine's physics is a few terms, and the state from which its filter starts."""

import numpy as np
import pytest
from written_machines import log_of, machine

import symplant
from symplant.identification.candidate import Candidate, Role
from symplant.identification.cleaning.preparation import prepare
from symplant.identification.climbing import Search, begun
from symplant.identification.settings import Settings
from symplant.identification.starts.field import Field
from symplant.model.fitting import pipeline_of

pytestmark = pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")


def search_and_starts(log):
    pipeline = pipeline_of(prepare(log, False), Settings.of({"jobs": 1}))
    search = Search(pipeline.validation, pipeline.brief, pipeline.validation.problem.likelihood)
    return search, Field(search.problem, search.brief, search.problem.data).starts()


def test_three_tanks_of_which_the_last_is_measured_get_their_roots():
    lines = "rate(x) = 1.1*sqrt(b) - 1.2*sqrt(x); rate(a) = u - 1.5*sqrt(a); rate(b) = 0.8*sqrt(a) - 0.7*sqrt(b)"
    drive = {"rows": 1_200, "low": 0.3, "high": 1.0, "hold": 25, "start": (0.2, 0.2, 0.25)}
    plant = machine(lines, "x", 0.1)
    model = symplant.fit(log_of(plant, 0, noise=0.005, **drive), effort=0.5, jobs=1)
    assert all(f"sqrt({name}" in str(model).replace("max(", "") for name in ("x", *model.hidden)), model
    assert len(model.hidden) == 2 and len(model.constants) <= 7, model
    wider = log_of(plant, 1, noise=0.0, **drive | {"low": 0.2, "high": 1.3})
    assert model.evaluate(wider, horizon=300, warmup=100).n_step["x"] < 0.02 * wider["x"].std()


def test_a_slow_sensor_is_set_apart_from_two_bodies():
    lines = (
        "rate(x) = (p - x)/0.6; rate(y) = w; rate(p) = v; "
        "rate(v) = 4*u - 8*p - 0.6*v + 5*(y - p); rate(w) = -7*(y - p) - 0.5*w"
    )
    search, starts = search_and_starts(log_of(machine(lines, "x,y", 0.1), 0, rows=1_000))
    (start,) = (start for start in starts if (Role.SENSED, "x") in start.roles.values() and len(start.roles) == 3)
    reached = begun(search, np.inf, start).last
    assert reached.is_adequate
    assert [constant.value for constant in reached.candidate.constants] == [pytest.approx(0.6, rel=0.1)]


def test_a_state_that_is_too_slow_to_rest_starts_near_its_usual_value():
    """The rest of `q` is hundreds of times as far out as it ever gets, where the sensor's curve is flat."""
    plant = machine("rate(q) = 0.2*u - 0.0005*q; x = tanh(q)", "x", 0.1)
    model = plant.refit(log_of(plant, 0, rows=1_500))
    assert model.noise.settling["q"] < 0.01
    fresh = log_of(plant, 1, rows=300, noise=0.0)
    assert model.evaluate(fresh, horizon=100, warmup=5).n_step["x"] < 0.05 * fresh["x"].std()


def test_a_stiff_servo_that_is_recorded_at_places_far_apart_runs_freely():
    plant = machine("rate(x) = v; rate(v) = 400*(u - x) - 30*v", "x,v", 0.01)
    logs = [log_of(plant, place, 150, place - 0.01, place + 0.01, start=(place,)) for place in (1, 20, 40)]
    columns = {name: np.concatenate([log[name] for log in logs]) for name in ("x", "v", "u")}
    log = symplant.Log(columns | {"run": np.repeat([0, 1, 2], 150)}, "x,v", "u", dt=0.01, trajectory="run")
    search, starts = search_and_starts(log)
    fit = search.problem.as_it_is(Candidate(plant.equations, starts[0].noise), search.criterion)
    assert search.validation.runs_freely(fit)

"""Valid inputs to start from, in which every optional part occurs. None needs a search."""

import functools
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import symplant
from symplant import Learner, Model
from symplant.control.value.policy import Policy
from symplant.control.value.probing import prepare
from symplant.expr import parse
from symplant.identification.result import Alternative
from symplant.model.uncertainty import Uncertainty
from symplant.streaming.checkpoints import Checkpoint

NAMES = ["x", "v", "u"]
RANGES = dict.fromkeys(NAMES, (-1.0, 1.0))
DISCRETE = Model.from_equations({"x": "x + 0.1*v", "v": "a*v + u"}, inputs="u", dt=0.1, constants={"a": 0.5})
CONTINUOUS = Model.from_equations("rate(x) = v\nrate(v) = u - sin(x)", inputs="u", angles="x=rad", dt=0.1, substeps=2)
LAGGED = Model.from_equations({"x": "x + 0.1*v[k-1]", "v": "0.5*v + u[k+1] - 0.1*u"}, inputs="u", dt=0.1)
MODELS = (DISCRETE, CONTINUOUS, LAGGED)

TASK = {
    "discount": 0.8,
    "reward": "-abs(x) - 0.1*u**2",
    "steps": 5,
    "starts": [{"x": 0.5, "v": 0.0}],
    "states": {
        "x": {"range": [-3.0, 3.0], "goal": 0.0, "tolerance": 0.5, "points": 7, "angle": False, "overshoot": 1.0},
        "v": {"range": [-2.0, 2.0], "points": [-2.0, 0.0, 2.0], "change": 1.0},
    },
    "inputs": {"u": {"range": [-1.0, 1.0], "levels": 3}},
}
TIMED_TASK = {
    "steps": 5,
    "states": {
        "x": {"range": [-3.14, 3.14], "goal": 3.0, "tolerance": 0.1, "points": 9},
        "v": {"range": [-2, 2], "points": 3},
    },
    "inputs": {"u": {"levels": [-1, 0, 1]}},
}
TRACKING_TASK = {
    "horizon": 4,
    "iterations": 2,
    "terminal": "lqr",
    "steps": 6,
    "starts": [{"x": 0.5, "v": 0.0}],
    "states": {"x": {"goal": 0.5, "tolerance": 0.05, "weight": 2.0, "noise": 0.01}, "v": {"limits": [-2.0, 2.0]}},
    "inputs": {"u": {"range": [-1.0, 1.0], "rate": 5.0, "weight": 0.1, "move_weight": 1.0}},
}
SETTINGS = {
    "states": ["x", "v=speed*0.1"],
    "inputs": "u",
    "angles": ["x=deg"],
    "dt": 0.1,
    "time": "t",
    "order": {"x": 2},
    "delay": "u=3",
    "continuous": False,
    "select": "permit",
    "samples": 20,
    "method": "sngp",
    "terms": 4,
    "functions": ["sin", "cos"],
    "depth": 3,
    "effort": 0.5,
    "seed": 1,
    "holdout_ratio": 0.3,
    "n0": 5,
    "priors": ["next(x) == x when u == 0"],
    "output": "model.json",
}
LEARNER = {"dt": 0.1, "order": 1, "effort": 0.02, "jobs": 1, "background": False}


def log_for(model, rows=30):
    values = np.random.default_rng(0).uniform(-1, 1, (len(model.roles.variables), rows))
    columns = dict(zip(model.roles.variables, values, strict=True))
    return symplant.Log(columns, states=model.states, inputs=model.inputs, dt=model.dt or 0.1)


def stream(rows):
    inputs = np.random.default_rng(0).uniform(-1, 1, rows)
    return np.column_stack([DISCRETE.simulate(log_for(DISCRETE, rows).with_values(inputs=inputs[:, None])), inputs])


def _saved(subject):
    with TemporaryDirectory() as folder:
        subject.save(Path(folder, "saved"))
        return Path(folder, "saved").read_bytes()


def _as_if_fitted(model):
    model = replace(model, equations=model.numeric, ranges=RANGES)
    rival = model.equations.with_sides([parse("x"), parse("0.4*v")])
    form = "rate" if model.equations.continuous else "next"
    model = replace(
        model,
        front=tuple(Alternative(own, {"x": 0.1, "v": 0.2}) for own in (rival, model.equations)),
        baseline=Alternative(rival),
        uncertainty=Uncertainty((1.0, 4.0), ((0.1, 0.1), (0.2, 0.3)), (rival,)),
        priors=model.check([f"soft: {form}(v) <= 0"]),
        notes=("a note",),
        selected={"x": [1, 2]},
        set_aside={"spike": [3]},
    )
    return replace(model, estimate=model.evaluate(log_for(model)))


@functools.cache
def model_documents():
    return [json.loads(_saved(model)) for model in (DISCRETE, *map(_as_if_fitted, MODELS))]


@functools.cache
def policy_documents():
    pairs = [(DISCRETE, TASK), (CONTINUOUS, TIMED_TASK), (LAGGED, TASK)]
    grids = [symplant.design_controller(model, task, "fuzzy", effort=0.001, jobs=1) for model, task in pairs]
    formulas = [Policy(prepare(model, task), parse("-x**2 - 0.3*tanh(x + v)"), "value") for model, task in pairs]
    return [json.loads(_saved(policy)) for policy in grids + formulas]


@functools.cache
def tracker_documents():
    unweighted = TRACKING_TASK | {"inputs": {"u": {"range": [-1.0, 1.0], "rate": 5.0}}}
    cases = zip(MODELS, (TRACKING_TASK, TRACKING_TASK, unweighted), ("mpc", "lqr", "pid"), strict=True)
    return [json.loads(_saved(symplant.design_controller(*case))) for case in cases]


@functools.cache
def checkpoint():
    """Of a learner with older rows, latest rows and a model."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "state")
        with Learner("x,v", "u", checkpoint=path, **LEARNER) as learner:
            learner.add(stream(2100), bookmark={"offset": 7})
        state = Checkpoint.load(path, DISCRETE.roles, 4096)
    state.buffer.older, state.buffer.latest = state.buffer.older[:64], state.buffer.latest[-200:]
    return _saved(state)

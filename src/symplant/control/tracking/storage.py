"""Opening a tracking controller's file. Kernels do not check indices, so whatever does not fit the model is refused."""

from dataclasses import replace
from typing import Any

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.documents import Document, stored
from symplant.base.errors import SymplantError
from symplant.base.shapes import Between
from symplant.control.formulas import stored_formula
from symplant.control.tracking.assembly import Assembly
from symplant.control.tracking.controller import FORMULA, METHODS, TrackingController
from symplant.control.tracking.feedforward import LeadLag
from symplant.control.tracking.frequency import Margins
from symplant.control.tracking.parts import new_parts
from symplant.control.tracking.pid import PidLoop
from symplant.control.tracking.problem import MAX_STATE
from symplant.control.tracking.protection import MAX_LOOK_AHEAD
from symplant.control.tracking.settings import Tuning
from symplant.control.tracking.task import TrackingTask, tracking_task
from symplant.control.value.policy import Policy
from symplant.model.model import Model
from symplant.model.storage import SCHEME
from symplant.statespace.schemes import Scheme

_NUMBER, _SIZE, _POSITIVE = Between(-1e100, 1e100), Between(0, 1e100), Between(1e-100, 1e100)


def tracker_from_document(
    model: Model, written_task: Document, method: str, document: Document, value: Policy | None
) -> TrackingController:
    stored(method, {*METHODS, FORMULA}, "method")
    task = tracking_task(written_task, model)
    _check_filled(task, method, value)
    own = stored(document, _shape(model, task), "tuning")
    for key, known in (
        ("disturbances", model.equations.signals + model.inputs),
        ("reach", task.goals),
        ("readings", model.states),
        ("feedforward", model.inputs),
        ("loops", model.inputs),
    ):
        stored(list(own[key]), [set(known)], f"the names in tuning.{key}")
    texts, gain, tail = own.pop("formulas"), own.pop("gain"), own.pop("tail")
    own["held"], own["loops"] = tuple(own["held"]), {name: PidLoop(**loop) for name, loop in own["loops"].items()}
    for name, paths in own["feedforward"].items():
        stored(list(paths), [set(task.measured)], "the names in tuning.feedforward")
        own["feedforward"][name] = {source: LeadLag(**path) for source, path in paths.items()}
    own["scheme"] = Scheme(**own["scheme"])
    own["margins"] = {name: Margins(*margins) for name, margins in own["margins"].items()}
    assembly = Assembly(model, task, Tuning(**own, value=value))
    names, size, width = [leaf.name for leaf in assembly.deviations], len(assembly.deviations), len(model.inputs)
    if len(texts) != width * (method == FORMULA):
        raise SymplantError("it is damaged: a distilled controller has a formula for each input, and no other has any")
    parts: dict[str, Any] = {"formulas": tuple(stored_formula(text, names, "tuning.formulas") for text in texts)}
    if method in ("mpc", "lqr"):
        parts |= {"gain": _matrix(gain, width, size, "gain"), "tail": _matrix(tail, size, size, "tail")}
    assembly = replace(assembly, tuning=replace(assembly.tuning, **parts))
    new_parts(assembly, method)  # what is too large is found now, and not in the control loop
    return TrackingController(assembly, method)


def _shape(model: Model, task: TrackingTask) -> Document:
    system = model.equations
    loop = {
        "state": set(task.goals) & set(model.states),
        "gain": _NUMBER,
        "integral_time": _POSITIVE,
        "derivative_time": _SIZE,
    }
    return {
        "operating_point": dict.fromkeys(system.signals + system.inputs, _NUMBER),
        "scales": dict.fromkeys(system.signals, _POSITIVE),
        "held": [set(system.dynamic)],
        "estimate_noise": dict.fromkeys(system.signals, _SIZE),
        "scheme": SCHEME,
        "sensor": dict.fromkeys(system.states, _POSITIVE),
        "process": dict.fromkeys(system.dynamic, _SIZE),
        "disturbances": {str: [_SIZE, _SIZE]},
        "margins": {str: [float, float, float]},
        "delay_margins": {str: _SIZE},
        "readings": {str: [_NUMBER, _NUMBER, _SIZE]},
        "growth": _SIZE,
        "directness": Between(0, 1),
        "reach": {str: _POSITIVE},
        "start_doubt": Between(0, 1),
        "look_ahead": range(MAX_LOOK_AHEAD + 1),
        "full_price": _SIZE,
        "feedforward": {
            str: {str: {"gain": _NUMBER, "dead_time": range(MAX_STATE), "lead": _NUMBER, "lag": _POSITIVE}}
        },
        "discount": Between(0, 1),
        "loops": {str: loop | {"goal_weight": Between(0, 1)}},
        "formulas": [str],
        "gain": [[float]],
        "tail": [[float]],
    }


def _check_filled(task: TrackingTask, method: str, value: Policy | None) -> None:
    numbers = [task.states[name].tolerance for name in task.aims]
    entries = [entry for entry in task.inputs.values() if not entry.measured]
    numbers += [number for entry in entries for number in (entry.weight, entry.move_weight)]
    lacks_a_plan = method == "mpc" and (task.horizon is None or (task.terminal == "value") != (value is not None))
    if None in numbers or task.steps is None or not any(task.weights.values()) or lacks_a_plan:
        raise SymplantError("it is damaged: its task lacks a tolerance, a weight, the horizon or the value function")


def _matrix(rows: list[list[float]], count: int, width: int, name: str) -> Floats:
    if list(map(len, rows)) != [width] * count:
        raise SymplantError(f"it is damaged: tuning.{name} must have {count} rows of {width} numbers")
    return np.array(rows)

"""Opening the file of a controller, which `Design.save` wrote."""

import math

import numpy as np

from symplant.base.documents import Document, check_version, stored
from symplant.base.errors import SymplantError, shown
from symplant.base.shapes import Nullable
from symplant.control.closed_loop import MAX_STEPS
from symplant.control.formulas import stored_formula
from symplant.control.protocol import VERSION, Design
from symplant.control.tracking.protection import MAX_LOOK_AHEAD
from symplant.control.tracking.storage import tracker_from_document
from symplant.control.value.feedback import StateFeedback
from symplant.control.value.formula_policy import FormulaPolicy
from symplant.control.value.fuzzy import MAX_GRID_AXES
from symplant.control.value.grid import Grid
from symplant.control.value.policy import Policy
from symplant.control.value.process import Process
from symplant.control.value.task import Task
from symplant.model.model import Model, model_from_document
from symplant.statespace.schemes import Scheme


def design_from_document(document: Document) -> Design:
    check_version(document, VERSION)
    written, task, method = stored(document, {"model": dict, "task": dict, "method": str}).values()
    model = model_from_document(written)
    if "tuning" not in document:
        return _policy(model, document)
    tuning = stored(document["tuning"], dict, "tuning")
    if document["version"] == 2:
        tuning = _tuning_of_version_2(tuning, task)
    terminal = stored(tuning, {"value": Nullable(dict)}, "tuning")["value"]
    value = terminal and _policy(model, terminal)
    return tracker_from_document(model, task, method, tuning, value if isinstance(value, Policy) else None)


def _tuning_of_version_2(tuning: Document, task: Document) -> Document:
    """It had no governor. A task with limits gets one that looks as far ahead as its runs took to settle."""
    states = stored(task, {"states": {str: dict}, "steps": range(1, MAX_STEPS + 1)}, "task")["states"]
    is_governed = any("limits" in entry for entry in states.values())
    return tuning | {
        "scheme": Scheme(substeps=tuning.get("substeps", 0))._asdict(),
        "look_ahead": min(task["steps"] // 2, MAX_LOOK_AHEAD) if is_governed and task.get("terminal") == "lqr" else 0,
        "growth": 1.0,
        "directness": 0.0,
        "start_doubt": 1.0,
        "full_price": 0.0,
        **{key: {} for key in ("delay_margins", "readings", "feedforward")},
    }


def _policy(model: Model, document: Document) -> StateFeedback:
    task, value, method = stored(document, {"task": dict, "value": dict, "method": str}).values()
    process = Process(model, Task.of(task))
    process.step_program  # noqa: B018  # a damaged reward is found now, not in the control loop
    names = [axis.name for axis in process.axes]
    if value.get("axes") != names:
        raise SymplantError(f"it is damaged: the value is over {shown(value.get('axes'))}, and the model needs {names}")
    if "inputs" in value:
        texts = stored(value["inputs"], dict.fromkeys(model.inputs, str), "value.inputs")
        return FormulaPolicy(process, tuple(stored_formula(text, names, "value.inputs") for text in texts.values()))
    if "formula" in value:
        return Policy(process, stored_formula(value["formula"], names, "value.formula"), method)
    return Policy(process, _grid(value, process), method)


def _grid(part: Document, process: Process) -> Grid:
    """Kernels do not check indices, so a damaged grid is refused here."""
    if len(process.axes) > MAX_GRID_AXES:
        raise SymplantError(f"its grid of {len(process.axes)} axes is over the limit of {MAX_GRID_AXES}")
    points, values = stored(part, {"points": [[float]], "values": [float]}, "value").values()
    sizes = list(map(len, points))
    if len(sizes) != len(process.axes) or min(sizes) < 2 or math.prod(sizes) != len(values):
        raise SymplantError("it is damaged: the grid needs points on each axis, and a value for each combination")
    knots = tuple(map(np.array, points))
    for axis, line in zip(process.axes, knots, strict=True):
        spans_range = np.allclose(line[[0, -1]], [axis.low, axis.high], 0, 1e-6 * axis.width)
        if not spans_range or np.any(line[1:] <= line[:-1]):
            raise SymplantError(f"it is damaged: the points of {axis.name} do not rise from one end to the other")
    return Grid(knots, np.reshape(values, sizes))

"""Policy files: the model, the task with everything filled in, and the value function."""

import numpy as np

from symplant.base.documents import Document, check_version, write_document
from symplant.base.errors import SymplantError
from symplant.base.files import PathLike
from symplant.control.grid import Grid
from symplant.control.policy import Policy
from symplant.control.process import Process
from symplant.control.task import Task
from symplant.dynamics.model import Model
from symplant.dynamics.storage import model_from_document, model_to_document
from symplant.expr import Expr, parse, to_text

FORMAT = "symplant policy"
VERSION = 1


def save_policy(policy: Policy, path: PathLike) -> None:
    model, value = policy.process.model, policy.value_function
    if isinstance(value, Grid):
        stored: Document = {"points": [line.tolist() for line in value.knots], "values": value.values.ravel().tolist()}
    else:
        stored = {"formula": to_text(value)}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "method": policy.method,
        "model": model_to_document(Model(model.roles, model.equations, model.dt, model.constants, model.ranges)),
        "task": policy.process.task.to_dict(),
        "value": {"axes": [axis.name for axis in policy.process.axes], **stored},
    }
    write_document(path, document)


def policy_from_document(document: Document) -> Policy:
    check_version(document, VERSION)
    process = Process(model_from_document(document["model"]), Task.of(dict(document["task"])))
    process.step_program  # noqa: B018  # a damaged reward is found now, not in the control loop
    return Policy(process, _value_function(document["value"], process), str(document["method"]))


def _value_function(stored: Document, process: Process) -> Expr | Grid:
    names = [axis.name for axis in process.axes]
    if stored["axes"] != names:
        raise SymplantError(f"it is damaged; the value is over {stored['axes']}, and the model needs {names}")
    if "formula" in stored:
        formula = parse(stored["formula"], names)
        if any(leaf.shift for leaf in formula.variables()):
            raise SymplantError("it is damaged; the formula looks at other samples")
        return formula
    # Kernels do not check indices, so a damaged grid is refused here.
    knots = tuple(np.array(line, np.float64) for line in stored["points"])
    for axis, line in zip(process.axes, knots, strict=True):
        is_rising = line.ndim == 1 and len(line) >= 2 and np.all(np.diff(line) > 0)
        if not is_rising or not np.allclose(line[[0, -1]], [axis.low, axis.high], 0, 1e-6 * axis.width):
            raise SymplantError(f"it is damaged; the points of {axis.name} do not rise from one end to the other")
    values = np.array(stored["values"], np.float64).reshape([len(line) for line in knots])
    if not np.isfinite(values).all():
        raise SymplantError("it is damaged; some values of the grid are not finite")
    return Grid(knots, values)

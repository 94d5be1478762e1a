"""Readable equations of a machine's dynamics, learnt from its logs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from symplant.base.errors import SymplantError as SymplantError
    from symplant.base.errors import SymplantWarning as SymplantWarning
    from symplant.control.design import design_controller as design_controller
    from symplant.control.distillation import distill as distill
    from symplant.control.tracking.controller import TrackingController as TrackingController
    from symplant.control.value.policy import Policy as Policy
    from symplant.estimator.regressor import SymbolicRegressor as SymbolicRegressor
    from symplant.experiment.design import design_experiment as design_experiment
    from symplant.experiment.design import excite as excite
    from symplant.export.code import export_code as export_code
    from symplant.export.objects import to_casadi as to_casadi
    from symplant.export.objects import to_control as to_control
    from symplant.export.objects import to_sympy as to_sympy
    from symplant.logs import Log as Log
    from symplant.logs import read as read
    from symplant.model.fitting import fit as fit
    from symplant.model.model import Model as Model
    from symplant.model.operating_point import operating_point as operating_point
    from symplant.report.page import write_report as write_report
    from symplant.streaming.learner import Learner as Learner
    from symplant.workflows.comparison import compare as compare
    from symplant.workflows.loading import load as load

# The public names and their modules. Each is imported on first use, so that `symplant --help` loads no Numba.
_HOMES = {
    "Learner": "streaming.learner",
    "Log": "logs",
    "Model": "model.model",
    "Policy": "control.value.policy",
    "SymbolicRegressor": "estimator.regressor",
    "SymplantError": "base.errors",
    "SymplantWarning": "base.errors",
    "TrackingController": "control.tracking.controller",
    "compare": "workflows.comparison",
    "design_controller": "control.design",
    "design_experiment": "experiment.design",
    "distill": "control.distillation",
    "excite": "experiment.design",
    "export_code": "export.code",
    "fit": "model.fitting",
    "load": "workflows.loading",
    "operating_point": "model.operating_point",
    "read": "logs",
    "to_casadi": "export.objects",
    "to_control": "export.objects",
    "to_sympy": "export.objects",
    "write_report": "report.page",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'symplant' has no attribute {name!r}")
    return getattr(importlib.import_module(f"symplant.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

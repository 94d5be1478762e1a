"""`design_controller`: from a model and a task to a policy."""

from symplant.control.fuzzy import fuzzy_iteration
from symplant.control.policy import Policy
from symplant.control.probing import prepare
from symplant.control.task import TaskLike
from symplant.dynamics.model import Model


def design_controller(model: Model, task: TaskLike) -> Policy:
    process = prepare(model, task)
    return Policy(process, fuzzy_iteration(process), "fuzzy")

"""A policy as exported code sees it: functions of expressions, tables of numbers, and an estimator if it needs one."""

from typing import Any

from symplant.control.value.feedback import StateFeedback
from symplant.control.value.formula_policy import FormulaPolicy
from symplant.control.value.grid import Grid
from symplant.control.value.policy import Policy
from symplant.export.dialects import Dialect
from symplant.export.models import filter_fields
from symplant.export.statements import Writer
from symplant.export.translation import Translation
from symplant.expr import Expr, variable


def policy_fields(policy: StateFeedback, writer: Writer, dialect: Dialect) -> dict[str, Any]:
    process, model = policy.process, policy.model
    value = policy.value_function if isinstance(policy, Policy) else None
    sampled, inputs = process.sampled, [variable(name) for name in policy.inputs]
    point, past = [axis.leaf for axis in process.axes], [] if model.hidden else sampled.past
    fields = filter_fields(model, sampled.system, Translation(dialect, writer)) if model.hidden else {"estimator": None}
    return fields | {
        "policy": policy,
        "measured": model.states,
        "axes": process.axes,
        "actions": process.actions if value else process.actions[:1],
        "discount": process.task.discount,
        "grid": value if isinstance(value, Grid) else None,
        "coordinates": writer.body({"state": sampled.variables}, {"point": process.coordinates}),
        "outcome": value
        and writer.body({"point": point, "input": inputs}, {"result": [*process.successors, process.reward]}),
        "formula": isinstance(value, Expr) and writer.body({"point": point}, {"result": [value]}),
        "law": isinstance(policy, FormulaPolicy) and writer.body({"point": point}, {"result": policy.clipped}),
        "needed": writer.needed,
        # Where each past value comes from: at rest, among the states and inputs; later, among the last call's.
        "at_rest": [model.roles.variables.index(leaf.name) for leaf in past],
        "newer": [sampled.leaves.index(variable(leaf.name, leaf.shift + 1)) for leaf in past],
    }

"""A policy as exported code sees it: three functions of expressions, and tables of numbers."""

from typing import Any

from symplant.control.grid import Grid
from symplant.control.policy import Policy
from symplant.export.statements import Writer
from symplant.expr import variable


def policy_fields(policy: Policy, writer: Writer) -> dict[str, Any]:
    process, value = policy.process, policy.value_function
    extended, inputs = list(process.space.variables), [variable(name) for name in policy.inputs]
    point = [axis.leaf for axis in process.axes]
    newer = [variable(leaf.name, leaf.shift + 1) for leaf in process.space.past]
    return {
        "policy": policy,
        "measured": process.model.states,
        "axes": process.axes,
        "actions": process.actions,
        "discount": process.task.discount,
        "grid": value if isinstance(value, Grid) else None,
        "coordinates": writer.body({"state": extended}, {"point": process.coordinates}),
        "outcome": writer.body({"point": point, "input": inputs}, {"result": [*process.successors, process.reward]}),
        "formula": None if isinstance(value, Grid) else writer.body({"point": point}, {"result": [value]}),
        "needed": writer.needed,
        # Where each past value comes from: at rest, among the states and inputs; later, among the last call's.
        "at_rest": [process.model.roles.variables.index(leaf.name) for leaf in process.space.past],
        "newer": [[*extended, *inputs].index(leaf) for leaf in newer],
    }

"""Python that defines the SymPy matrices `state`, `input` and `right_sides`, and `constants`."""

import inspect

from symplant.export.languages import PYTHON, SYMPY
from symplant.export.mapping import StepMap
from symplant.export.models import model_fields
from symplant.export.statements import Writer
from symplant.export.sympy_steps import can_be_written_out, step_functions
from symplant.export.targets import Request
from symplant.export.templating import render
from symplant.expr import variable
from symplant.model.model import Model
from symplant.model.stepping import means_rate
from symplant.statespace.schemes import STEP


def write_model(model: Model, request: Request) -> str:
    step, writer, is_rate = StepMap(model), Writer(SYMPY), means_rate(model, request.rate)
    fields = model_fields(step, writer)
    fields["means_rate"] = is_rate
    is_opaque = not is_rate and not can_be_written_out(step)
    fields["opaque"] = is_opaque and inspect.getsource(step_functions).rstrip()
    # The signals are symbols of the module, so nothing is loaded from arguments.
    names = fields["identifiers"]
    fields["finish"] = writer.assignments(names, {"_equations": step.finish})
    if step.system.continuous:
        fields["rate"] = writer.assignments(names, {"rates": step.system.rates()})
        constants = list(map(variable, step.constants))
        arguments = step.arguments | {"held": [STEP, *step.system.pieces.switches], "named": constants}
        fields["substep"] = Writer(SYMPY).body(arguments, {"result": step.substep})
        arguments = {"table": step.history + step.inputs + step.next_inputs + constants, "held": arguments["held"]}
        fields["numeric_substep"] = Writer(PYTHON).body(arguments, {"result": step.substep})
        fields["numeric_finish"] = Writer(PYTHON).body(arguments, {"result": step.finish})
    return render("model_sympy", fields)

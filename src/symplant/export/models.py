"""What the templates of a model are filled with."""

from typing import Any

from symplant.estimation.observer import new_filter
from symplant.export import names
from symplant.export.dialects import Dialect
from symplant.export.mapping import StepMap
from symplant.export.statements import Writer
from symplant.export.translation import Translation, Value
from symplant.expr import variable
from symplant.model.model import Model
from symplant.model.simulation import checked_warmup
from symplant.model.stepping import step_seconds
from symplant.realtime.integrator import move
from symplant.realtime.kalman import observe
from symplant.realtime.rest import settle
from symplant.statespace.motion import Stepper
from symplant.statespace.rest import new_rest
from symplant.statespace.schemes import STEP
from symplant.statespace.system import System

# The filter's memory grows with the square of this, so a larger model gets one only if it cannot start without.
_MOST_FILTERED = 100


def model_fields(
    step: StepMap, writer: Writer, dialect: Dialect | None = None, result: str = "result"
) -> dict[str, Any]:
    """The bodies of the functions fill the array `result`. With a dialect, the estimator is among the fields."""
    model, system = step.model, step.system
    writer.constants = step.constants
    leaves = [leaf for leaves in step.arguments.values() for leaf in leaves]
    constants = [variable(name) for name in step.constants]
    labels = names.labels(leaves + constants)
    can_step = not system.continuous or model.dt is not None
    translation, warmup = dialect and Translation(dialect, writer), checked_warmup(model, None)
    fields: dict[str, Any] = {"rate": None, "finish": None, "estimator": None, "translation": None}
    if system.continuous:
        fields["rate"] = writer.body({"state": step.signals, "input": step.inputs}, {"result": system.rates()})
    if system.continuous and translation:
        fields |= _integrator_fields(step, translation)
    elif system.continuous:
        held = {"held": [STEP, *system.pieces.switches]}
        fields["substep"] = writer.body(step.arguments | held, {result: step.substep})
    if step.finish != step.history or not system.continuous:
        fields["finish"] = writer.body(step.arguments, {result: step.finish})
    # As in `simulate`, rows beyond those that the equations need go to the filter.
    filters = bool(model.hidden or (model.noise and warmup > system.history_rows))
    if translation and can_step and (filters or len(step.history) <= _MOST_FILTERED):
        fields |= filter_fields(model, system, translation) | {"translation": translation}
        fields |= _rest_fields(model, translation) if model.hidden else {}
    roots = system.numeric.variables_under_roots if model.noise else []
    return fields | {
        "model": model,
        "step": step,
        "needed": writer.needed,
        "identifiers": names.identifiers(leaves + constants, step.constants),
        "labels": labels,
        "constants": constants,
        "states": model.states,
        "inputs": model.inputs,
        "hidden": model.hidden,
        "history": tuple(labels[leaf] for leaf in step.history),
        "plain": step.is_plain,
        "continuous": system.continuous,
        "integrates": system.continuous and not step.has_dead_time,
        "feedthrough": system.has_feedthrough,
        "warmup": warmup,
        "filters": filters,
        "can_step": can_step,
        "roots": sorted(set(map(system.signals.index, roots))),
        # A simulation that starts from one row has only its inputs to unwrap.
        "unwraps": any(step.periods[len(model.states) * step.is_plain :]),
    }


def _integrator_fields(step: StepMap, translation: Translation) -> dict[str, Any]:
    """`move` advances the array `point` by `dt`. That has these `sources` among all the arguments of a step."""
    stepper = Stepper(step.model.numeric)
    sources, language = stepper.sources.tolist(), translation.writer.language
    elements = [language.at(array, place) for array, leaves in step.arguments.items() for place in range(len(leaves))]
    return {
        "translation": translation,
        "move": translation.call(move, stepper.motion, Value("point", shape=(len(sources),)), Value("dt")),
        "sources": sources,
        "point": [elements[place] for place in sources],
        "moved": sources[: len(stepper.state)],
    }


def filter_fields(model: Model, system: System, translation: Translation) -> dict[str, Any]:
    """`observe` reads the arrays `state` and `input`, and `estimate` then has the extended state of the system."""
    kalman = new_filter(system, model.filter_noise, step_seconds(model), model.periods)
    return {
        "estimator": translation,
        "observe": translation.call(observe, kalman, *_sample(model)),
        "estimate": translation.array(kalman, "estimate"),
    }


def _rest_fields(model: Model, translation: Translation) -> dict[str, Any]:
    rest = new_rest(model.equations, model.filter_noise.usual)
    return {"settle": translation.call(settle, rest, *_sample(model)), "settled": translation.array(rest, "hidden")}


def _sample(model: Model) -> list[Value]:
    sizes = {"state": len(model.states), "input": len(model.inputs)}
    return [Value(name, shape=(size,), is_table=True) for name, size in sizes.items()]

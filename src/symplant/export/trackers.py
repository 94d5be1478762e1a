"""What the templates of a tracking controller are filled with."""

from typing import Any

from symplant.control.realtime import loop
from symplant.control.realtime.schedule import set_column
from symplant.control.tracking.controller import TrackingController
from symplant.control.tracking.parts import new_parts
from symplant.export.dialects import Dialect
from symplant.export.statements import Writer
from symplant.export.translation import Translation, Value


def tracker_fields(controller: TrackingController, writer: Writer, dialect: Dialect) -> dict[str, Any]:
    """The calls read `measured` and `applied`; and `column`, `values` and `count`."""
    translation, model = Translation(dialect, writer), controller.model
    shared, kernel, law, schedules = new_parts(controller.assembly, controller.method)
    measured, applied, values = (
        Value(name, shape=(size,), is_table=True)
        for name, size in (("measured", len(model.states)), ("applied", len(model.inputs)), ("values", 1))
    )
    setters = {
        kind: translation.call(set_column, schedule, Value("column", True), values, Value("count", True))
        for kind, (schedule, keys) in schedules.items()
        if keys
    }
    columns = {
        kind: tuple(schedules[kind][1]) if kind in schedules else () for kind in ("goal", "given", "price", "limits")
    }
    return {
        "controller": controller,
        "description": str(controller).splitlines(),
        "signals": model.equations.signals,
        "columns": columns,
        "limit_names": [f"{'high' if sign > 0 else 'low'} end of {name}" for name, sign in columns["limits"]],
        "preview": len(shared.goals.schedule.rows),
        "setters": setters,
        "set_applied": translation.call(loop.set_applied, shared, applied),
        "sense": translation.call(loop.sense, shared, measured),
        "act": translation.call(kernel, shared, law),
        "inputs": translation.array(shared, "inputs"),
        "estimate": translation.array(shared.filter, "estimate"),
        "translation": translation,
        "needed": writer.needed,
        "numbers": sum(array.size for array in translation.memory.values()),
    }

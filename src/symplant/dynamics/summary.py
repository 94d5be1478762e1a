"""A model and what is known about it, as text."""

from dataclasses import replace

from symplant.dynamics.model import Model
from symplant.priors.checking import status_table


def summary(model: Model) -> str:
    parts = [str(model)]
    if model.priors:
        parts.append(f"Priors:\n{status_table(model.priors)}")
    if model.estimate is not None:
        errors = replace(model.estimate, autocorrelation={}, notes=[])
        parts.append(f"Expected error, from {errors.rows} rows that chose nothing:\n{errors}")
    if len(model.front) > 1:
        parts.append(f"Size against validation error (symplant show MODEL --pick POINT):\n{model.front_table()}")
    if model.notes:
        parts.append("\n".join(f"note: {note}" for note in model.notes))
    return "\n\n".join(parts)

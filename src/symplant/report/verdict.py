"""What a report opens with: how well the constants are known, where the model holds, and what to record next."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from symplant.base.shell import command_line
from symplant.model.errors import Evaluation
from symplant.model.model import Model
from symplant.model.summary import constant_rows

_LOOSE = 0.1  # a standard error, against its constant
_WORSE = 2.0  # times the expected error


class Trusted(NamedTuple):
    name: str
    remark: str
    low: float
    high: float
    errors: list[tuple[float, float]]  # over the horizon and in a free run, each also as a share of the range


@dataclass(frozen=True)
class Verdict:
    POOR: ClassVar[float] = 0.1  # an error, against the signal's range
    model: Model

    @cached_property
    def constants(self) -> list[list[str]]:
        return constant_rows(self.model)

    @cached_property
    def loose(self) -> list[str]:
        values, errors = self.model.constants, self.model.standard_errors
        return [name for name, *_ in self.constants if errors[name] > _LOOSE * abs(values[name])]

    @property
    def trusted(self) -> list[Trusted]:
        model, rows = self.model, []
        for name in (name for name in model.equations.signals + model.inputs if name in model.ranges):
            (low, high), expected = model.ranges[name], model.estimate if name in model.states else None
            errors = [expected.n_step[name], expected.free_run[name]] if expected else []
            shares = [error / (high - low) if high > low else math.inf for error in errors]
            rows.append(Trusted(name, self._remark(name), low, high, list(zip(errors, shares, strict=True))))
        return rows

    @property
    def faults(self) -> list[tuple[str, str]]:
        """The notes of the fit that end with a remedy, each as its finding and that remedy."""
        return [
            (finding, remedy) for finding, _, remedy in (note.rpartition("; ") for note in self.model.notes) if finding
        ]

    @property
    def cautions(self) -> list[str]:
        """Its other notes."""
        return [note for note in self.model.notes if not note.rpartition("; ")[0]]

    def of_log(self, evaluation: Evaluation) -> list[str]:
        """What the log of the report says against the model."""
        # Without a baseline of its own, a model's first note is on that, which the page says beside the errors.
        notes, expected = evaluation.notes[self.model.baseline is None :], self.model.estimate
        if expected is not None and expected.horizon == evaluation.horizon:
            # An exact model's errors are rounding, whose ratio means nothing.
            least = {name: 1e-6 * own for name, own in evaluation.errors["n_step"]["no_change"].items()}
            worse = [
                name for name, own in evaluation.n_step.items() if own > _WORSE * expected.n_step[name] + least[name]
            ]
            notes += [f"the error of {', '.join(worse)} is over twice what the fit expected"] * bool(worse)
        return notes

    @property
    def command(self) -> str | None:
        """Its inputs keep to their ranges in the log."""
        model = self.model
        if not model.inputs or not model.ranges:
            return None
        inputs = ",".join("{}={:.4g}:{:.4g}".format(name, *model.ranges[name]) for name in model.inputs)
        return command_line(["symplant", "excite", "model.json", f"--inputs={inputs}", "-o", "next.csv"])

    def _remark(self, name: str) -> str:
        model = self.model
        kind = "input" if name in model.inputs else "hidden" if name in model.hidden else ""
        is_free = name in model.equations.dynamic and name not in model.range_bound_signals
        return ", ".join(filter(None, [kind, "holds at any value" * is_free]))

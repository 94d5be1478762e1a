"""The figures of a tracking controller's closed-loop runs."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from textwrap import indent
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.base.documents import Document
from symplant.base.tables import aligned
from symplant.control.tracking.problem import largest_moves
from symplant.control.tracking.scenarios import Scenario
from symplant.control.tracking.task import TrackingTask
from symplant.logs import wrap

_TAIL = 0.3  # the last share of a run's half, over which an offset is the mean error
_AT_LIMIT = 1e-3  # of a range or of the largest move
_BUSY = 0.5  # the share of a steady time at the limits, beyond which an input is not in control
_RESTLESS = 0.1  # of the largest move: the mean move of an input that does not rest at a limit
_PROGRESS = 0.98  # of its error: a state that gets nearer than this at the end, at full effort, is still on its way
_STEP = 3.0  # tolerances: a start that is closer has no overshoot to speak of


class Run(NamedTuple):
    scenario: Scenario
    is_drawn: bool = False  # whether its plant was drawn from the uncertainty of the model's constants
    is_overpowered: bool = False  # whether its load is one that no controller could withstand


class _Complaint(NamedTuple):
    text: str
    run: int


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """Closed-loop runs. Each goes from a start to its goals, and meets any load from `load_step` on.

    The figures are those of the worst run. A run that diverged is NaN from there on, and its figures are infinite.
    """

    task: TrackingTask
    names: tuple[str, ...]  # of the states: the measured ones, and hidden ones with an entry in the task
    periods: tuple[float, ...]
    states: Floats  # (runs, steps + 1, names): the true ones, without sensor noise
    inputs: Floats  # (runs, steps, inputs)
    faults: Ints  # for each run, the steps in which the controller lost its estimate or failed to solve
    runs: tuple[Run, ...]
    load_step: int
    dt: float | None
    conditions: str = ""
    delay_margin: Mapping[str, float] = field(default_factory=dict)  # by input; in seconds, or steps without a dt

    @property
    def is_drawn(self) -> Bools:
        return np.array([run.is_drawn for run in self.runs], bool)

    def of_runs(self, which: Bools) -> "Verdict":
        parts = {key: getattr(self, key)[which] for key in ("states", "inputs", "faults")}
        return replace(self, runs=tuple(itertools.compress(self.runs, which)), **parts)

    @cached_property
    def errors(self) -> dict[str, Floats]:
        """By state with a goal, (runs, steps + 1): the state less its goal."""
        found = {}
        for name, period, values in zip(self.names, self.periods, np.moveaxis(self.states, 2, 0), strict=True):
            if name in self.task.goals:
                errors = values - np.array([[run.scenario.goal.get(name, self.task.goals[name])] for run in self.runs])
                found[name] = np.nan_to_num(
                    wrap(errors, period) if period else errors, nan=np.inf, posinf=np.inf, neginf=np.inf
                )
        return found

    @property
    def overshoot(self) -> dict[str, float]:
        """As a share of the step."""
        found = {}
        for name, errors in self.errors.items():
            stepped = errors[np.abs(errors[:, 0]) > _STEP * self._tolerance(name), : self.load_step + 1]
            # An angle that starts opposite its goal may go either way round.
            shares = np.where(np.isfinite(stepped), -stepped / stepped[:, :1], np.inf)
            is_near = np.maximum.accumulate(np.abs(shares) < 0.5, axis=1) | (not self.periods[self.names.index(name)])
            found[name] = float(np.where(is_near, shares, 0.0).max(initial=0.0))
        return found

    @property
    def settling_time(self) -> dict[str, float]:
        """From when it stays within its tolerance, before the load. In seconds, or in steps if the model has no dt."""
        before = slice(self.load_step + 1)
        return {name: self._settling(name, errors[self._to_the_goals, before]) for name, errors in self.errors.items()}

    @property
    def load_error(self) -> dict[str, float]:
        """The largest after the load."""
        after = self._is_disturbed, slice(self.load_step, None)
        return {name: float(np.abs(errors[after]).max(initial=0.0)) for name, errors in self.errors.items()}

    @property
    def offset(self) -> dict[str, float]:
        """The mean error at the end, under the load."""
        tails = {name: self._tail(errors[self._to_the_goals]) for name, errors in self.errors.items()}
        return {name: float(np.abs(tail.mean(axis=1)).max(initial=0.0)) for name, tail in tails.items()}

    @property
    def activity(self) -> dict[str, float]:
        """The RMS move of each input in a step at the end, as a share of its range."""
        moves = np.sqrt(np.mean(self._tail(self._moves) ** 2, axis=1)).max(axis=0)
        return {
            name: _or_infinite(move / own.width)
            for (name, own), move in zip(self.task.inputs.items(), moves, strict=True)
            if not own.measured
        }

    @property
    def time_at_limits(self) -> dict[str, float]:
        """The share of steps in which each input is at an end of its range, or moves as fast as it may."""
        shares = zip(self.task.inputs, self._is_at_limit.mean(axis=1).max(axis=0).tolist(), strict=True)
        return {name: share for name, share in shares if name not in self.task.measured}

    @property
    def limit_excess(self) -> dict[str, float]:
        """For each state with limits, how far it went beyond them. A start that is outside does not count."""
        return {name: float(excess.max()) for name, excess in self._excesses.items()}

    @property
    def shortfall(self) -> str | None:
        """What to tell the user if the runs fell short of the task."""
        texts = [f"{text} ({self.runs[run].scenario.name})" for text, run in self._findings[:3]]
        is_drawn = bool(texts) and self.runs[self._findings[0].run].is_drawn
        return ("with other constants that the log allows, " if is_drawn else "") + "; ".join(texts) or None

    @property
    def worst_run(self) -> int:
        """The place of the run with the gravest failure, or without one of that with the largest error at its end."""
        ends = [np.abs(self._tail(errors)).mean(axis=1) / self._tolerance(name) for name, errors in self.errors.items()]
        return (
            self._findings[0].run if self._findings else int(np.max([*ends, np.zeros(len(self.runs))], axis=0).argmax())
        )

    @property
    def notes(self) -> list[str]:
        """What is no fault of the controller, and yet matters."""
        names = dict.fromkeys(run.scenario.name for run in self.runs if run.is_overpowered)
        found = [f"no controller could keep to the task {name}" for name in names]
        for name, margin in self.delay_margin.items():
            if margin < (self.dt or 1):
                found.append(f"one more sample of delay at {name} makes the loop unstable; give the task any `delay`")
        return found

    def to_dict(self) -> Document:
        """The figures by name, with None for one that is not finite."""
        figures = {
            key: {name: own if np.isfinite(own) else None for name, own in getattr(self, key).items()}
            for key in _TITLES
        }
        words = {"worst_run": self.runs[self.worst_run].scenario.name, "notes": self.notes, "shortfall": self.shortfall}
        return {"runs": len(self.states), "steps": self.inputs.shape[1], **figures, **words}

    def titled(self, plant: str) -> str:
        return f"In closed loop on {plant}:\n{indent(str(self), '  ')}"

    def __str__(self) -> str:
        groups = [self.of_runs(~self.is_drawn), *[self.of_runs(self.is_drawn)] * bool(self.is_drawn.any())]
        rows = [["worst run", "", "as fitted", "constants drawn"]] if len(groups) > 1 else [["worst run", "", ""]]
        for key, title in _TITLES.items():
            for place, name in enumerate(getattr(self, key)):
                rows.append([title * (place == 0), name, *(self._text(key, getattr(own, key)[name]) for own in groups)])
        lines = [self.conditions, aligned(rows), *(f"note: {text}" for text in self.notes)]
        return "\n".join([*lines, f"verdict: {self.shortfall or 'it meets the task'}"])

    __repr__ = __str__

    @cached_property
    def _findings(self) -> list[_Complaint]:
        """Of the runs on the model as it is, or if those are sound of the others."""
        return list(self._complaints(~self.is_drawn)) or list(self._complaints(self.is_drawn))

    def _complaints(self, is_judged: Bools) -> Iterator[_Complaint]:
        """The gravest first. What follows a load that nothing could withstand does not count."""
        is_fair = is_judged & ~np.array([run.is_overpowered for run in self.runs])
        before = slice(self.load_step + 1)
        is_finite = np.isfinite(self.states.sum(axis=2))
        if (diverged := (is_fair & ~is_finite[:, -1]) | (is_judged & ~is_finite[:, self.load_step])).any():
            yield _Complaint(f"the loop diverges in {diverged.sum()} of {is_judged.sum()} runs", int(diverged.argmax()))
            return
        for name, excess in self._excesses.items():
            # No controller sees a load before it has acted, so from then on an excess within the tolerance is let pass.
            is_loaded = self._is_disturbed[:, None] & (np.arange(excess.shape[1]) > self.load_step)
            allowed = np.where(is_loaded | (name not in self.task.goals), self._tolerance(name), 0.0)
            counts = np.where(is_loaded, is_fair[:, None], is_judged[:, None]) & (excess > allowed)
            if (worst := np.where(counts, excess, 0.0).max(axis=1)).any():
                yield _Complaint(f"{name} passes its limits by {worst.max():.3g}", int(worst.argmax()))
        for name, errors in self.errors.items():
            tolerance, unloaded = self._tolerance(name), ~self._is_disturbed
            first, last = self._left_over(errors, before), self._left_over(errors, slice(None))
            unsettled = np.where(is_judged, np.where(unloaded, last, first), 0.0)
            for words, left in (("does not settle", unsettled), ("does not come back", np.where(is_fair, last, 0.0))):
                if left.max() > tolerance:
                    how = f"it ends {left.max():.3g} from its goal, against a tolerance of {tolerance:.3g}"
                    yield _Complaint(f"{name} {words}: {how}", int(left.argmax()))
                    break
        widths = np.array([entry.width for entry in self.task.inputs.values()])
        is_moving = np.abs(self._tail(self._moves)).mean(axis=1) > _RESTLESS * np.minimum(widths, self._largest_moves)
        busy = np.where(is_moving & is_fair[:, None], self._tail(self._is_at_limit).mean(axis=1), 0.0)
        for (name, entry), shares in zip(self.task.inputs.items(), busy.T, strict=True):
            if shares.max() > _BUSY and not entry.levels:
                yield _Complaint(
                    f"{name} jumps about at its limits for {shares.max():.0%} of the time", int(shares.argmax())
                )
        if (faulty := is_fair & (self.faults > 0)).any():
            text = f"the controller reports a lost state or a failed solve in {faulty.sum()} of {is_judged.sum()} runs"
            yield _Complaint(text, int(faulty.argmax()))

    def _left_over(self, errors: Floats, steps: slice) -> Floats:
        """For each run, the RMS error at the end of these steps. It is none while the plant cannot go any faster."""
        tail = self._tail(errors[:, steps])
        is_saturated = (
            self._tail(self._is_at_limit[:, steps][:, : errors[:, steps].shape[1] - 1]).mean(axis=1) > 0.95
        ).any(axis=1)
        is_nearer = np.abs(tail[:, -1]) < _PROGRESS * np.abs(tail[:, 0])
        is_direct = np.abs(np.diff(tail)).sum(axis=1) < 1.1 * np.abs(tail[:, -1] - tail[:, 0])
        return np.where(is_saturated & is_nearer & is_direct, 0.0, np.sqrt(np.mean(tail**2, axis=1)))

    @cached_property
    def _excesses(self) -> dict[str, Floats]:
        """By state with limits, (runs, steps + 1): how far it is beyond them, once it has been within them."""
        found = {}
        for name, values in zip(self.names, np.moveaxis(self.states, 2, 0), strict=True):
            if name in self.task.states and (limits := self.task.states[name].limits):
                excess = np.nan_to_num(np.maximum(limits[0] - values, values - limits[1]), nan=np.inf, posinf=np.inf)
                found[name] = np.where(np.maximum.accumulate(excess <= 0, axis=1), np.maximum(excess, 0.0), 0.0)
        return found

    @property
    def _is_disturbed(self) -> Bools:
        return np.array([run.scenario.is_disturbed for run in self.runs])

    @property
    def _to_the_goals(self) -> Bools:
        """The runs to the task's goals. Those to others are as long as the machine is large."""
        return np.array([not run.scenario.goal for run in self.runs])

    def _tolerance(self, name: str) -> float:
        return self.task.states[name].tolerance or 0.0

    def _settling(self, name: str, errors: Floats) -> float:
        stayed = np.cumprod(np.abs(errors[:, ::-1]) <= self._tolerance(name), axis=1).sum(axis=1)
        return float(np.where(stayed > 0, errors.shape[1] - stayed, np.inf).max(initial=0.0) * (self.dt or 1))

    def _tail(self, series: Floats) -> Floats:
        return series[:, -max(round(_TAIL * self.load_step), 1) :]

    @cached_property
    def _moves(self) -> Floats:
        return np.diff(self.inputs, axis=1, prepend=self.inputs[:, :1])

    @property
    def _largest_moves(self) -> Floats:
        return largest_moves(self.task, self.dt or 1)

    @cached_property
    def _is_at_limit(self) -> Floats:
        own = list(self.task.inputs.values())
        middle, widths = np.mean([each.range for each in own], axis=1), np.array([each.width for each in own])
        fastest = self._largest_moves * (1 - _AT_LIMIT)
        is_set = np.array([not each.measured for each in own])
        is_at_an_end = np.abs(self.inputs - middle) > widths * (0.5 - _AT_LIMIT)
        return 1.0 * ((is_at_an_end | (np.abs(self._moves) > fastest)) & is_set)

    def _text(self, key: str, figure: float) -> str:
        if not np.isfinite(figure):
            return {"settling_time": "never", "delay_margin": "no limit"}.get(key, "diverged")
        if key in ("overshoot", "activity", "time_at_limits"):
            return f"{100 * figure:.2g}%" if figure < 0.995 else f"{figure:.0%}"
        return f"{figure:.3g}" + (" s" if self.dt else " steps") * (key in ("settling_time", "delay_margin"))


_TITLES = {
    "overshoot": "overshoot",
    "settling_time": "settling time",
    "load_error": "largest error after the load",
    "offset": "offset",
    "limit_excess": "beyond its limits",
    "activity": "input activity",
    "time_at_limits": "time at the limits",
    "delay_margin": "delay margin",
}


def _or_infinite(value: float) -> float:
    return float(value) if np.isfinite(value) else np.inf

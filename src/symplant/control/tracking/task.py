"""The task of a tracking controller: goals, limits, prices and weights."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

from symplant.base.documents import Document
from symplant.base.errors import SymplantError, check_count, shown, suggest
from symplant.control.closed_loop import MAX_STEPS
from symplant.control.entries import (
    LARGEST_END,
    check_keys,
    is_list,
    levels_of,
    number_of,
    range_of,
    rising,
    section_of,
    starts_of,
)
from symplant.control.tracking.scenarios import Scenario, scenarios_of
from symplant.control.value import task as value_task
from symplant.model.model import Model

MAX_HORIZON = 1_000
MAX_ITERATIONS = 100
MAX_INPUTS = 50
MAX_LEVELS = 100
MAX_DELAY = 100
_COUNTS = (
    ("horizon", 1, MAX_HORIZON),
    ("iterations", 1, MAX_ITERATIONS),
    ("steps", 1, MAX_STEPS),
    ("delay", 0, MAX_DELAY),
)
TERMINAL_COSTS = ("lqr", "none", "value")
_INSIDE = 10.0  # tolerances: how far from its only end a band is designed for
_ITERATIONS = 4  # a warm start mostly needs one or two
_SMALLEST, _LARGEST = 1e-30, 1e30  # of a tolerance, a weight or a rate


@dataclass(frozen=True)
class StateGoal:
    """One entry of `[states]`. What is None is left to the design."""

    goal: float | None = None
    tolerance: float | None = None
    weight: float | None = None
    limits: tuple[float, float] | None = None  # an end of LARGEST_END is none
    noise: float | None = None  # the standard deviation of its sensor
    range: tuple[float, float] | None = None  # over which a value function is found


@dataclass(frozen=True)
class InputLimits:
    range: tuple[float, float]
    rate: float | None = None  # the largest change in a second
    weight: float | None = None
    move_weight: float | None = None
    measured: bool = False  # whether it is read, and not set
    levels: tuple[float, ...] = ()
    dwell: float | None = None  # the least time on a level, in seconds
    price: float | None = None  # of a unit in a step

    @property
    def width(self) -> float:
        return self.range[1] - self.range[0]

    @property
    def middle(self) -> float:
        return (self.range[0] + self.range[1]) / 2


@dataclass(frozen=True)
class TrackingTask:
    states: Mapping[str, StateGoal]
    inputs: Mapping[str, InputLimits]
    horizon: int | None = None
    iterations: int = _ITERATIONS
    terminal: str = "lqr"
    delay: int = 0  # samples between a reading and the input that answers it
    steps: int | None = None  # of a closed-loop run
    starts: tuple[Mapping[str, float], ...] = ()
    scenarios: tuple[Scenario, ...] = ()

    @property
    def goals(self) -> dict[str, float]:
        return {name: state.goal for name, state in self.states.items() if state.goal is not None}

    @cached_property
    def aims(self) -> dict[str, float]:
        """What the design is made for: the goals, or without any a point inside each band."""
        limited = {name: state for name, state in self.states.items() if state.limits}
        bands = {name: state for name, state in limited.items() if state.tolerance} or limited
        return self.goals or {name: _inside(state) for name, state in bands.items()}

    @property
    def tolerances(self) -> dict[str, float]:
        """Of the aims, once the design has filled them in."""
        return {name: self.states[name].tolerance or 0.0 for name in self.aims}

    @property
    def weights(self) -> dict[str, float]:
        """Of the aims. The regulator takes a band like a goal, though a plan pays nothing inside it."""
        given = {name: self.states[name].weight for name in self.aims}
        return {name: self.tolerances[name] ** -2 if weight is None else weight for name, weight in given.items()}

    @property
    def measured(self) -> list[str]:
        return [name for name, entry in self.inputs.items() if entry.measured]

    @property
    def design_ranges(self) -> list[tuple[float, float]]:
        """Of the inputs, with each measured one at the middle of its range."""
        return [(entry.middle, entry.middle) if entry.measured else entry.range for entry in self.inputs.values()]

    def to_dict(self) -> Document:
        def given(table: Mapping[str, Any]) -> Document:
            return {key: value for key, value in table.items() if value not in (None, (), {}) and value is not False}

        whole = asdict(self)
        sections = {key: {name: given(entry) for name, entry in whole[key].items()} for key in ("states", "inputs")}
        return given(whole | sections | {"scenarios": tuple(map(given, whole["scenarios"]))})


def dwell_steps(entry: InputLimits, seconds: float) -> int:
    return max(math.ceil((entry.dwell or 0.0) / seconds - 1e-9), 1)


def _inside(band: StateGoal) -> float:
    low, high = band.limits or (0.0, 0.0)
    if max(-low, high) < LARGEST_END:
        return (low + high) / 2
    depth = _INSIDE * (band.tolerance or 0.0)
    return low + depth if high >= LARGEST_END else high - depth


def _keys(kind: Any) -> list[str]:
    return [own.name for own in fields(kind)]


# The keys that only a value function uses, as `terminal = "value"` has one.
_VALUE_KEYS = {
    "task": [key for key in _keys(value_task.Task) if key not in _keys(TrackingTask)],
    "states": [key for key in _keys(value_task.StateTask) if key not in _keys(StateGoal)],
}


def value_keys(table: Mapping[str, Any]) -> list[str]:
    """Those in a task that only a value function uses."""
    found = [key for key in _VALUE_KEYS["task"] if key in table]
    for entry in table["states"].values() if isinstance(table.get("states"), Mapping) else ():
        found += [key for key in _VALUE_KEYS["states"] if isinstance(entry, Mapping) and key in entry]
    return list(dict.fromkeys(found))


def tracking_task(table: Mapping[str, Any], model: Model) -> TrackingTask:
    """Checked against the model, with the entries in the model's order."""
    check_keys(table, _keys(TrackingTask) + _VALUE_KEYS["task"], "the task")
    if not model.inputs:
        raise SymplantError("this model has no inputs, so there is nothing to control")
    check_count("the number of a tracking controller's inputs", len(model.inputs), 1, MAX_INPUTS)
    states = _entries(table, "states", model.equations.signals, "x = { goal = 1, tolerance = 0.01 }")
    inputs = _entries(table, "inputs", model.inputs, "u = { range = [-1, 1] }")
    if missing := [name for name in model.inputs if name not in inputs]:
        raise SymplantError(f"the task's [inputs] lacks {missing[0]!r}; add it with its range")
    counts: dict[str, Any] = {}
    for key, least, most in _COUNTS:
        if key in table:
            check_count(key, table[key], least, most)
            counts[key] = int(table[key])
    if (terminal := table.get("terminal", "lqr")) not in TERMINAL_COSTS:
        raise SymplantError(f"terminal cannot be {shown(terminal)}; {suggest(str(terminal), TERMINAL_COSTS)}")
    task = TrackingTask(
        {name: _state(entry, f"states.{name}") for name, entry in states.items()},
        {name: _input(entry, f"inputs.{name}", terminal == "value") for name, entry in inputs.items()},
        terminal=terminal,
        starts=starts_of(table.get("starts", ()), model.states, model.equations.outputs),
        **counts,
    )
    if not task.aims:
        raise SymplantError(
            "a tracking controller needs a goal for at least one state, as in x = { goal = 1 }, "
            "or a band, as in x = { limits = [0, 2] }"
        )
    if len(task.measured) == len(task.inputs):
        raise SymplantError("every input of the task is measured, so there is nothing to control with")
    if terminal == "value" and (task.measured or task.delay or not task.goals):
        raise SymplantError('terminal = "value" needs goals, and takes neither measured inputs nor a delay')
    return replace(task, scenarios=checked_scenarios(table.get("scenarios", ()), task, model))


def checked_scenarios(entries: Any, task: TrackingTask, model: Model) -> tuple[Scenario, ...]:
    set_inputs = [name for name in task.inputs if name not in task.measured]
    return scenarios_of(
        entries, {"start": model.states, "goal": task.goals, "load": set_inputs, "given": task.measured}
    )


def check_honoured(table: Mapping[str, Any], task: TrackingTask, method: str) -> None:
    """Refuse a key that would have no effect on a controller of this method."""
    unused = [key for key in value_keys(table) if task.terminal != "value" or key == "reward"]
    if unused:
        raise SymplantError(
            f"{method} cannot honour the key {unused[0]!r}, which is for a value function; "
            "leave it out, or use the method fuzzy"
        )
    if method == "mpc":
        return
    if task.terminal != "lqr":
        raise SymplantError(f'terminal = "{task.terminal}" is a cost of mpc, and not of {method}')
    if not task.goals:
        raise SymplantError(f"{method} needs a goal for at least one state; only mpc holds a band without one")
    keys = ("levels", "price", "weight", "move_weight") if method == "pid" else ("levels", "price")
    for name, key in itertools.product(task.inputs, keys):
        if key in table["inputs"][name]:
            raise SymplantError(f"{method} cannot honour inputs.{name}.{key}; leave it out, or use the method mpc")


def _entries(table: Mapping[str, Any], section: str, names: tuple[str, ...], example: str) -> dict[str, Any]:
    entries = section_of(table, section, example)
    for name in entries:
        if name not in names:
            raise SymplantError(f"{section}.{name} of the task is not in the model; {suggest(name, names)}")
    return {name: entries[name] for name in names if name in entries}


def _state(entry: Any, where: str) -> StateGoal:
    check_keys(entry, _keys(StateGoal) + _VALUE_KEYS["states"], where)
    goal = number_of(entry["goal"], f"{where}.goal") if "goal" in entry else None
    if goal is not None and abs(goal) > _LARGEST:
        raise SymplantError(f"{where}.goal is beyond the limit of {_LARGEST:g}; use larger units")
    sizes = _sizes(entry, ("tolerance", "weight", "noise"), where, ("weight", "noise"))
    if "weight" in sizes and goal is None:
        raise SymplantError(f"{where} has a weight but no goal")
    if "tolerance" in sizes and goal is None and "limits" not in entry:
        raise SymplantError(f"{where} has a tolerance but no goal and no limits")
    if goal is not None and sizes.get("tolerance", math.inf) < 1e-12 * abs(goal):
        raise SymplantError(f"{where}.tolerance is lost in rounding; make it at least {1e-12 * abs(goal):.1g}")
    limits = None
    if "limits" in entry:
        if not is_list(entry["limits"]) or len(entry["limits"]) != 2:
            raise SymplantError(f"{where}.limits must be [low, high], with inf for none, not {shown(entry['limits'])}")
        ends = [math.copysign(LARGEST_END, end) if end in (math.inf, -math.inf) else end for end in entry["limits"]]
        low, high = rising(ends, f"{where}.limits")
        limits = max(low, -LARGEST_END), min(high, LARGEST_END)
        if goal is not None and not low <= goal <= high:
            raise SymplantError(f"{where}.goal is {goal:g}, outside its limits of {low:g} and {high:g}")
        if limits == (-LARGEST_END, LARGEST_END):
            limits = None
    return StateGoal(goal, limits=limits, range=range_of(entry, where) if "range" in entry else None, **sizes)


def _input(entry: Any, where: str, has_value_function: bool) -> InputLimits:
    """Beside a value function the levels are its actions, and plans are free to go between them."""
    check_keys(entry, _keys(InputLimits), where)
    if not isinstance(is_measured := entry.get("measured", False), bool):
        raise SymplantError(f"{where}.measured must be true or false, not {shown(is_measured)}")
    if is_measured:
        if extra := [key for key in entry if key not in ("measured", "range")]:
            raise SymplantError(f"{where} is measured and not set, so it cannot have {extra[0]!r}")
        return InputLimits(range_of(entry, where), measured=True)
    sizes = _sizes(entry, ("rate", "weight", "move_weight", "dwell"), where, ("weight", "move_weight", "dwell"))
    if sizes.get("weight") == sizes.get("move_weight") == 0:
        raise SymplantError(f"{where} needs a weight or a move_weight above 0")
    if "price" in entry:
        sizes["price"] = number_of(entry["price"], f"{where}.price")
        if abs(sizes["price"]) > _LARGEST:
            raise SymplantError(f"{where}.price is beyond the limit of {_LARGEST:g}; use larger units")
    if "levels" not in entry or has_value_function:
        if "dwell" in sizes:
            raise SymplantError(f"{where} has a dwell but no levels to dwell on")
        return InputLimits(range_of(entry, where), measured=False, levels=(), **sizes)
    levels = levels_of(entry, where, 2, MAX_LEVELS)
    check_count(f"the number of {where}.levels", len(levels), 2, MAX_LEVELS)
    if "rate" in sizes:
        raise SymplantError(f"{where} has levels, so it cannot have a rate; give it a dwell")
    return InputLimits(range_of({"range": (levels[0], levels[-1])}, where), measured=False, levels=levels, **sizes)


def _sizes(entry: Any, keys: tuple[str, ...], where: str, may_vanish: tuple[str, ...]) -> dict[str, float]:
    sizes = {key: number_of(entry[key], f"{where}.{key}") for key in keys if key in entry}
    for key, size in sizes.items():
        if not _SMALLEST <= size <= _LARGEST and not (size == 0 and key in may_vanish):
            wanted = "above 0" if size <= 0 else f"between {_SMALLEST:g} and {_LARGEST:g}"
            raise SymplantError(f"{where}.{key} must be {wanted}, not {size:g}")
    return sizes

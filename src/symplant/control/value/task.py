"""The task of a value function: the reward, and the ranges within which it is sought."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from symplant.base.documents import Document
from symplant.base.errors import SymplantError, check_count, shown
from symplant.base.files import PathLike
from symplant.control.closed_loop import MAX_STEPS
from symplant.control.entries import (
    LARGEST_END,
    check_keys,
    is_list,
    levels_of,
    number_of,
    range_of,
    read_task,
    rising,
    section_of,
    starts_of,
)

MAX_POINTS = 1_000_000  # on one axis
MAX_SETTLING = 25
MAX_ACTIONS = 20_000
_ROUNDING = 1e-12  # of a state
_DEFAULT_LEVELS = (21, 11, 5, 3)  # for each of one, two, three, and more inputs
_DEFAULT_TOLERANCE = 0.02  # of the range
_DEFAULT_DISCOUNT = 0.99


@dataclass(frozen=True)
class StateTask:
    """One entry of `[states]`. What is None is left to the design."""

    range: tuple[float, float]
    goal: float | None = None
    tolerance: float | None = None
    points: int | tuple[float, ...] | None = None
    angle: bool | None = None
    overshoot: float | None = None  # taken off the reward for each unit by which a step ends beyond the range
    change: float | None = None  # the largest change in one step; a model with history needs it


@dataclass(frozen=True)
class Task:
    states: Mapping[str, StateTask]
    inputs: Mapping[str, tuple[float, ...]]  # the levels of each
    discount: float = _DEFAULT_DISCOUNT
    reward: str | None = None  # None asks for minimum time
    steps: int = 100  # of a closed-loop run
    starts: tuple[Mapping[str, float], ...] = ()  # of closed-loop runs; none means a grid
    settling: int | None = None  # steps in which hidden states and history die away; above 0 they get no axes

    @staticmethod
    def of(source: "TaskLike") -> "Task":
        """From a TOML file, or from a mapping of the same form."""
        return source if isinstance(source, Task) else read_task(source, _task)

    def to_dict(self) -> Document:
        states = {
            name: {key: value for key, value in asdict(state).items() if value is not None}
            for name, state in self.states.items()
        }
        inputs = {name: {"levels": levels} for name, levels in self.inputs.items()}
        given = {"discount": self.discount, "reward": self.reward, "steps": self.steps, "starts": self.starts}
        given = {key: value for key, value in given.items() if value}
        given |= {} if self.settling is None else {"settling": self.settling}
        return given | {"states": states, "inputs": inputs}


TaskLike = Task | Mapping[str, Any] | PathLike


def _task(table: Mapping[str, Any]) -> Task:
    check_keys(table, Task.__dataclass_fields__, "the task")
    entries = section_of(table, "states", "x = { range = [0, 1], goal = 0.5 }")
    states = {name: _state(entry, f"states.{name}") for name, entry in entries.items()}
    inputs = _inputs(section_of(table, "inputs", "u = { range = [-1, 1] }"))
    discount = number_of(table.get("discount", _DEFAULT_DISCOUNT), "discount")
    if not 0 < discount < 1:
        raise SymplantError(f"discount must lie between 0 and 1, both left out, not {discount:g}; 0.99 is usual")
    reward = table.get("reward")
    if reward is not None and not isinstance(reward, str):
        raise SymplantError(f'reward must be an expression in quotes, such as "-abs(x)", not {shown(reward)}')
    if reward is None and all(state.goal is None for state in states.values()):
        raise SymplantError("the task has neither a reward nor a goal; give a reward, or a goal for at least one state")
    # By then the discount has left a hundredth of the reward.
    steps = table.get("steps", min(max(100, math.ceil(math.log(0.01, discount))), 2000))
    check_count("steps", steps, 1, MAX_STEPS)
    if (settling := table.get("settling")) is not None:
        check_count("settling", settling, 0, MAX_SETTLING)
    starts = starts_of(table.get("starts", ()), states)
    return Task(states, inputs, discount, reward, int(steps), starts, None if settling is None else int(settling))


def _state(entry: Any, where: str) -> StateTask:
    check_keys(entry, StateTask.__dataclass_fields__, where)
    low, high = range_of(entry, where)
    given = {
        key: number_of(entry[key], f"{where}.{key}")
        for key in ("goal", "tolerance", "overshoot", "change")
        if key in entry
    }
    for key, value in given.items():
        if key != "goal" and (value < 0 or (value == 0 and key != "overshoot")):
            raise SymplantError(f"{where}.{key} must be above 0, not {value:g}")
    for key, least in (("tolerance", _ROUNDING * max(abs(low), abs(high))), ("change", LARGEST_END**-2)):
        if given.get(key, least) < least:
            raise SymplantError(f"{where}.{key} is lost in rounding; make it at least {least:.1g}")
    if "goal" in given:
        given.setdefault("tolerance", _DEFAULT_TOLERANCE * (high - low))
    elif "tolerance" in given:
        raise SymplantError(f"{where} has a tolerance but no goal")
    points: Any = entry.get("points")
    if is_list(points):
        check_count(f"the number of {where}.points", len(points), 2, MAX_POINTS)
        points = rising(points, f"{where}.points")
    elif points is not None:
        check_count(f"{where}.points", points, 2, MAX_POINTS)
        points = int(points)
    if not isinstance(entry.get("angle", False), bool):
        raise SymplantError(f"{where}.angle must be true or false, not {shown(entry['angle'])}")
    return StateTask((low, high), points=points, angle=entry.get("angle"), **given)


def _inputs(entries: Mapping[str, Any]) -> dict[str, tuple[float, ...]]:
    usual, inputs, actions = _DEFAULT_LEVELS[min(len(entries), len(_DEFAULT_LEVELS)) - 1], {}, 1
    for name, entry in entries.items():
        check_keys(entry, ("range", "levels"), f"inputs.{name}")
        inputs[name] = levels_of(entry, f"inputs.{name}", usual, MAX_ACTIONS)
        actions *= len(inputs[name])
        if actions > MAX_ACTIONS:
            raise SymplantError(
                f"the levels up to inputs.{name} make {actions:,} actions, over the limit of {MAX_ACTIONS:,}; "
                "use fewer levels"
            )
    return inputs

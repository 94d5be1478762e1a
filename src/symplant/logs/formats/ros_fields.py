"""Numbers inside ROS messages, by a path such as `pose.position.x` or `position[left_wheel]`."""

import re
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from symplant.base.errors import SymplantError, suggest
from symplant.logs.signals import EULER_ANGLES, QUATERNION_ARRAY

Step = Callable[[Any], Any]
# Longer arrays, such as scans and covariances, are not listed. They can still be named.
LISTED_ELEMENTS = 8
_QUATERNION = ("w", "x", "y", "z")
_PART = re.compile(r"([^.\[\]]+)(?:\[([^\]]+)\])?(?:\.|$)")


class Field(NamedTuple):
    """`get` gives a number, or a quaternion if `angle` is set. It raises LookupError where a message has none."""

    get: Step
    angle: str | None


def find_field(path: str, message_type: str, definitions: Mapping[str, Any], context: str) -> Field:
    """Check a path against the definition of a message type, and build its getter."""
    from rosbags.interfaces import Nodetype

    parts = _PART.findall(path)
    if _PART.sub("", path):
        raise SymplantError(f"{context}: cannot read the field {path!r}; write it as pose.position.x or data[0]")
    steps: list[str | Step] = []
    node: Any = (Nodetype.NAME, message_type)
    name = ""
    for position, (part, key) in enumerate(parts):
        members = _members(node, definitions)
        is_angle = part in EULER_ANGLES and part not in members and position == len(parts) - 1
        if is_angle and members.keys() == set(_QUATERNION):
            return Field(_chain([*steps, attrgetter(*_QUATERNION)]), part)
        if is_angle and node[0] == Nodetype.ARRAY and node[1][1] == 4 and QUATERNION_ARRAY.fullmatch(name):
            return Field(_chain([*steps, tuple]), part)
        if part not in members:
            raise SymplantError(
                f"{context}: there is no field {part!r} in {path!r}; {_choice(part, node, members, name)}"
            )
        name, node = part, members[part]
        if key and node[0] not in (Nodetype.ARRAY, Nodetype.SEQUENCE):
            raise SymplantError(f"{context}: {name!r} is not an array, so leave out [{key}]")
        steps.append(_element(name, key) if key else name)
        node = node[1][0] if key else node
    if node[0] != Nodetype.BASE or "string" in node[1][0]:
        choice = _choice("", node, _members(node, definitions), name)
        raise SymplantError(f"{context}: {path or 'a whole message'!r} is not a number; {choice}")
    return Field(_chain(steps), None)


def numbers_in(message: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and value of each number in a message. A quaternion's value is the tuple w, x, y, z."""
    members = {name: value for name, value in vars(message).items() if name.islower() and name[0] != "_"}
    if members.keys() == set(_QUATERNION):
        yield prefix[:-1], attrgetter(*_QUATERNION)(message)
        return
    for name, value in members.items():
        if isinstance(value, int | float):
            yield prefix + name, value
        elif isinstance(value, np.ndarray):
            names = _names(message)
            if len(value) == 4 and QUATERNION_ARRAY.fullmatch(name):
                yield prefix + name, tuple(value)
            elif len(value) == len(names) or len(value) <= LISTED_ELEMENTS:
                keys = names if len(value) == len(names) else range(len(value))
                yield from ((f"{prefix}{name}[{key}]", number) for key, number in zip(keys, value, strict=True))
        elif isinstance(value, list):
            for index, element in enumerate(value):
                key = getattr(element, "child_frame_id", None)
                if not isinstance(element, str) and (key or len(value) <= LISTED_ELEMENTS):
                    yield from numbers_in(element, f"{prefix}{name}[{key or index}].")
        elif name != "header" and not isinstance(value, str):
            yield from numbers_in(value, f"{prefix}{name}.")


def _members(node: Any, definitions: Mapping[str, Any]) -> dict[str, Any]:
    return dict(definitions[node[1]][1]) if node[0].name == "NAME" else {}


def _choice(wanted: str, node: Any, members: dict[str, Any], name: str) -> str:
    if members:
        return suggest(wanted, [*members, *(EULER_ANGLES if members.keys() == set(_QUATERNION) else ())])
    return f"name one element, as in {name}[0]" if node[0].name != "BASE" else f"{name!r} is of type {node[1][0]}"


def _names(message: Any) -> list[str]:
    names = getattr(message, "name", None)
    return names if isinstance(names, list) else []


def _element(name: str, key: str) -> Step:
    """An array's element by its index, by the message's list of names, or by its child frame."""
    if key.isdecimal():
        index = int(key)
        return lambda message: getattr(message, name)[index]

    def by_name(message: Any) -> Any:
        elements = getattr(message, name)
        keys = _names(message) or [getattr(element, "child_frame_id", "") for element in elements]
        if key not in keys:
            raise KeyError(key)
        return elements[keys.index(key)]

    return by_name


def _chain(steps: list[str | Step]) -> Step:
    names = [step for step in steps if isinstance(step, str)]
    if len(names) == len(steps):
        return attrgetter(".".join(names))
    getters = [attrgetter(step) if isinstance(step, str) else step for step in steps]

    def get(value: Any) -> Any:
        for getter in getters:
            value = getter(value)
        return value

    return get

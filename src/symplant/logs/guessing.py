"""A guess at the roles of a log's signals, from their names and their motion."""

import re

from symplant.logs.survey import Group, SignalSummary
from symplant.logs.table import bare_name

_INPUT_NAME = re.compile(
    r"(?:^|[^a-z])(?:u|in|inputs?|cmd|commands?|ctrl|controls?|setpoint|ref|action|pwm|throttle|voltage|torque"
    r"|valve|pump)(?:$|[^a-z])"
)
# Topics that usually hold a machine's motion and its commands, the likeliest first.
_STATE_TOPICS = ("odom", "vehicle_attitude", "pose", "joint_states", "state", "imu")
_INPUT_TOPICS = ("cmd_vel", "vehicle_attitude_setpoint", "cmd", "command", "setpoint", "control", "actuator")
_BOOKKEEPING = re.compile(r"cov|reset|count|seq|stamp|valid|index|(?:^|[._])q(?:_d)?\[")
_MOST_SUGGESTED = 12


def _usable(group: Group) -> list[SignalSummary]:
    return [signal for signal in group.signals if not signal.is_constant and "," not in signal.name]


def roles_in_tables(groups: list[Group]) -> dict[str, list[str]]:
    group = max(groups, key=lambda group: group.samples * len(_usable(group)))
    signals = _usable(group)
    # A first column without a name that only counts the rows is a data frame's index.
    signals = [each for each in signals if (each.name, each.high - each.low) != ("x0", group.samples - 1)]
    named = [each for each in signals if _INPUT_NAME.search(bare_name(each.name))]
    inputs = named or [each for each in signals if each.held > 0.5]
    states = [each for each in signals if each not in inputs]
    if not states:
        states, inputs = inputs, []
    states, inputs = states[:_MOST_SUGGESTED], inputs[:_MOST_SUGGESTED]

    def short(name: str) -> str:
        return name.replace("=", "_")

    def entry(name: str) -> str:
        return name if short(name) == name else f"{short(name)}={name}"

    return {
        "states": [entry(each.name) for each in states],
        "inputs": [entry(each.name) for each in inputs],
        "angles": [short(each.name) for each in states if each.is_angle],
        "time": [entry(group.time)] if group.time and group.step else [],
        "trajectory": [entry(group.trajectory)] if group.trajectory else [],
    }


def roles_in_topics(groups: list[Group]) -> dict[str, list[str]]:
    def usable(group: Group) -> list[SignalSummary]:
        return [each for each in _usable(group) if not _BOOKKEEPING.search(group.field_of(each))][:_MOST_SUGGESTED]

    def rank(group: Group, words: tuple[str, ...]) -> tuple[int, int]:
        return next((place for place, word in enumerate(words) if word in group.name), len(words)), len(group.name)

    moving = [group for group in groups if usable(group)]
    commands = [group for group in moving if rank(group, _INPUT_TOPICS)[0] < len(_INPUT_TOPICS)]
    measured = [group for group in moving if group not in commands]
    if not measured:
        return {}
    state_topic = min(measured, key=lambda group: rank(group, _STATE_TOPICS))
    taken: set[str] = set()
    states = {_short_name(state_topic.field_of(each), "", taken): each for each in usable(state_topic)}
    inputs = {}
    if commands:
        topic = min(commands, key=lambda group: rank(group, _INPUT_TOPICS))
        # A setpoint's quaternion repeats the angles beside it.
        plain = [each for each in usable(topic) if not re.search(r"\.q\w*\.", each.name)] or usable(topic)
        inputs = {_short_name(topic.field_of(each), "_cmd", taken): each for each in plain}
    return {
        "states": [f"{name}={each.name}" for name, each in states.items()],
        "inputs": [f"{name}={each.name}" for name, each in inputs.items()],
        "angles": [name for name, each in states.items() if each.is_angle],
    }


def _short_name(field: str, suffix: str, taken: set[str]) -> str:
    """The last words of a field's path, and as many more as make it clear and unique."""
    words = [re.sub(r"\W+", "_", word).strip("_") for word in field.split(".")]
    fewest = 2 if len(words[-1]) == 1 and words[-2:-1] != ["position"] else 1
    names = ["_".join(words[-count:]) + suffix for count in range(fewest, len(words) + 2)]
    name = next((name for name in names if name not in taken), f"{names[-1]}_{len(taken)}")
    taken.add(name)
    return name

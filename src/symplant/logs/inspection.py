"""`inspect_log`: what a log holds, as text, with a `fit` command to start from."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

from symplant.base.files import PathLike
from symplant.logs.formats import format_of
from symplant.logs.survey import Group, SignalSummary, survey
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
_MOST_CONSTANTS = 20


@dataclass(frozen=True)
class Inspection:
    """The groups of signals in a log. `command` is None where nothing in it moves."""

    path: Path
    groups: list[Group]
    arguments: list[str] | None

    @property
    def command(self) -> str | None:
        return None if self.arguments is None else shlex.join(["symplant", "fit", *self.arguments])

    def __str__(self) -> str:
        parts = ["\n".join(map(_printable, _describe(group))) for group in self.groups]
        if self.arguments is None:
            return "\n\n".join([*parts, "No signal changes, so there is nothing to fit."])
        advice = "The roles are a guess; check them."
        if not format_of(self.path).has_topics and "--time" not in self.arguments:
            advice += " No time column was found, so add --dt SECONDS or --time COLUMN."
        return "\n\n".join([*parts, f"{advice}\n  {_printable(self.command or '')}"])


def inspect_log(path: PathLike) -> Inspection:
    """The signals of a file, with their rates, gaps, constant channels and likely angles."""
    path = Path(path)
    groups = survey(path)
    roles = _guess_from_topics(groups) if format_of(path).has_topics else _guess_from_table(groups)
    if not roles.get("states"):
        return Inspection(path, groups, None)
    arguments = [f"./{path}" if str(path).startswith("-") else str(path)]
    for role, entries in roles.items():
        if entries:
            value = ",".join(entries)
            arguments += [f"--{role}={value}"] if value.startswith("-") else [f"--{role}", value]
    return Inspection(path, groups, [*arguments, "-o", "model.json"])


def _describe(group: Group) -> list[str]:
    facts = [f"{group.samples:,} {'sample' if group.samples == 1 else 'samples'}"] if group.samples else []
    if group.step:
        rate = f"{1 / group.step:.4g} Hz (every {group.step:.4g} s)"
        facts.append(rate if group.is_steady else f"irregular, on average {rate}")
    if group.time:
        facts.append(f"time in {group.time!r}")
    if group.gaps:
        facts.append(f"{group.gaps:,} {'gap' if group.gaps == 1 else 'gaps'} of up to {group.longest_gap:.4g} s")
    lines = [f"{group.name}: {', '.join(facts + group.notes[: not facts])}"]
    lines += [f"  {note}" for note in group.notes[not facts :]]
    moving = [signal for signal in group.signals if not signal.is_constant]
    width = max((len(signal.name) for signal in moving), default=0)
    for signal in moving:
        remarks = [f"{signal.missing:,} missing"] if signal.missing else []
        if signal.period:
            remarks.append(f"an angle that wraps, in {'degrees' if signal.period == 360 else 'radians'}")
        elif signal.is_angle:
            remarks.append("likely an angle")
        lines.append(
            f"  {signal.name:{width}}  {signal.low:>11.5g} to {signal.high:<11.5g}  {'; '.join(remarks)}".rstrip()
        )
    for title, names in (
        ("constant", [f"{_field(each, group)}={each.low:.5g}" for each in group.signals if each.low == each.high]),
        ("empty", [_field(each, group) for each in group.signals if each.missing and not each.low <= each.high]),
    ):
        if len(names) > _MOST_CONSTANTS:
            names[_MOST_CONSTANTS:] = [f"and {len(names) - _MOST_CONSTANTS} more"]
        if names:
            lines += textwrap.wrap(f"{title}: {', '.join(names)}", 116, initial_indent="  ", subsequent_indent="    ")
    return lines


def _field(signal: SignalSummary, group: Group) -> str:
    return signal.name.removeprefix(group.name + ".")


def _printable(text: str) -> str:
    """Names come from the file, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _usable(group: Group) -> list[SignalSummary]:
    return [signal for signal in group.signals if not signal.is_constant and "," not in signal.name]


def _guess_from_table(groups: list[Group]) -> dict[str, list[str]]:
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


def _guess_from_topics(groups: list[Group]) -> dict[str, list[str]]:
    def usable(group: Group) -> list[SignalSummary]:
        return [each for each in _usable(group) if not _BOOKKEEPING.search(_field(each, group))][:_MOST_SUGGESTED]

    def rank(group: Group, words: tuple[str, ...]) -> tuple[int, int]:
        return next((place for place, word in enumerate(words) if word in group.name), len(words)), len(group.name)

    moving = [group for group in groups if usable(group)]
    commands = [group for group in moving if rank(group, _INPUT_TOPICS)[0] < len(_INPUT_TOPICS)]
    measured = [group for group in moving if group not in commands]
    if not measured:
        return {}
    state_topic = min(measured, key=lambda group: rank(group, _STATE_TOPICS))
    taken: set[str] = set()
    states = {_short_name(_field(each, state_topic), "", taken): each for each in usable(state_topic)}
    inputs = {}
    if commands:
        topic = min(commands, key=lambda group: rank(group, _INPUT_TOPICS))
        # A setpoint's quaternion repeats the angles beside it.
        plain = [each for each in usable(topic) if not re.search(r"\.q\w*\.", each.name)] or usable(topic)
        inputs = {_short_name(_field(each, topic), "_cmd", taken): each for each in plain}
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

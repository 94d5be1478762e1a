"""ROS 1 bags, ROS 2 bags and MCAP files. Only the named topics are decoded, one message at a time."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.errors import SymplantError
from symplant.logs.formats import Format
from symplant.logs.formats.ros_fields import Field, find_field, numbers_in
from symplant.logs.signals import EULER_ANGLES, Series, Topics, euler_angle, split_source

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader

# Clocks that differ by less than this many seconds are one clock seen through some latency.
_LATENCY = 0.5
_LARGEST_LISTED_MESSAGE = 20_000


@dataclass
class _Samples:
    """One signal's values, and the numbers of the topic's messages that had none or one."""

    angle: str | None = None
    values: "array[float]" = field(default_factory=lambda: array("d"))
    absent: list[int] = field(default_factory=list)
    present: "array[int] | None" = None


@dataclass
class _Topic:
    received: "array[int]" = field(default_factory=lambda: array("q"))
    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    signals: dict[str, _Samples] = field(default_factory=dict)

    def note(self, received: int, message: Any) -> int:
        """Keep the times of a message, and give its number."""
        self.received.append(received)
        stamp = getattr(getattr(message, "header", None), "stamp", None)
        self.stamps.append(0 if stamp is None else stamp.sec * 1_000_000_000 + stamp.nanosec)
        return len(self.received) - 1


def signals(path: Path, sources: list[str] | None) -> Topics:
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    # Only older ROS 2 bags lack the definitions of their types, and loading the standard ones takes time.
    standard = None if path.suffix == ".bag" else get_typestore(Stores.LATEST)
    found = Topics()
    with AnyReader([path], default_typestore=standard) as reader:
        topics = _decode_all(reader, found.skipped) if sources is None else _decode(reader, path, sources)
        times = _clock(topics, reader.start_time) if topics else {}
    for name, topic in topics.items():
        for source, samples in topic.signals.items():
            own = np.delete(times[name], samples.absent) if samples.present is None else times[name][samples.present]
            values = euler_angle(samples.angle, samples.values) if samples.angle else np.asarray(samples.values)
            found.series[source] = Series(name, own, values, is_euler_angle=samples.angle is not None)
    return found


def _decode(reader: "AnyReader", path: Path, sources: list[str]) -> dict[str, _Topic]:
    topics: dict[str, _Topic] = defaultdict(_Topic)
    getters: dict[str, list[tuple[Any, Any, list[int]]]] = defaultdict(list)
    for source in dict.fromkeys(sources):
        name, wanted = _resolve(reader, path, source)
        samples = topics[name].signals[source] = _Samples(wanted.angle)
        keep = samples.values.extend if wanted.angle else samples.values.append
        getters[name].append((wanted.get, keep, samples.absent))
    for connection, received, raw in reader.messages([each for each in reader.connections if each.topic in topics]):
        message = reader.deserialize(raw, connection.msgtype)
        number = topics[connection.topic].note(received, message)
        for get, keep, absent in getters[connection.topic]:
            try:
                keep(get(message))
            except LookupError:
                absent.append(number)
    for name, topic in topics.items():
        for source, samples in topic.signals.items():
            if not samples.values:
                raise SymplantError(
                    f"{path}: no message of {name} holds {source}; `symplant inspect` lists the signals"
                )
    return topics


def _resolve(reader: "AnyReader", path: Path, source: str) -> tuple[str, Field]:
    infos = reader.topics
    name, field_path = split_source(path, source, infos)
    message_type = infos[name].msgtype
    if message_type is None:
        raise SymplantError(f"{path}: {name} has messages of more than one type")
    if message_type not in reader.typestore.fielddefs:
        raise SymplantError(
            f"{path} does not define the type {message_type} of {name}; record with ROS 2 Iron or later, or as MCAP"
        )
    return name, find_field(field_path, message_type, reader.typestore.fielddefs, f"{path}, {name}")


def _decode_all(reader: "AnyReader", skipped: dict[str, str]) -> dict[str, _Topic]:
    topics: dict[str, _Topic] = {}
    for name, info in reader.topics.items():
        count = f"{info.msgcount:,} of type {info.msgtype}"
        if info.msgtype not in reader.typestore.fielddefs:
            skipped[name] = f"{count}, which the bag does not define"
            continue
        topic = _Topic()
        for connection, received, raw in reader.messages(info.connections):
            if len(raw) > _LARGEST_LISTED_MESSAGE and not topic.received:
                break
            message = reader.deserialize(raw, connection.msgtype)
            number = topic.note(received, message)
            for field_path, value in numbers_in(message):
                for angle in EULER_ANGLES if isinstance(value, tuple) else (None,):
                    source = f"{name}.{field_path}.{angle}" if angle else f"{name}.{field_path}"
                    samples = topic.signals.get(source) or topic.signals.setdefault(
                        source, _Samples(angle, present=array("q"))
                    )
                    samples.values.extend(value if angle else (value,))
                    samples.present.append(number)  # type: ignore[union-attr]
        if topic.signals:
            topics[name] = topic
        else:
            skipped[name] = count
    return topics


def _clock(topics: dict[str, _Topic], start: int) -> dict[str, Floats]:
    """The seconds of each message from the start of the bag.

    A header's stamp says when a value was measured, and is used where it is sound. Other messages have only
    their time of arrival. In a simulation that is another clock, at another pace, so it is translated by way
    of the stamped topic with the most messages.
    """
    received = {name: (np.asarray(topic.received) - start) / 1e9 for name, topic in topics.items()}
    stamps = {name: own for name, topic in topics.items() if _is_sound(own := np.asarray(topic.stamps))}
    if not stamps:
        return received
    guide = max(stamps, key=lambda name: len(stamps[name]))
    is_one_clock = np.quantile(np.abs((stamps[guide] - start) / 1e9 - received[guide]), 0.9) < _LATENCY
    origin = start if is_one_clock else int(stamps[guide][0]) - (topics[guide].received[0] - start)
    lead = (stamps[guide] - origin) / 1e9 - received[guide]
    times = {}
    for name, arrivals in received.items():
        times[name] = arrivals if is_one_clock else arrivals + np.interp(arrivals, received[guide], lead)
        if name in stamps and np.median(np.abs((own_times := (stamps[name] - origin) / 1e9) - times[name])) < _LATENCY:
            times[name] = own_times
    return times


def _is_sound(stamps: Ints) -> bool:
    """Stamps that were never set, that stick or that start again cannot be the clock."""
    steps = np.diff(stamps) / 1e9
    return len(steps) > 0 and bool(np.mean(steps > 0) > 0.4 and steps.min() > -_LATENCY and steps.max() < 1e8)


FORMAT = Format("a ROS bag", (".bag", ".db3", ".mcap"), signals=signals, extra="ros", marker="metadata.yaml")

"""What robot logs hold: signals named by topic and field, each with its own times."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, suggest

EULER_ANGLES = ("roll", "pitch", "yaw")
# PX4 keeps a quaternion in an array named like this, with w first.
QUATERNION_ARRAY = re.compile(r"(?:.*[._])?q(?:_.*)?")


class Series(NamedTuple):
    """One signal. Its times are seconds from an origin that the whole log shares, in the order logged."""

    topic: str
    times: Floats
    values: Floats
    is_euler_angle: bool = False


@dataclass
class Topics:
    series: dict[str, Series] = field(default_factory=dict)
    # The topics that were not decoded, with the reason.
    skipped: dict[str, str] = field(default_factory=dict)


def split_source(file: object, source: str, topics: Collection[str]) -> tuple[str, str]:
    """The topic and the field of `topic.field` or `topic/field`. The leading slash is optional."""
    text = source.lstrip("/")
    fitting = [topic for topic in topics if re.match(re.escape(topic.lstrip("/")) + r"(?:[./]|$)", text)]
    if not fitting:
        topic = source.partition(".")[0]
        raise SymplantError(
            f"{file} has no topic {topic!r}; {suggest(topic, topics)} Name a signal as short=topic.field; "
            "`symplant inspect` lists them"
        )
    topic = max(fitting, key=len)
    # Slashes within brackets belong to a frame's name.
    return topic, re.sub(r"/(?![^\[]*\])", ".", text[len(topic.lstrip("/")) + 1 :])


def euler_angle(which: str, quaternions: ArrayLike) -> Floats:
    """Roll, pitch or yaw in radians (intrinsic z-y'-x'') of rows w, x, y, z of any length but zero."""
    w, x, y, z = np.asarray(quaternions, dtype=np.float64).reshape(-1, 4).T
    norm = w * w + x * x + y * y + z * z
    with np.errstate(invalid="ignore", divide="ignore"):
        if which == "roll":
            angle = np.arctan2(2 * (w * x + y * z), w * w - x * x - y * y + z * z)
        elif which == "pitch":
            angle = np.arcsin(np.clip(2 * (w * y - x * z) / norm, -1, 1))
        else:
            angle = np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
    return np.where(norm > 0, angle, np.nan)

"""The result of a design as plain numbers: all that a controller is built from, and that its file holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.documents import Document
from symplant.control.tracking.feedforward import LeadLag
from symplant.control.tracking.frequency import Margins
from symplant.control.tracking.pid import PidLoop
from symplant.control.value.policy import Policy
from symplant.expr import Expr, to_text
from symplant.statespace.schemes import Scheme

_NO_MARGIN = 1e30


@dataclass(frozen=True, eq=False)
class Tuning:
    operating_point: Mapping[str, float]  # of each signal and input
    scales: Mapping[str, float]  # of each signal
    held: tuple[str, ...]  # the states that need not rest
    estimate_noise: Mapping[str, float]  # the standard deviation that the sensors give the estimate of each signal
    scheme: Scheme  # of the steps that a plan takes
    sensor: Mapping[str, float]  # the variances that the estimator assumes
    process: Mapping[str, float]  # for each second, or each step of a difference equation
    disturbances: Mapping[str, tuple[float, float]]  # by the signal that each acts on: its size, and that variance
    margins: Mapping[str, Margins]  # by input
    delay_margins: Mapping[str, float]  # by input, in samples
    readings: Mapping[str, tuple[float, float, float]]  # the least and the most that a sensor can read, and its jump
    growth: float  # the size of the plant's largest pole
    start_doubt: float = 0.1  # of the spread of a start in motion: that which the estimator begins with
    look_ahead: int = 0  # the steps of the governor's runs; 0 for no governor
    reach: Mapping[str, float] = field(default_factory=dict)  # how far ahead of its state a goal may be
    full_price: float = 0.0  # what the inputs' ranges are to cost in a step; 0 takes the prices as they are
    gain: Floats = field(default_factory=lambda: np.empty((0, 0)))  # of the regulator
    tail: Floats = field(default_factory=lambda: np.empty((0, 0)))  # its cost to go
    discount: float = 0.0  # of that cost
    loops: Mapping[str, PidLoop] = field(default_factory=dict)  # by input
    directness: float = 1.0  # of those: 1 acts on the readings, and 0 on their estimates
    feedforward: Mapping[str, Mapping[str, LeadLag]] = field(default_factory=dict)  # by input and measured input
    formulas: tuple[Expr, ...] = ()  # for each input, of the deviations from the target
    value: Policy | None = None  # the policy whose value function is the terminal cost


def tuning_to_document(tuning: Tuning) -> Document:
    """JSON has no infinity, so a margin without a limit is written as the largest that is kept."""
    plain = (
        "operating_point",
        "scales",
        "held",
        "estimate_noise",
        "sensor",
        "process",
        "disturbances",
        "readings",
        "growth",
        "directness",
        "reach",
        "start_doubt",
        "look_ahead",
        "full_price",
        "discount",
    )
    return {key: getattr(tuning, key) for key in plain} | {
        "margins": {name: [min(value, _NO_MARGIN) for value in own] for name, own in tuning.margins.items()},
        "delay_margins": {name: min(value, _NO_MARGIN) for name, value in tuning.delay_margins.items()},
        "scheme": tuning.scheme._asdict(),
        "gain": tuning.gain.tolist(),
        "tail": tuning.tail.tolist(),
        "loops": {name: loop._asdict() for name, loop in tuning.loops.items()},
        "feedforward": {
            name: {source: path._asdict() for source, path in paths.items()}
            for name, paths in tuning.feedforward.items()
        },
        "formulas": list(map(to_text, tuning.formulas)),
        "value": tuning.value and {"method": tuning.value.method, **tuning.value.parts()},
    }

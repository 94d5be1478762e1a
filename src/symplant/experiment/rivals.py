"""The other points of a model's front that its log has not ruled out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.gauss_newton import solved
from symplant.estimation.noise import Noise
from symplant.identification.result import Alternative
from symplant.model.model import Model
from symplant.statespace.numbers import parametrised
from symplant.statespace.system import System

DECISIVE = 100.0  # of -2 log likelihood: a rival that is this much worse is out, whatever its terms cost
_CLOSE = 1.1  # times the model's validation error
_MOST_RIVALS = 2
_WIDER_START = 100.0  # in variance, since the experiment may take the hidden states further than the log did


class Rival(NamedTuple):
    point: int  # of the front, counted from 1
    system: System
    noise: Noise
    information: Floats  # on its constants, with a last row and column of zeros for its errors


def close_points(model: Model) -> dict[int, Alternative]:
    """Those that predict about as well as the model or better, by their numbers; the smallest come first."""

    def level(point: Alternative) -> float:
        return float(np.mean(np.log(np.maximum([point.errors[name] for name in model.states], 1e-300))))

    own = next((level(point) for point in model.front if point.equations == model.equations), -np.inf)
    return {
        number: point
        for number, point in enumerate(model.front, 1)
        if point.equations != model.equations and level(point) < own + np.log(_CLOSE)
    }


def rivals_of(model: Model) -> list[Rival]:
    """One that has all the model's terms can always imitate it. Its other terms count as missing ones instead."""
    rivals = []
    for number, point in close_points(model).items():
        is_larger = point.equations.continuous == model.equations.continuous and set(point.places) >= set(model.places)
        if point.noise is not None and point.precision is not None and not is_larger:
            noise = replace(point.noise, start={name: _WIDER_START * own for name, own in point.noise.start.items()})
            known = [error**-2 if error else 0.0 for error in point.precision.errors.values()]
            rivals.append(Rival(number, parametrised(point.equations, point.places), noise, np.diag([*known, 0.0])))
    return rivals[:_MOST_RIVALS]


def evidence(information: Floats) -> Floats:
    """How much worse a rival predicts once its constants are fitted again (Atkinson and Fedorov, 1975)."""
    pull = information[..., :-1, -1]
    return np.maximum(information[..., -1, -1] - np.sum(pull * solved(information[..., :-1, :-1], pull), axis=-1), 0.0)

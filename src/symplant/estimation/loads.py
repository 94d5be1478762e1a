"""Slow loads that were not logged, as further hidden states while the constants are estimated.

A white disturbance has too little power at the lowest frequencies, which are those that settle gains and offsets. With
it alone such constants follow the load, and the errors that are left do not show how far.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from symplant.estimation.onsets import Onset
from symplant.estimation.optimiser import Estimate
from symplant.expr import variable
from symplant.statespace.system import System

Loads = Mapping[str, float]  # for each state whose equation has one, the time constant of the load in rows

_MOST_LOADS = 2
_FELT = 0.1  # of what the strongest disturbance does


def with_loads(system: System, loads: Loads, dt: float) -> System:
    """Each is a lag that white noise drives, and comes after the system's own states."""
    sides, names = dict(zip(system.signals, system.right_sides, strict=True)), [_name(state) for state in loads]
    for (state, rows), name in zip(loads.items(), names, strict=True):
        sides[state] += variable(name)
        sides[name] = (-1 / (rows * dt) if system.continuous else math.exp(-1 / rows)) * variable(name)
    return replace(system, hidden=(*system.hidden, *names), right_sides=tuple(sides.values())) if loads else system


def disturbed_states(found: Estimate) -> list[str]:
    """Those whose white disturbances do most to the errors."""
    source, names = found.filter, found.system.dynamic
    effects = source.adjoints(source.innovations).squares[: len(names), 0] * found.point.variances[: len(names)]
    return [names[place] for place in np.argsort(-effects)[:_MOST_LOADS] if effects[place] > _FELT * effects.max()]


def loaded_onset(found: Estimate, loads: Loads) -> Onset:
    """Each load begins with the power that the white disturbance has at the edge of its band."""
    onset, noise, place = found.onset, found.noise, len(found.system.dynamic)
    span, scales = found.data.dt if found.system.continuous else 1.0, []
    for state, rows in loads.items():
        variance = noise.process[state] / (rows * span)
        noise = noise.with_state(_name(state), 2 * variance / (rows * span), variance)
        scales.append(math.sqrt(variance))
    states = np.insert(onset.states, [place] * len(loads), 0.0, axis=1)
    return Onset(noise, states, np.insert(onset.scales, place, scales), onset.error)


def _name(state: str) -> str:
    return f" load on {state}"

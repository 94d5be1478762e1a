"""Small plants with tracking tasks, and a plain closed loop."""

import functools
import warnings

import numpy as np

from symplant import Model, design_controller

HEATER = Model.from_equations(
    ["rate(T) = (H - T)/40 - (T - 20)/200", "rate(H) = (20 + gain*power[k-2] - H)/15"],
    hidden="H", inputs="power", dt=2, constants={"gain": 0.9},
)  # fmt: skip
HEATING = {
    "states": {"T": {"goal": 50, "tolerance": 0.5, "limits": [0, 62], "noise": 0.05}},
    "inputs": {"power": {"range": [0, 100], "rate": 5}},
}
TWO_TANKS = Model.from_equations(
    ["rate(a) = 0.1*p - 0.1*sqrt(a) + 0.03*q", "rate(b) = 0.05*sqrt(a) + 0.1*q - 0.15*sqrt(b)"], inputs="p,q", dt=2
)
FILLING = {
    "states": {"a": {"goal": 4, "tolerance": 0.05}, "b": {"goal": 3, "tolerance": 0.05}},
    "inputs": {"p": {"range": [0, 4]}, "q": {"range": [0, 4], "rate": 0.5}},
}
DIAL = Model.from_equations(["rate(a) = w", "rate(w) = 3*u - 2*w"], hidden="w", inputs="u", angles="a", dt=0.1)
TURNING = {"states": {"a": {"goal": 3, "tolerance": 0.02}}, "inputs": {"u": {"range": [-1, 1]}}}
BODY = Model.from_equations(
    [
        "rate(qw) = -0.5*(qx*p + qy*q + qz*r)", "rate(qx) = 0.5*(qw*p + qy*r - qz*q)",
        "rate(qy) = 0.5*(qw*q + qz*p - qx*r)", "rate(qz) = 0.5*(qw*r + qx*q - qy*p)",
    ],
    inputs="p,q,r", quaternion="qw,qx,qy,qz", dt=0.1,
)  # fmt: skip
POINTING = {
    "states": {name: {"goal": 1.0 * (name == "qw"), "tolerance": 0.01} for name in BODY.states},
    "inputs": {name: {"range": [-1, 1]} for name in BODY.inputs},
}
ROOM = Model.from_equations("rate(T) = (90*heat + 2*(outside - T))/1e5", inputs="heat,outside", dt=900)
WEATHER = {"measured": True, "range": [-10, 15]}
SAVING = {
    "states": {"T": {"limits": [20, 24], "tolerance": 0.2, "noise": 0.01}},
    "inputs": {"heat": {"range": [0, 1], "price": 0.2}, "outside": WEATHER},
    "horizon": 32, "steps": 20,
}  # fmt: skip
SWITCHING = SAVING | {
    "inputs": {"heat": {"range": [0, 1], "price": 0.2, "levels": 2, "dwell": 1800}, "outside": WEATHER}
}
MIXER = Model.from_equations(
    ["rate(a) = (2*u[k-1] - a)/6", "rate(b) = (feed[k-4] - b)/9", "y = a + b"],
    states="y",
    hidden="a,b",
    inputs="u,feed",
    dt=1,
)
MIXING = {
    "states": {"y": {"goal": 0, "tolerance": 0.02}},
    "inputs": {"u": {"range": [-1, 1]}, "feed": {"measured": True, "range": [-1, 1]}},
    "delay": 1, "steps": 160,
}  # fmt: skip
CASES = {"room": (ROOM, SAVING), "switched room": (ROOM, SWITCHING), "mixer": (MIXER, MIXING)}
CASES |= {"heater": (HEATER, HEATING), "tanks": (TWO_TANKS, FILLING), "dial": (DIAL, TURNING), "body": (BODY, POINTING)}


@functools.cache
def designed(name, method):
    with warnings.catch_warnings(action="error"):
        return design_controller(*CASES[name], method)


def closed_loop(control, plant, start, steps, sense=lambda step, values: values, load=0.0, **options):
    """The extended states and the inputs. The options go to the first call."""
    states, inputs = [np.array(start, float)], []
    for step in range(steps):
        inputs.append(control(sense(step, states[-1][: len(plant.states)].copy()), **(options if step == 0 else {})))
        states.append(plant.step(states[-1], inputs[-1] + load))
    return np.array(states), np.array(inputs)

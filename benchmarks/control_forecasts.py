"""Measured inputs, bands and prices: the bill of random rooms, and feedforward on a distillation column.

    python control_forecasts.py [FIRST] [COUNT]

Each room has a wall and a radiator that are not measured, weather, a band that is lower at night, and a tariff with a
peak. Its bill over three days is divided by the least possible one, which a linear programme finds for a heater of any
power with the whole future known. The column is Wood and Berry's (1973), with a step in its measured feed.
"""

import sys
import time
import warnings

import numpy as np
from scipy.optimize import linprog

import symplant

DT, DAY = 900, 96
STEPS = 3 * DAY
COLUMN = [
    "rate(a) = (12.8*reflux[k-1] - a)/16.7", "rate(b) = (-18.9*steam[k-3] - b)/21",
    "rate(c) = (6.6*reflux[k-7] - c)/10.9", "rate(d) = (-19.4*steam[k-3] - d)/14.4",
    "rate(e) = (3.8*feed[k-8] - e)/14.9", "rate(f) = (4.9*feed[k-3] - f)/13.2",
    "top = a + b + e", "bottom = c + d + f",
]  # fmt: skip


def room_of(number):
    """The model, and the weather, the tariff and the lowest temperature of each step."""
    random, hours = np.random.default_rng(number), np.arange(2 * STEPS) * DT / 3600 % 24
    air, wall, loss, lag, power = np.exp(
        random.uniform(*np.log([[3e6, 1e7, 60, 300, 5e3], [1e7, 4e7, 130, 1800, 8e3]]))
    ).round()
    lines = [
        f"rate(T) = ({power}*radiator + 400*(wall - T) + {loss}*(outside - T))/{air}",
        f"rate(wall) = (400*(T - wall) + 40*(outside - wall))/{wall}",
        f"rate(radiator) = (heat - radiator)/{lag}",
    ]
    model = symplant.Model.from_equations(lines, hidden="wall,radiator", inputs="heat,outside", dt=DT)
    outside = random.uniform(0, 8) + 4 * np.sin((hours - 9) * np.pi / 12) + np.cumsum(random.normal(0, 0.1, len(hours)))
    tariff = np.select([hours < 6, (hours >= 16) & (hours < 20)], [0.1, random.uniform(0.3, 0.5)], 0.2)
    return model, outside, tariff, np.where((hours >= 7) & (hours < 22), 20.0, 18.0)


def least_bill(model, start, end, outside, tariff, lowest):
    """It has to leave at least as much heat in the room as the controller did."""

    def states(heat):
        path = [start]
        for inputs in zip(heat, outside, strict=False):
            path.append(model.step(path[-1], inputs))
        return np.array(path[1:])

    free = states(np.zeros(STEPS))
    pulse, ages = states(np.eye(STEPS)[0]) - free, np.arange(STEPS)[:, None] - np.arange(STEPS)
    effects = pulse[ages] * (ages >= 0)[..., None]
    rows = np.vstack([-effects[..., 0], effects[..., 0], -effects[-1].T])
    ends = np.concatenate([free[:, 0] - lowest[1 : STEPS + 1], 24 - free[:, 0], free[-1] - end + 1e-6])
    return linprog(tariff[:STEPS], rows, ends, bounds=(0, 1)).fun


def bill_ratio(number, heater):
    """And the furthest that the room leaves its band, and the microseconds of a step."""
    model, outside, tariff, lowest = room_of(number)
    inputs = {"heat": {"range": [0, 1], "price": 0.2} | heater, "outside": {"measured": True, "range": [-10, 15]}}
    task = {"states": {"T": {"limits": [20, 24], "tolerance": 0.2, "noise": 0.02}}, "inputs": inputs, "steps": 2}
    control, random = symplant.design_controller(model, task).controller(), np.random.default_rng(0)
    path, heat, started = [np.array([21, (400 * 21 + 40 * outside[0]) / 440, 0.3])], [], time.process_time()
    for step in range(STEPS):
        future = {"given": {"outside": outside}, "price": {"heat": tariff}, "limits": {"T": (lowest, 24)}}
        chosen = control(path[-1][:1] + 0.02 * random.normal(), **(future if step == 0 else {}))
        path.append(model.step(path[-1], chosen))
        heat.append(chosen[0])
    micros, warmth = (time.process_time() - started) / STEPS * 1e6, np.array(path)[:, 0]
    beyond = max(0.0, (lowest[: STEPS + 1] - warmth).max(), warmth.max() - 24)
    return tariff[:STEPS] @ heat / least_bill(model, path[0], path[-1], outside, tariff, lowest), beyond, micros


def column_errors(method):
    """The summed error with the feed given, over that with the feed unknown; and the last error."""
    model = symplant.Model.from_equations(
        COLUMN, states="top,bottom", hidden="a,b,c,d,e,f", inputs="reflux,steam,feed", dt=1
    )
    inputs = {name: {"range": [-0.5, 0.5], "measured": name == "feed"} for name in model.inputs}
    states = {name: {"goal": 0, "tolerance": 0.05} for name in model.states}
    design, sums = symplant.design_controller(model, {"states": states, "inputs": inputs}, method), []
    for is_told in (False, True):
        control, state, errors = design.controller(), np.zeros(len(model.extended_state)), []
        for feed in np.where(np.arange(500) < 100, 0.0, 0.34):
            chosen = control(state[:2], given={"feed": feed if is_told else 0.0})
            state = model.step(state, [*chosen[:2], feed])
            errors.append(np.abs(state[:2]).sum())
        sums.append(sum(errors))
    return sums[1] / sums[0], errors[-1]


def main(first="0", count="10"):
    for label, heater in (("any power", {}), ("on or off for 1,800 s", {"levels": 2, "dwell": 1800})):
        ratios, beyond, micros = np.transpose([bill_ratio(int(first) + place, heater) for place in range(int(count))])
        print(f"{label}: bills {ratios.round(3)}, off the band by {beyond.max():.3f} K, {np.median(micros):.0f} µs")
    for method in ("mpc", "lqr", "pid"):
        print(
            "column, {}: error with feedforward over that without {:.3f}, last error {:.1e}".format(
                method, *column_errors(method)
            )
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", symplant.SymplantWarning)
    main(*sys.argv[1:])

"""Random plants that are hard to keep within limits, from far starts and to far goals.

    python control_limits.py [FIRST] [COUNT] [METHOD...]

They are integrating, unstable, or answer in the wrong direction at first. Each runs on its exact model with a little
sensor noise. It starts at rest at one end of its range, is sent to the other end, is called back on the way, and is
sent out again. The ends lie 3% of the range inside the limits, and can be held with 60% of the input.
A loop is safe if it passes no limit by more than a tolerance, and settled if it ends within one.
"""

import sys
import time
import warnings

import numpy as np

import symplant

STAY = 900


def cart(draw):
    drag, lag = draw(0.01, 0.3), draw(0.05, 0.5)
    return ["rate(y) = v", f"rate(v) = a - {drag}*v", f"rate(a) = (u - a)/{lag}"], 0.05, draw(2, 20)


def tank(draw):
    """A level behind a dead time and a slow valve."""
    return (
        [f"rate(y) = {draw(0.01, 0.05)}*q", f"rate(q) = (u[k-{round(draw(2, 15))}] - q)/{draw(3, 20)}"],
        1.0,
        draw(1, 3),
    )


def drum(draw):
    """An integrator that first moves the wrong way."""
    lines = [f"rate(mass) = {draw(0.01, 0.03)}*u", f"rate(swell) = (u - swell)/{draw(3, 10)}"]
    return [*lines, f"y = mass - {draw(0.1, 0.4)}*swell"], 1.0, draw(1, 3)


def runaway(draw):
    """An unstable lag behind a stable one."""
    return [f"rate(y) = {draw(0.2, 1)}*(y + a)", f"rate(a) = (u - a)/{draw(0.05, 0.25)}"], 0.05, 0.6


def pendulum(draw):
    """Upright, with a motor that cannot lift it from the horizontal."""
    weight = draw(1.1, 2)
    lines = ["rate(y) = w", f"rate(w) = {draw(1, 6)}*({weight}*sin(y) + u) - {draw(0.05, 0.5)}*w"]
    return lines, 0.02, float(np.arcsin(0.6 / weight))


def ball(draw):
    """On a beam whose angle has inertia, with the angle measured too."""
    lines = ["rate(y) = v", f"rate(v) = {draw(3, 7)}*sin(angle)", "rate(angle) = w", f"rate(w) = u - {draw(1, 4)}*w"]
    return lines, 0.05, draw(1, 5)


def inverse(draw):
    """Two paths, of which the quick one is the weaker and has the other sign."""
    share = draw(0.3, 1.2)
    lines = [f"rate(slow) = (u - slow)/{draw(10, 40)}", f"rate(quick) = (u - quick)/{draw(2, 5)}"]
    return [*lines, f"y = {1 + share}*slow - {share}*quick"], 1.0, 0.6


FAMILIES = [cart, tank, drum, runaway, pendulum, ball, inverse]


def plant_of(number):
    """The model, its task, and the far end of its range."""
    random = np.random.default_rng(number)

    def draw(low, high):
        return round(float(np.exp(random.uniform(np.log(low), np.log(high)))), 4)

    lines, dt, end = FAMILIES[number % len(FAMILIES)](draw)
    names = [line.split(" =")[0].removeprefix("rate(").rstrip(")") for line in lines]
    states = [name for name in ("y", "angle") if name in names]
    hidden = [name for name in names if name not in states]
    model = symplant.Model.from_equations(lines, states=states, hidden=hidden, inputs="u", dt=dt)
    tolerance = end * draw(0.004, 0.02)
    goal = {"goal": 0, "tolerance": tolerance, "limits": [-1.06 * end, 1.06 * end], "noise": tolerance / 20}
    drive = {"range": [-1, 1]} | ({"rate": draw(0.1, 0.5) / dt} if random.random() < 0.5 else {})
    return model, {"states": {"y": goal}, "inputs": {"u": drive}}, end


def trial(number, method):
    """In tolerances, the excess over the limits and the last error; and the verdict's shortfall."""
    model, task, end = plant_of(number)
    design, tolerance = symplant.design_controller(model, task, method), task["states"]["y"]["tolerance"]
    rest = symplant.design_controller(
        model, task | {"states": {"y": {"goal": -end, "tolerance": tolerance}}, "steps": 2}, "lqr"
    )
    state = np.array([rest.operating_point[leaf.name] for leaf in model.extended_state])
    random, control, path, is_called_back = np.random.default_rng(0), design.controller(), [], False
    noise = np.array([tolerance / 20, 1e-4])[: len(model.states)]
    for step in range(3 * STAY):
        is_called_back = step < STAY and (is_called_back or state[0] > 0)
        measured = state[: len(noise)] + noise * random.normal(size=len(noise))
        state = model.step(state, control(measured, goal={"y": -end if is_called_back else end}))
        path.append(state[0])
        if not abs(state[0]) < 10 * end:
            return np.inf, np.inf, design.evaluate().shortfall
    excess = max(np.abs(path).max() - 1.06 * end, 0.0)
    return excess / tolerance, abs(np.mean(path[-50:]) - end) / tolerance, design.evaluate().shortfall


def main(first="0", count="50", *methods):
    for method in methods or ("mpc", "lqr", "pid"):
        results = []
        for number in range(int(first), int(first) + int(count)):
            started, label = time.process_time(), f"{number:<5}{FAMILIES[number % len(FAMILIES)].__name__:9}{method}"
            try:
                excess, error, shortfall = trial(number, method)
            except symplant.SymplantError as refusal:
                print(f"{label} refused: {refusal}")
                continue
            results.append((excess <= 1, error <= 1, excess > 1 and shortfall is None, shortfall is None))
            seconds = time.process_time() - started
            print(
                f"{label} {seconds:4.1f} s  beyond {excess:.1f}, ends off {error:.1f}; {shortfall or 'passes'}",
                flush=True,
            )
        safe, settled, missed, passed = np.sum(results, axis=0)
        print(f"{method}: of {len(results)}, {safe} safe, {settled} settled; {passed} pass, {missed} of them unsafe")


if __name__ == "__main__":
    warnings.simplefilter("ignore", symplant.SymplantWarning)
    main(*sys.argv[1:])

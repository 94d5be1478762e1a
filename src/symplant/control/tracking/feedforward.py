"""Feedforward from the measured inputs to PID loops, as the dead time and the lead and lag that any PLC has."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symplant.control.tracking.frequency import Responses, Spectrum
from symplant.control.tracking.pid import PidLoop, pid_law

_LAGS = 2.0 ** np.arange(-1, 10, 0.5)  # steps
_MOST_AT_ONCE = 3.0  # times the steady change: the first move after a step in a measured input
_DEAD_TIMES, _SWEEPS = 12, 3


class LeadLag(NamedTuple):
    """`gain*exp(-dead_time*s)*(lead*s + 1)/(lag*s + 1)`, with times in steps."""

    gain: float
    dead_time: int
    lead: float
    lag: float

    @property
    def pole(self) -> float:
        return math.exp(-1 / self.lag)

    def response(self, delay: Responses) -> Responses:
        lagged = (1 - self.pole) * delay / (1 - self.pole * delay)
        return self.gain * delay**self.dead_time * (lagged + self.lead / self.lag * (1 - lagged))


def tuned_feedforward(spectrum: Spectrum, loops: Mapping[str, PidLoop]) -> dict[str, dict[str, LeadLag]]:
    """By input and measured input. The gains cancel a steady change, and the times leave the least squared error."""
    problem, dynamics = spectrum.problem, spectrum.problem.dynamics
    if not dynamics.measured:
        return {}
    rows = [dynamics.unknowns.index(loop.state) for loop in loops.values()]
    columns = list(map(problem.model.inputs.index, loops))
    # The paths are in the plant's units here, and the loops' errors are in tolerances.
    forcing = problem.linear.B + problem.linear.F
    paths = np.linalg.solve(np.eye(len(forcing)) / spectrum.delay - problem.linear.A, forcing[None])[:, rows]
    law = pid_law(spectrum, loops)[:, columns][..., rows]
    law *= problem.widths[columns, None] / problem.scales[rows]
    errors = np.linalg.inv(np.eye(len(rows)) + paths[..., columns] @ law) @ paths
    errors *= (
        (np.gradient(spectrum.frequencies) ** 0.5)[:, None, None] / (1 - spectrum.delay) / problem.scales[rows, None]
    )
    found: dict[str, dict[str, LeadLag]] = {name: {} for name in loops}
    for source in dynamics.measured:
        column = problem.model.inputs.index(source)
        gains = -np.linalg.lstsq(paths[0][:, columns], paths[0][:, column], rcond=None)[0].real
        oldest = -min(leaf.shift for leaf in dynamics.state if leaf.name == source)
        fitted = _fitted(errors[..., columns], errors[..., column], gains.tolist(), oldest, spectrum.delay[:, 0])
        for name, path in zip(loops, fitted, strict=True):
            found[name][source] = path
    return found


def _fitted(
    by_inputs: Responses, unopposed: Responses, gains: list[float], oldest: int, delay: Responses
) -> list[LeadLag]:
    """Each path in turn, beside the others. The error is linear in the lead, so only the other times are searched."""
    paths = [LeadLag(gain, 0, 1.0, 1.0) for gain in gains]
    dead_times = np.unique(np.linspace(0, oldest, _DEAD_TIMES).round().astype(int)).tolist()
    for _, j in itertools.product(range(_SWEEPS), range(len(paths))):
        others = unopposed + sum(by_inputs[..., i] * path.response(delay) for i, path in enumerate(paths) if i != j)
        tried = []
        for dead_time, lag in itertools.product(dead_times, _LAGS.tolist()):
            slow, quick = (
                by_inputs[..., j] * LeadLag(gains[j], dead_time, lead, lag).response(delay) for lead in (0, lag)
            )
            left, slope = others + slow, quick - slow
            share = -np.vdot(slope, left).real / max(np.vdot(slope, slope).real, 1e-300)
            share = float(np.clip(share, 0.0, _MOST_AT_ONCE))
            tried.append((np.linalg.norm(left + share * slope), LeadLag(gains[j], dead_time, share * lag, lag)))
        paths[j] = min(tried)[1]
    return paths

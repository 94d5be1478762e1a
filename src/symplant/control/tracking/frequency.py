"""The linear closed loop over frequency: its margins, and the one criterion by which every controller is tuned.

The criterion follows Åström and Hägglund's *Advanced PID Control*: the least integrated absolute error after a step in
the load, subject to limits on the sensitivities and on what sensor noise does to the inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.control.tracking.linear import riccati
from symplant.control.tracking.problem import Problem

Responses = Any  # complex arrays of the shape (frequencies, outputs, inputs)

_PEAK = 1.6  # of both sensitivities: a gain margin of 2.7 and a phase margin of 36 degrees at least
_DELAY = 1.5  # samples of dead time that the model may lack
_INPUT_NOISE = 0.01  # of its range: the standard deviation that sensor noise may give an input
_GOAL_NOISE = 0.25  # of a tolerance: and that which it may give a state with a goal
LOAD = 0.1  # of an input's range: a usual step in the load. Twice that is met within the limit on the rate.
_ACTIVITY = 1 / 3  # so twice the activity has to buy a fifth less error
_CALM = 0.05  # of the noise that an input may have: less activity than this is of no concern
_RINGING = 1.0  # what swings back and forth counts so much more than once
_PRICE = 12.0  # of breaking a limit, against the integrated error; an unstable plant may have to
_POINTS_IN_A_DECADE = 28


class Margins(NamedTuple):
    """Of the loop broken at one input, with the others closed."""

    gain: float  # the factor by which the gain may rise, or fall
    phase: float  # degrees
    sensitivity: float  # its peak


class FilterNoise(NamedTuple):
    """In each step, as variances in units of each equation's `disturbance_sizes`."""

    drift: float  # of the steady disturbances
    white: float


class Estimator(NamedTuple):
    """The steady Kalman filter. Its responses are those of the state's estimate and then the disturbances'."""

    by_readings: Responses
    by_inputs: Responses
    poles: Floats  # their sizes

    @property
    def time_constant(self) -> float:
        return time_constant(self.poles)


def time_constant(poles: Floats) -> float:
    """The longest, in steps. A pole on the unit circle, as that of a position that nothing sees, has none."""
    return float(-1 / np.log(poles[poles < 1 - 1e-6].max(initial=1e-3)))


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The plant's responses. Inputs are in units of their ranges, and states in their scales."""

    problem: Problem
    density: int = 1

    @cached_property
    def frequencies(self) -> Floats:
        """In radians a sample. A resonance gets a point of its own."""
        lowest = 0.003 / max(self.problem.response_steps, len(self.problem.scales), 10)
        count = round(self.density * _POINTS_IN_A_DECADE * np.log10(np.pi / lowest))
        resonances = 1.001 * np.abs(np.angle(self.problem.linear.poles))
        return np.unique(
            [*np.geomspace(lowest, np.pi, count), *resonances[(resonances > lowest) & (resonances < np.pi)]]
        )

    @cached_property
    def delay(self) -> Responses:
        return np.exp(-1j * self.frequencies)[:, None, None]

    @cached_property
    def sensor_noise(self) -> Floats:
        return self.problem.noise / self.problem.scales[: len(self.problem.noise)]

    @cached_property
    def _integrating(self) -> Floats:
        """(times, frequencies): from the real part of a signal's transform to its integral up to each time."""
        from scipy.special import sici

        edges = np.concatenate([[0.0], np.sqrt(self.frequencies[1:] * self.frequencies[:-1]), [np.pi]])
        return 2 / np.pi * np.diff(sici(np.outer(1 / self.frequencies[::-2], edges))[0], axis=1)

    @cached_property
    def _kept(self) -> Any:
        """Past inputs are known, so they stay out of every matrix that is inverted."""
        return ~self.problem.linear.is_past_input

    @cached_property
    def _scaled(self) -> Floats:
        return self.problem.linear.A * self.problem.scales / self.problem.scales[:, None]

    @cached_property
    def _past(self) -> Responses:
        dynamics = self.problem.dynamics
        leaves = [leaf for leaf in dynamics.state if leaf.name in dynamics.system.inputs]
        which = np.array([[leaf.name == name for name in dynamics.system.inputs] for leaf in leaves]) & dynamics.is_set
        return 2 * which * self.delay ** np.array([-leaf.shift for leaf in leaves])[:, None]

    @cached_property
    def _forcing(self) -> Responses:
        problem, kept = self.problem, self._kept
        direct = problem.linear.B * problem.widths / problem.scales[:, None]
        return direct[kept] + self._scaled[np.ix_(kept, ~kept)] @ self._past

    @cached_property
    def plant(self) -> Responses:
        """From the inputs to the signals and their past values."""
        own = self._scaled[np.ix_(self._kept, self._kept)]
        return np.linalg.solve(np.eye(len(own)) / self.delay - own, self._forcing)

    def process_variances(self, noise: FilterNoise) -> dict[str, float]:
        """For each step, of a disturbance that is held over it: what the log showed, and what is added to that."""
        problem, system = self.problem, self.problem.dynamics.system
        logged = problem.model.noise.process if problem.model.noise else {}
        return {
            name: logged.get(name, 0.0) / (problem.dynamics.seconds if system.continuous else 1.0)
            + problem.disturbance_sizes[name] ** 2
            * (noise.white * (name in problem.dynamics.disturbed) + 1e-3 * noise.drift)
            for name in system.dynamic
        }

    def estimator(self, noise: FilterNoise) -> Estimator:
        problem, kept, count = self.problem, self._kept, len(self.problem.noise)
        sizes = np.array([problem.disturbance_sizes[name] for name in problem.dynamics.disturbed])
        effects = (problem.linear.E * sizes / problem.scales[:, None])[kept]
        size, extra = effects.shape
        A = np.block([[self._scaled[np.ix_(kept, kept)], effects], [np.zeros((extra, size)), np.eye(extra)]])
        variances = self.process_variances(noise)
        white = problem.whole.E[:, [problem.whole.dynamics.disturbed.index(name) for name in variances]]
        white = (white * np.sqrt(list(variances.values())) / problem.scales[:, None])[kept]
        Q = np.diag(np.append(np.zeros(size), np.full(extra, noise.drift)))
        Q[:size, :size] = white @ white.T
        C, R = np.eye(count, size + extra), np.diag(self.sensor_noise**2)
        P = riccati(A.T, C.T @ np.linalg.solve(R, C), Q)
        gain = np.linalg.lstsq(P[:count, :count] + R, P[:count], rcond=0)[0].T
        left = np.eye(len(A)) - gain @ C
        sources = np.concatenate(
            [np.broadcast_to(gain, (len(self.delay), *gain.shape)), left[:, :size] @ self._forcing * self.delay], axis=2
        )
        found = np.linalg.solve(np.eye(len(A)) - left @ A * self.delay, sources)
        whole = np.zeros((len(found), len(kept) + extra, found.shape[2]), complex)
        whole[:, np.append(kept, np.ones(extra, bool))] = found
        whole[:, np.flatnonzero(~kept), count:] = self._past
        return Estimator(whole[..., :count], whole[..., count:], np.abs(np.linalg.eigvals(left @ A)))

    def through(self, law: Responses, estimator: Estimator) -> Responses:
        """From the readings to less the inputs, for a law from the estimates to the same."""
        return np.linalg.solve(
            np.eye(len(self.problem.widths)) + law @ estimator.by_inputs, law @ estimator.by_readings
        )

    def sensitivity(self, controller: Responses) -> Responses:
        return np.linalg.inv(np.eye(len(self.problem.widths)) + controller @ self.plant[:, : controller.shape[2]])

    def integrated_error(self, responses: Responses) -> float:
        """The integral of the absolute value after a step on each input, as a norm over all inputs and outputs."""
        transforms = responses / (1 - self.delay)
        integrals = np.tensordot(self._integrating, transforms.real, axes=1)
        absolute = np.abs(np.diff(integrals, axis=0, prepend=0.0)).sum(axis=0)
        # No transform exceeds the integrated absolute value, and so it shows an error that outlasts all these times.
        least = np.abs(transforms).max(axis=0)
        ringing = absolute - np.abs(integrals).max(axis=0)
        return float(np.linalg.norm(np.maximum(absolute + _RINGING * ringing, least)))

    def merit(self, controller: Responses, goals: list[int] | None = None, following: float = 0.0) -> float:
        """The logarithm of the integrated error, plus a price for activity and for each limit that is broken.

        `following` is the integrated error after a usual step in the goals. Lower is better, and it does not ask
        whether the loop is stable.
        """
        problem, sensitivity = self.problem, self.sensitivity(controller)
        goals = list(range(len(problem.goals))) if goals is None else goals
        places = [problem.goals[goal] for goal in goals]
        plant = self.plant[:, places] * (problem.scales[places] / problem.tolerances[goals])[:, None]
        complement, difference = np.eye(len(problem.widths)) - sensitivity, np.abs(1 - self.delay)
        error = self.integrated_error(plant @ sensitivity)
        noise = sensitivity @ controller * self.sensor_noise[: controller.shape[2]]
        peak, moves = _largest_gains(complement), problem.largest_moves / problem.widths
        ratios = [
            max(_largest_gains(sensitivity).max(), peak.max()) / _PEAK,
            (peak * np.minimum(_DELAY * self.frequencies, 2)).max() ** 0.5,
            (self.deviations(noise) / _INPUT_NOISE).max() ** 0.25,
            (self.deviations(plant @ noise) / _GOAL_NOISE).max() ** 0.5,
            (3 * self.deviations(noise * difference) / moves).max() ** 0.25,
            (2 * LOAD * np.abs(complement * difference).max(axis=(0, 2)) / moves).max() ** 0.25,
        ]
        activity = (self.deviations(noise * difference) / _INPUT_NOISE).mean() + _CALM
        merit = float(np.log(LOAD * error + following + 1e-12) + _ACTIVITY * np.log(activity)) + price_of(ratios)
        return merit if np.isfinite(merit) else 1e6

    def margins(self, controller: Responses) -> list[Margins]:
        found = []
        for own in np.einsum("fii->if", self.sensitivity(controller)):
            loop = 1 / own - 1
            crossings = _crossings(loop, loop.imag)
            crossings = np.abs([value for value in (*crossings, loop[-1]) if value.real < 0])
            gain = np.maximum(crossings, 1 / crossings).min(initial=np.inf)
            phase = np.degrees(np.abs(np.angle(-_crossings(loop, np.abs(loop) - 1)))).min(initial=np.inf)
            found.append(Margins(float(gain), float(phase), float(np.abs(own).max())))
        return found

    def delay_margins(self, controller: Responses) -> list[float]:
        """At each input, the further dead time in samples at which the loop turns unstable."""
        found = []
        for sensitivity in np.einsum("fii->if", self.sensitivity(controller)):
            loop = 1 / sensitivity - 1
            lags = np.angle(-_crossings(loop, np.abs(loop) - 1)) % (2 * np.pi)
            delays = lags / _crossings(self.frequencies, np.abs(loop) - 1)
            found.append(float(delays.min(initial=np.inf)) if abs(loop[-1]) < 1 else 0.0)
        return found

    def covariance(self, responses: Responses) -> Floats:
        """Of the outputs, under white noise of unit variance on each input."""
        weighted = responses * np.sqrt(np.gradient(self.frequencies) / np.pi)[:, None, None]
        return np.tensordot(weighted, weighted.conj(), axes=([0, 2], [0, 2])).real

    def deviations(self, responses: Responses) -> Floats:
        """Of each output, under white noise of unit variance on each input."""
        return np.sqrt(np.trapezoid(np.sum(np.abs(responses) ** 2, axis=2), self.frequencies, axis=0) / np.pi)


def price_of(ratios: Sequence[float]) -> float:
    """What it adds to the merit that some figures are so many times their limits."""
    return _PRICE * float(np.log(np.maximum(ratios, 1)).sum())


def _largest_gains(responses: Responses) -> Floats:
    if responses.shape[1] == 1:
        return np.abs(responses[:, 0, 0])
    return np.linalg.svd(np.nan_to_num(responses), compute_uv=False)[:, 0]


def _crossings(values: Responses, signed: Floats) -> Responses:
    """The values where the other series passes through zero."""
    before = np.flatnonzero(signed[:-1] * signed[1:] < 0)
    share = signed[before] / (signed[before] - signed[before + 1])
    return values[before] + share * (values[before + 1] - values[before])

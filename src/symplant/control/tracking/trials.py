"""Trying a tracking controller in closed loop, with noise, a load, and other constants that the log allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.control import closed_loop
from symplant.control.protocol import Plant
from symplant.control.realtime.loop import sense
from symplant.control.sampled import with_safe_roots
from symplant.control.tracking.assembly import Assembly
from symplant.control.tracking.frequency import LOAD
from symplant.control.tracking.linear import USUAL_STEP
from symplant.control.tracking.problem import sensor_noise
from symplant.control.tracking.running import Running, Status
from symplant.control.tracking.verdict import Verdict
from symplant.model.model import Model

DRAWS = 8
_START_INPUTS = 0.8  # of the way to each end of its range: how far an input goes to hold a default start
_START_LIMITS = 0.9  # and the same for a state and its limits


@dataclass(frozen=True, eq=False)
class Trial:
    assembly: Assembly
    method: str

    def verdict(self, plant: Plant | None, starts: ArrayLike | None, steps: int | None) -> Verdict:
        """Without a plant it runs on the model, and on models drawn from the uncertainty of its constants."""
        model, task = self.assembly.model, self.assembly.task
        if starts is not None:
            first = closed_loop.checked_starts(starts, model.states)
        elif task.starts:
            first = self.task_starts()
        else:
            first = self.steady_starts(USUAL_STEP)
        steps = task.steps or 1 if steps is None else steps
        plants = [model, *_drawn(model)] if plant is None else [plant]
        closed_loop.check_size(len(first) * len(plants), steps)
        known = sensor_noise(model, task)
        noise = np.where(np.isnan(known), np.sqrt([self.assembly.tuning.sensor[name] for name in model.states]), known)
        source = "assumed sensor noise" if np.isnan(known).any() else "the sensors' noise"
        groups = [(own, first) for own in plants]
        found = self.run(groups, steps, noise, LOAD)
        conditions = f"{len(first)} starts of {steps} steps with {source}"
        conditions += f", and from halfway a load of {LOAD:.0%} of each input's range"
        return replace(found, is_drawn=np.repeat(np.arange(len(plants)) > 0, len(first)), conditions=conditions)

    def run(
        self,
        groups: Sequence[tuple[Plant, Floats]],
        steps: int,
        noise: Floats | float = 0.0,
        load: float = 0.0,
        watch: Callable[[Running], None] | None = None,
    ) -> Verdict:
        """Each plant from each of its starts. `watch` sees each controller after each of its steps."""
        model, task = self.assembly.model, self.assembly.task
        is_own = all(isinstance(plant, Model) and plant.hidden == model.hidden for plant, _ in groups)
        hidden = tuple(name for name in model.hidden if name in task.states and is_own)
        # A function takes one run after the other, so that it may be a simulator with a memory.
        shares = [
            (plant, own)
            for plant, starts in groups
            for own in ([starts] if isinstance(plant, Model) else starts[:, None])
        ]
        random = np.random.default_rng(0)
        runs = [self._runs(*share, steps, noise, load, hidden, random, watch) for share in shares]
        states, inputs, faults = map(np.concatenate, zip(*runs, strict=True))
        names = model.states + hidden
        periods = tuple(model.periods.get(name, 0.0) for name in names)
        seconds = model.dt and self.assembly.dynamics.seconds
        return Verdict(
            task,
            names,
            periods,
            states,
            inputs,
            faults,
            np.zeros(len(states), bool),
            steps // 2 if load else steps,
            seconds,
            "",
        )

    def _runs(
        self,
        plant: Plant,
        starts: Floats,
        steps: int,
        noise: Floats | float,
        load: float,
        hidden: tuple[str, ...],
        random: np.random.Generator,
        watch: Callable[[Running], None] | None,
    ) -> tuple[Floats, Floats, Floats]:
        controllers = [Running(self.assembly, self.method, is_quiet=True) for _ in starts]
        loop, faults = controllers[0].loop, np.zeros(len(starts))
        resting = np.array([self._resting_inputs(start) for start in starts])
        if isinstance(plant, Model):
            plant = with_safe_roots(plant)
        advance = closed_loop.simulator(plant, self.assembly.model, starts, resting)
        # The load pushes each input's steady value towards the middle of its range, so that it can be met.
        steady = loop.operating_point[len(loop.target.scales) - len(loop.low) : len(loop.target.scales)]
        loads = load * (loop.high - loop.low) * np.where(2 * steady >= loop.low + loop.high, 1.0, -1.0)
        unseen = np.full((len(starts), steps + 1, len(hidden)), np.nan)

        def control(step: int, states: Floats) -> Floats:
            readings, chosen = states + noise * random.standard_normal(states.shape), np.empty_like(resting)
            for run, own in enumerate(controllers):
                chosen[run] = own(readings[run], None, None if step else resting[run])
                faults[run] += bool(own.status and own.status != Status.MISSING_READING)
                if watch:
                    watch(own)
            return chosen

        def loaded(step: int, states: Floats, inputs: Floats) -> Floats:
            if hidden and isinstance(advance, closed_loop.ModelPlant):
                unseen[:, step : step + 2] = advance.signals(hidden)[:, None]
            return advance(step, states, np.clip(inputs + loads, loop.low, loop.high) if 2 * step >= steps else inputs)

        with np.errstate(all="ignore"):
            states, inputs = closed_loop.run(control, loaded, starts, steps, len(loads))
        return np.concatenate([states, unseen], axis=2), inputs, faults

    def task_starts(self) -> Floats:
        names = self.assembly.model.states
        return np.array([[start[name] for name in names] for start in self.assembly.task.starts]).reshape(
            -1, len(names)
        )

    def steady_starts(self, tolerances: float) -> Floats:
        """The measured states at which the plant rests nearest to so many tolerances above and below the goals."""
        assembly, starts = self.assembly, []
        task, count = assembly.task, len(assembly.model.states)
        steady = assembly.operating_point[len(assembly.dynamics.system.signals) : len(assembly.scales)]
        steps = (
            np.array(
                [
                    0.0 if name in assembly.dynamics.system.quaternion else task.states[name].tolerance or 0.0
                    for name in task.goals
                ]
            )
            * tolerances
        )
        for side in (1, -1):
            loop = assembly.new_loop(1)
            periods, goals = loop.periods[assembly.goals], loop.goals.defaults
            low, high = (steady + _START_INPUTS * (end - steady) for end in (loop.low, loop.high))
            room = goals[:, None] + _START_LIMITS * (loop.goals.limits - goals[:, None])
            wanted = goals + side * np.where(periods > 0, np.minimum(steps, periods / 4), steps)
            aimed = loop.goals._replace(defaults=wanted, limits=room, reach=np.full(len(goals), np.inf))
            loop = loop._replace(low=low, high=high, goals=aimed)
            sense(loop, assembly.operating_point[:count].copy())
            starts.append(loop.target.point[:count])
        return np.array(starts)

    def _resting_inputs(self, start: Floats) -> Floats:
        loop = self.assembly.new_loop(1)
        sense(loop, start.copy())
        return loop.inputs


def _drawn(model: Model) -> list[Model]:
    if model.precision is None or not any(0 < error < np.inf for error in model.precision.errors.values()):
        return []
    system = model.tunable
    values = model.precision.draws(system, DRAWS, np.random.default_rng(0))
    return [replace(model, equations=system.with_values(own), places={}) for own in values]

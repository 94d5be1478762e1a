"""Trying a tracking controller in closed loop, under the conditions in which it is most likely to fail."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats, Ints
from symplant.base.packing import packed
from symplant.control import closed_loop
from symplant.control.protocol import Plant
from symplant.control.realtime.loop import sense
from symplant.control.sampled import with_safe_roots
from symplant.control.tracking.assembly import Assembly
from symplant.control.tracking.frequency import LOAD
from symplant.control.tracking.linear import USUAL_STEP
from symplant.control.tracking.problem import sensor_noise
from symplant.control.tracking.running import Running, Status
from symplant.control.tracking.scenarios import Scenario
from symplant.control.tracking.task import checked_scenarios
from symplant.control.tracking.verdict import Run, Verdict
from symplant.control.tracking.withstanding import nearest_rest, overpowers
from symplant.model.model import Model

DRAWS = 8
_START_INPUTS = 0.8  # of the way to each end of its range: how far an input goes to hold a default start
_START_LIMITS = 0.9  # and the same for a state and its limits
_FAR, _FAR_WITHIN_LIMITS = 100.0, 2000.0  # tolerances from the goals: the ends of the longest runs
_SHARES = 0.7 ** np.arange(12)  # of the way to such an end, which are tried until the model can rest there
_DROPOUT, _FIRST_DROPPED = 5, 10  # samples
_FAULTS = int(Status.LOST_STATE | Status.FAILED_SOLVE)
Watch = Callable[[Running], None]


@dataclass(frozen=True, eq=False)
class Trial:
    assembly: Assembly
    method: str

    def verdict(
        self,
        plant: Plant | None,
        starts: ArrayLike | None,
        steps: int | None,
        further: Sequence[Mapping[str, Any]] = (),
    ) -> Verdict:
        """Without a plant it runs on the model, and on models drawn from the uncertainty of its constants."""
        model, task = self.assembly.model, self.assembly.task
        if starts is not None:
            first = [
                dict(zip(model.states, row, strict=True))
                for row in closed_loop.checked_starts(starts, model.states).tolist()
            ]
        else:
            first = [dict(start) for start in task.starts] or self.rests(USUAL_STEP)
        loaded, far = self.loaded(first), self._crossings() if starts is None else []
        measured = self._changes_of_measured_inputs() if starts is None else []
        added = [*(task.scenarios if starts is None else ()), *checked_scenarios(further, task, model)]
        groups = [
            (model if plant is None else plant, [Run(scenario) for scenario in (*loaded, *far, *measured, *added)])
        ]
        for place, drawn in enumerate(_drawn(model) if plant is None else ()):
            scenarios = [kind[place % len(kind)] for kind in (loaded, far, added) if kind]
            groups.append((drawn, [Run(scenario, is_drawn=True) for scenario in scenarios]))
        steps = task.steps or 1 if steps is None else steps
        closed_loop.check_size(sum(len(runs) for _, runs in groups), steps)
        known = sensor_noise(model, task)
        noise = np.where(np.isnan(known), np.sqrt([self.assembly.tuning.sensor[name] for name in model.states]), known)
        found = self.run(groups, steps, noise)
        source = "assumed sensor noise" if np.isnan(known).any() else "the sensors' noise"
        kinds = {
            f"with a load of {LOAD:.0%} of each input's range from halfway, up and down": len(loaded),
            f"from end to end of the range, with {_DROPOUT} readings lost": len(far),
            "with the measured inputs going to their ends": len(measured),
            "of given scenarios": len(added),
            f"of those again, on {len(groups) - 1} draws of the constants": int(found.is_drawn.sum()),
        }
        lines = [
            f"{len(found.runs)} runs of {steps} steps with {source}:",
            *(f"  {count} {words}" for words, count in kinds.items() if count),
        ]
        margins = {name: samples * (found.dt or 1) for name, samples in self.assembly.tuning.delay_margins.items()}
        return replace(found, runs=self._judged(found), conditions="\n".join(lines), delay_margin=margins)

    def loaded(self, starts: Sequence[Mapping[str, float]]) -> list[Scenario]:
        """From each start to the goals, with loads that are up and down in turn. Each sign comes at least once."""
        task = self.assembly.task
        sizes = {name: LOAD * entry.width for name, entry in task.inputs.items() if not entry.measured}
        scenarios = []
        for place in range(max(len(starts), 2)):
            sign, start = -1 if place % 2 else 1, starts[place % len(starts)]
            name = f"from start {place % len(starts) + 1}, with a load of {sign * LOAD:+.0%}"
            load = {name: sign * size for name, size in sizes.items()}
            scenarios.append(Scenario(name, start, load=load))
        return scenarios

    def _crossings(self) -> list[Scenario]:
        """From each end of the steady states that the machine can hold to the other."""
        task, limits = self.assembly.task, self.assembly.limits
        is_bounded = all(sum(limit.name == name for limit in limits) == 2 for name in task.aims)
        top, bottom = self.rests(_FAR_WITHIN_LIMITS if is_bounded else _FAR)
        return [
            Scenario(f"from the {word} of the range", start, {name: end[name] for name in task.goals}, dropout=_DROPOUT)
            for word, start, end in (("top", top, bottom), ("bottom", bottom, top))
        ]

    def _changes_of_measured_inputs(self) -> list[Scenario]:
        task = self.assembly.task
        return [
            Scenario(
                f"with the measured inputs at their {word} ends",
                given={name: task.inputs[name].range[end] for name in task.measured},
            )
            for end, word in enumerate(("low", "high") if task.measured else ())
        ]

    def _judged(self, verdict: Verdict) -> tuple[Run, ...]:
        """With a mark on each run that fails after a load that nothing could withstand."""
        runs, names = list(verdict.runs), (*verdict.names, *verdict.task.inputs)
        for place, run in enumerate(runs):
            if run.scenario.is_disturbed and verdict.of_runs(np.arange(len(runs)) == place).shortfall:
                step = max(verdict.load_step - 1, 0)
                before = np.append(verdict.states[place, step], verdict.inputs[place, step]).tolist()
                if np.isfinite(before).all():
                    with np.errstate(all="ignore"):
                        is_overpowered = overpowers(self.assembly, run.scenario, dict(zip(names, before, strict=True)))
                    runs[place] = run._replace(is_overpowered=is_overpowered)
        return tuple(runs)

    def run(
        self, groups: Sequence[tuple[Plant, Sequence[Run]]], steps: int, noise: Floats, watch: Watch | None = None
    ) -> Verdict:
        """Each plant in each of its runs. `watch` sees each controller after each of its steps."""
        model, task = self.assembly.model, self.assembly.task
        is_alike = all(self._is_alike(plant) for plant, _ in groups)
        hidden = tuple(name for name in model.hidden if name in task.states and is_alike)
        # A function takes one run after the other, so that it may be a simulator with a memory.
        batches = [
            (plant, [run.scenario for run in batch])
            for plant, runs in groups
            for batch in ([runs] if isinstance(plant, Model) else [[run] for run in runs])
        ]
        random, results = np.random.default_rng(0), []
        for plant, scenarios in batches:
            errors = noise * random.standard_normal((len(scenarios), steps, len(noise)))
            results.append(self._batch(plant, scenarios, errors.swapaxes(0, 1), hidden, watch))
        states, inputs, faults = map(np.concatenate, zip(*results, strict=True))
        names, runs = model.states + hidden, tuple(run for _, runs in groups for run in runs)
        periods = tuple(model.periods.get(name, 0.0) for name in names)
        return Verdict(
            task, names, periods, states, inputs, faults, runs, steps // 2, model.dt and self.assembly.dynamics.seconds
        )

    def _batch(
        self, plant: Plant, scenarios: list[Scenario], noise: Floats, hidden: tuple[str, ...], watch: Watch | None
    ) -> tuple[Floats, Floats, Ints]:
        """The noise is (steps, runs, sensors)."""
        assembly, task, steps = self.assembly, self.assembly.task, len(noise)
        controllers = [Running(assembly, self.method, is_quiet=True) for _ in scenarios]
        rests = np.array([self._at_rest(scenario.start) for scenario in scenarios])
        starts, inner, resting = np.split(
            rests, [len(assembly.model.states), len(assembly.dynamics.system.signals)], axis=1
        )
        safe = with_safe_roots(plant) if isinstance(plant, Model) else plant
        advance = closed_loop.simulator(safe, assembly.model, starts, resting)
        if isinstance(advance, closed_loop.ModelPlant) and self._is_alike(plant):
            advance.start_from(dict(zip(assembly.model.hidden, inner.T, strict=True)))
        actuators, faults = controllers[0].loop.actuators, np.zeros(len(starts), np.int64)
        loads = np.array([[scenario.load.get(name, 0.0) for name in task.inputs] for scenario in scenarios])
        usual = {name: assembly.tuning.operating_point[name] for name in task.measured}
        unseen, pending = np.full((len(starts), steps + 1, len(hidden)), np.nan), deque([resting] * task.delay)
        for run, scenario in enumerate(scenarios):
            noise[_FIRST_DROPPED : _FIRST_DROPPED + scenario.dropout, run] = np.nan

        def control(step: int, states: Floats) -> Floats:
            readings, chosen = states + noise[step], np.empty_like(resting)
            for run, (running, scenario) in enumerate(zip(controllers, scenarios, strict=True)):
                if step == 0:
                    # A run to other goals is also one in which the controller is not told what the inputs were.
                    chosen[run] = running(readings[run], scenario.goal, None if scenario.goal else resting[run], usual)
                else:
                    chosen[run] = running(readings[run], given=scenario.given if step == steps // 2 else None)
                if running.status:
                    faults[run] += bool(running.status & _FAULTS)
                if watch:
                    watch(running)
            return chosen

        def loaded(step: int, states: Floats, inputs: Floats) -> Floats:
            if task.delay:
                pending.append(inputs)
                inputs = np.where(assembly.dynamics.is_set, pending.popleft(), inputs)
            if step >= steps // 2:
                inputs = np.where(loads != 0, np.clip(inputs + loads, actuators.low, actuators.high), inputs)
            if hidden and isinstance(advance, closed_loop.ModelPlant):
                unseen[:, step : step + 2] = advance.signals(hidden)[:, None]
            return advance(step, states, inputs)

        with np.errstate(all="ignore"):
            states, inputs = closed_loop.run(control, loaded, starts, steps, len(task.inputs))
        return np.concatenate([states, unseen], axis=2), inputs, faults

    def _is_alike(self, plant: Plant) -> bool:
        """Whether its hidden states mean what those of the controller's model do."""
        return isinstance(plant, Model) and plant.hidden == self.assembly.model.hidden

    def rests(self, tolerances: float) -> list[dict[str, float]]:
        """The signals and inputs with which the plant rests nearest to so many tolerances above and below the goals."""
        assembly, task = self.assembly, self.assembly.task
        goals, steps = np.array(list(task.aims.values())), tolerances * np.array(list(task.tolerances.values()))
        room = np.tile([-np.inf, np.inf], (len(goals), 1))
        for place, name in enumerate(task.aims):
            if name in assembly.dynamics.system.quaternion:
                steps[place] = 0.0
            elif name in assembly.model.periods:
                steps[place] = min(steps[place], assembly.model.periods[name] / 5)
            for limit in (limit for limit in assembly.limits if limit.name == name):
                inside = limit.end - limit.sign * limit.margin
                room[place, int(limit.sign > 0)] = goals[place] + _START_LIMITS * (inside - goals[place])
        steady = assembly.operating_point[len(assembly.dynamics.system.signals) : len(assembly.scales), None]
        ranges = steady + _START_INPUTS * (np.array([entry.range for entry in task.inputs.values()]) - steady)

        def furthest(step: Floats) -> Floats:
            tried = (nearest_rest(assembly, goals + share * step, ranges, {}) for share in _SHARES)
            return next((rest for rest in tried if rest is not None), assembly.operating_point[: len(assembly.scales)])

        found = (furthest(np.clip(goals + side * steps, *room.T) - goals) for side in (1, -1))
        return [dict(zip(assembly.dynamics.unknowns, rest.tolist(), strict=True)) for rest in found]

    def _at_rest(self, start: Mapping[str, float]) -> Floats:
        """The signals and the inputs. What the start leaves out follows from what it has."""
        assembly = self.assembly
        given = np.array(
            [(start or assembly.tuning.operating_point).get(name, np.nan) for name in assembly.dynamics.unknowns]
        )
        if np.isfinite(given).all():
            return given
        loop = assembly.new_loop(1)
        loop.screen.ranges[:] = -np.inf, np.inf
        sense(packed(loop), given[: len(assembly.model.states)])
        return np.where(np.isnan(given), np.append(loop.stage[: loop.target.signals], loop.inputs), given)


def _drawn(model: Model) -> list[Model]:
    if model.precision is None or not any(0 < error < np.inf for error in model.precision.errors.values()):
        return []
    system = model.tunable
    draws = model.precision.draws(system, DRAWS, np.random.default_rng(0))
    return [replace(model, equations=system.with_values(values), places={}) for values in draws]

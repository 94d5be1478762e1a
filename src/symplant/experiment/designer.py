"""One design on a model: the best standard signal, the search from there, and what to expect of the winner."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.gauss_newton import bounds_of
from symplant.estimation.noise import Noise
from symplant.experiment.ensemble import Ensemble
from symplant.experiment.information import Criterion, Information, Recordings
from symplant.experiment.prior import GUESSED
from symplant.experiment.rehearsal import Rehearsal
from symplant.experiment.result import DESIGNED, Experiment
from symplant.experiment.rivals import evidence, rivals_of
from symplant.experiment.search import Scales, Search

_DRAWS = 6  # of the constants, over which the gain of an input is averaged
_ASSUMED_NOISE = 0.01  # of each state's deviation under the standard signals, for a model that was never fitted
_OUTSIDE_SPANS = 0.25  # how far beyond its training range a state without limits is remarked on


@dataclass(frozen=True, eq=False)
class Designer:
    rehearsal: Rehearsal
    offered: Mapping[str, Floats]  # by kind, standard signals at full size, as (rows, inputs, bands)
    seed: int

    def standard(self) -> Experiment:
        kind, inputs = self._best_standard
        return self._experiment(kind, inputs, self._expected(inputs))

    def designed(self, effort: float) -> Experiment:
        """If the search finds nothing better, this is the best standard signal."""
        rehearsal, criterion, (kind, standard) = self.rehearsal, self._criterion, self._best_standard
        system, plain = rehearsal.prior.system, self._expected(standard)
        order = max(own.order for own in (system, *(rival.system for rival in criterion.rivals)))
        scales = Scales.of(
            self._recordings(standard[..., None]).filter(system, criterion.noise), criterion.noise, order
        )
        found = Search(rehearsal, criterion, scales, effort, np.random.default_rng(self.seed)).run(standard)
        for inputs in np.moveaxis(rehearsal.within_limits(found[..., None])[1], 2, 0):
            if np.mean(criterion.cost(expected := self._expected(inputs))) < np.mean(criterion.cost(plain)):
                experiment = self._experiment(DESIGNED, inputs, expected)
                return replace(experiment, standard=kind, errors_of_standard=self._errors(plain))
        return self._experiment(kind, standard, plain)

    @cached_property
    def _standards(self) -> tuple[list[str], Floats]:
        """Those that keep to the limits, and the kind of each."""
        rehearsal, kinds = self.rehearsal, [kind for kind, own in self.offered.items() for _ in range(own.shape[2])]
        whole, resting = np.concatenate(list(self.offered.values()), axis=2), rehearsal.resting[:, None]
        # A machine that starts on a limit can be driven to one side only.
        for signals in (whole, np.maximum(whole, resting), np.minimum(whole, resting)):
            places, inputs = rehearsal.within_limits(signals)
            if np.any(inputs != resting):
                return [kinds[place] for place in places], inputs
        raise rehearsal.refusal()

    @cached_property
    def _standard_recordings(self) -> Recordings:
        return self._recordings(self._standards[1])

    @cached_property
    def _best_standard(self) -> tuple[str, Floats]:
        criterion, (kinds, inputs) = self._criterion, self._standards
        best = int(np.argmin(criterion.cost(criterion.after(criterion.known, self._standard_recordings))))
        return kinds[best], inputs[..., best]

    @cached_property
    def _criterion(self) -> Criterion:
        """The filter starts in mid-motion here, so it must not trust the hidden states to be near their rest."""
        rehearsal, prior = self.rehearsal, self.rehearsal.prior
        nominal, system, noise = rehearsal.nominal, prior.system, prior.model.noise
        signals = nominal.run(nominal.beginning(rehearsal.start), self._standards[1][1:])[0]
        variances = dict(zip(system.signals, np.median(signals.var(axis=0), axis=(1, 2)).tolist(), strict=True))
        if noise is None:
            sensor = {name: _ASSUMED_NOISE**2 * variances[name] or 1.0 for name in system.states}
            noise = Noise(
                dict.fromkeys(system.dynamic, 0.0), sensor, dict.fromkeys(system.dynamic, 0.0), rehearsal.start
            )
        start = {name: max(noise.start[name], 100 * variances[name]) for name in system.dynamic}
        return Criterion(prior, replace(noise, start=start), rivals_of(prior.model))

    def _recordings(self, inputs: Floats, machine: Ensemble | None = None) -> Recordings:
        """Of whole inputs, on the model or on a machine with other constants."""
        start, system = self.rehearsal.start, self.rehearsal.prior.system
        machine = machine or self.rehearsal.nominal
        states = machine.run(machine.beginning(start), inputs[1:])[0][:, : len(system.states), :, 0]
        first = np.array([[start[name] for name in system.states + system.inputs]])
        return Recordings(first, np.concatenate([states, inputs[1:]], axis=1), self.rehearsal.request.step)

    def _expected(self, inputs: Floats) -> Information:
        """For each of a few machines that the model might stand for.

        The search favours paths on which a small change has a large effect, and only the model follows those exactly.
        """
        prior, criterion = self.rehearsal.prior, self._criterion
        deviations = prior.deviations(_DRAWS, np.random.default_rng(self.seed))
        found = []
        for values in np.clip(prior.system.values + deviations, *bounds_of(prior.system)):
            recordings = self._recordings(inputs[..., None], self.rehearsal.nominal.with_values(values))
            if np.isfinite(recordings.futures).all():
                found.append(criterion.after(criterion.known, recordings, prior.system.with_values(values)))
        found = found or [criterion.after(criterion.known, self._recordings(inputs[..., None]))]
        return [np.concatenate(own) for own in zip(*found, strict=True)]

    def _errors(self, known: Information) -> dict[str, float]:
        prior = self.rehearsal.prior
        errors = np.median(np.sqrt(np.abs(self._criterion.variances(known))), axis=0)
        is_open = (prior.errors[prior.is_free] == np.inf) & (errors > prior.sizes[prior.is_free])
        names = [own.name for own in prior.system.parameters if not own.is_fixed]
        return dict(zip(names, np.where(is_open, np.inf, errors).tolist(), strict=True))

    def _experiment(self, kind: str, inputs: Floats, known: Information) -> Experiment:
        rehearsal, prior, scenarios = self.rehearsal, self.rehearsal.prior, self.rehearsal.scenarios
        beginning = scenarios.beginning(rehearsal.start)
        signals = np.concatenate([beginning.signals[-1:], scenarios.run(beginning, inputs[1:, :, None])[0]])[:, :, 0]
        courses = np.stack([signals[..., 0], np.fmin.reduce(signals, axis=2), np.fmax.reduce(signals, axis=2)], axis=2)
        predicted, errors = (
            dict(zip(prior.system.signals, np.moveaxis(courses, 1, 0), strict=True)),
            self._errors(known),
        )
        rivals = zip(self._criterion.rivals, known[1:], strict=True)
        return Experiment(
            rehearsal.request,
            np.ascontiguousarray(inputs),
            kind,
            {name: rehearsal.start[name] for name in prior.system.states},
            predicted,
            errors,
            dict(zip(errors, prior.errors[prior.is_free].tolist(), strict=True)),
            evidence={rival.point: float(np.median(evidence(own))) for rival, own in rivals},
            notes=tuple(self._notes(predicted)),
        )

    def _notes(self, predicted: Mapping[str, Floats]) -> Iterator[str]:
        prior, limits = self.rehearsal.prior, self.rehearsal.request.limits
        if prior.model.noise is None:
            yield f"the sensors' noise is not known, and is taken as {_ASSUMED_NOISE:.0%} of each signal"
        if limits and np.any(prior.errors == np.inf):
            yield f"the margin takes each constant that no log has determined to be right to about {GUESSED:.0%}"
        for name in prior.system.states:
            if name in prior.model.ranges and name in prior.model.range_bound_signals and name not in limits:
                (low, high), own = prior.model.ranges[name], predicted[name][:, 0]
                if max(low - own.min(), own.max() - high) > _OUTSIDE_SPANS * (high - low):
                    yield (
                        f"{name} has no limit, and should go from {own.min():.3g} to {own.max():.3g}, "
                        f"where the log had {low:.3g} to {high:.3g}"
                    )

"""What is known of a machine before the experiment: as information, and as other machines that it might be."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from symplant.base.arrays import Bools, Floats
from symplant.estimation.gauss_newton import bounds_of, solved
from symplant.experiment.ensemble import Ensemble
from symplant.experiment.missing import MissingTerms, missing_terms
from symplant.experiment.request import Range
from symplant.expr import Expr, derivative, variable
from symplant.expr.program import evaluate
from symplant.model.model import Model
from symplant.statespace.motion import with_scheme
from symplant.statespace.numbers import named_for_terms, parametrised, tunable_places
from symplant.statespace.system import Parameter, System

GUESSED = 0.05  # of a constant that no log has determined: its standard error, as far as the margin goes
_UNKNOWN = 100.0  # and as far as information goes
_INTEGRATION = 1e-5  # of a range: the error of a simulated sample
_DIVISOR = 0.15  # the largest standard error of one, against itself
SCENARIOS = 32
# Scenarios are drawn this many times as wide as the uncertainty, so that the furthest is about four deviations out.
_WIDENING = 2.0
_UNNOTICED = 3.0  # standard errors: a term of this size could have failed to earn its place in the fit
_DISTURBED_ROWS = 2_048


@dataclass(frozen=True, eq=False)
class Prior:
    model: Model
    start: Mapping[str, float]  # every signal at the first row
    wide: dict[str, Range]  # the ranges that the experiment may reach
    seed: int
    dt: float

    @cached_property
    def system(self) -> System:
        """With a parameter for each constant that `refit` would estimate or keep fixed."""
        system = self.model.tunable
        if not system.parameters:
            system = parametrised(system, named_for_terms(system, tunable_places(system)))
        return with_scheme(replace(system, dt=self.dt), self.wide, _INTEGRATION)

    @cached_property
    def is_free(self) -> Bools:
        return np.array([not own.is_fixed for own in self.system.parameters], bool)

    @cached_property
    def errors(self) -> Floats:
        """The standard errors of the constants."""
        known = self.model.standard_errors
        return np.array([known.get(own.name, np.inf) for own in self.system.parameters]).reshape(-1)

    @cached_property
    def sizes(self) -> Floats:
        return np.array([abs(value) or 1.0 for value in self.system.values]).reshape(-1)

    def covariance(self, guesses: Floats) -> Floats:
        """Of the constants. Those that no log has determined have these standard errors."""
        precision, is_known = self.model.precision, self.errors < np.inf
        correlations = np.eye(len(is_known))
        if precision is not None and precision.correlations is not None and is_known.any():
            correlations = np.where(np.outer(is_known, is_known), precision.correlations, correlations)
        errors = np.where(is_known, self.errors, guesses)
        return np.outer(errors, errors) * correlations

    @property
    def _guesses(self) -> Floats:
        """In `next(x) = 0.99*x`, what is roughly known is the decay of 0.01, and not the 0.99."""
        system, sizes = self.system, np.abs(self.system.values)
        steady = system.steady
        point = {**self.start, **{own.name: own.value for own in system.parameters}}
        for name in system.dynamic if not system.continuous and np.any(self.errors == np.inf) else ():
            decay = derivative(steady.change(name), name)
            for place, own in enumerate(system.parameters):
                if variable(own.name) in decay.variables() and (slope := evaluate(derivative(decay, own.name), point)):
                    sizes[place] = np.fmin(sizes[place], abs(evaluate(decay, point) / slope))
        return GUESSED * sizes

    @cached_property
    def _plausible(self) -> Floats:
        """The covariance, given that a divisor is nowhere near zero. Two like lags have errors as large as themselves,
        though their sum is well known, and a negative time constant would make a scenario that nothing can hold."""
        nodes = Expr("", self.system.right_sides).nodes()
        divisors = {leaf.name for node in nodes if node.op == "div" for leaf in node.args[1].variables()}
        covariance, is_divisor = (
            self.covariance(self._guesses),
            [own.name in divisors for own in self.system.parameters],
        )
        is_loose = np.array(is_divisor, bool) & (np.diag(covariance) > (_DIVISOR * self.sizes) ** 2)
        spread = covariance[np.ix_(is_loose, is_loose)] + np.diag((_DIVISOR * self.sizes[is_loose]) ** 2)
        return covariance - covariance[:, is_loose] @ inverse(spread) @ covariance[is_loose]

    @cached_property
    def missing(self) -> list[MissingTerms]:
        random = np.random.default_rng(self.seed)
        return list(missing_terms(self.model, self.system, self._plausible, self.wide, random))

    @cached_property
    def information(self) -> Floats:
        """On the free constants, and then on the weights of the missing terms."""
        known = inverse(self.covariance(_UNKNOWN * self.sizes)[np.ix_(self.is_free, self.is_free)])
        information = block_diag(known, *(own.information for own in self.missing))
        # What the log has determined is each constant together with its share of the missing terms.
        mixing = np.eye(len(information))
        if self.missing:
            mixing[: len(known), len(known) :] = np.hstack([own.shadows for own in self.missing])[self.is_free]
        return mixing.T @ information @ mixing

    def deviations(self, count: int, random: np.random.Generator) -> Floats:
        """(count, constants): how the true ones may differ. Orthogonal draws leave out no direction by chance."""
        covariance = self._plausible
        errors = np.sqrt(np.diag(covariance))
        strengths, directions = np.linalg.eigh(covariance / np.maximum(np.outer(errors, errors), 1e-300))
        left, _, right = np.linalg.svd(random.standard_normal((count, len(errors))), full_matrices=False)
        draws = left @ right * np.sqrt(max(count, len(errors)) * np.maximum(strengths, 0.0))
        return draws @ directions.T * errors

    def scenarios(self, dt: float) -> Ensemble:
        """The model itself, and then pairs of machines that lie on opposite sides of it.

        Each pair has other constants, other disturbances, and one of the missing terms that could matter most.
        """
        system, random, pairs = self.system, np.random.default_rng(self.seed), SCENARIOS // 2
        changes = _WIDENING * self.deviations(pairs, random)
        terms = [(own, place) for own in self.missing for place in range(len(own.bodies))]
        terms = sorted(terms, key=lambda term: -term[0].reach[term[1]])[:pairs]
        weights, sides = np.zeros((pairs, len(terms))), dict(zip(system.signals, system.right_sides, strict=True))
        added = [Parameter(f" missing {place}", 0.0) for place in range(len(terms))]
        for pair, (own, place) in enumerate(terms):
            weights[pair, pair] = _UNNOTICED / np.sqrt(own.information[place, place])
            changes[pair] -= weights[pair, pair] * own.shadows[:, place]
            sides[own.signal] += variable(added[pair].name) * own.bodies[place]
        system = replace(system.with_sides(sides.values()), parameters=(*system.parameters, *added))
        changes = np.hstack([changes, weights])
        values = np.clip(system.values + np.vstack([0 * changes[:1], changes, -changes]), *bounds_of(system))
        if (noise := self.model.noise) is None:
            return Ensemble(system, dt, values)
        deviations = np.sqrt(noise.variances(system)[: len(system.dynamic)] * (dt if system.continuous else 1.0))
        pushes = _WIDENING * deviations[:, None] * random.standard_normal((_DISTURBED_ROWS, len(deviations), pairs))
        return Ensemble(system, dt, values, np.concatenate([0 * pushes[..., :1], pushes, -pushes], axis=2))


def inverse(matrices: Floats) -> Floats:
    """Of positive semidefinite matrices, whatever the units of their rows."""
    return solved(matrices, np.broadcast_to(np.eye(matrices.shape[-1]), matrices.shape))

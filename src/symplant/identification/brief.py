"""What the user has asked of the form, and the candidate that every search starts from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from symplant.estimation.noise import Noise
from symplant.identification import history
from symplant.identification.candidate import ONE, Candidate, Term
from symplant.identification.known_terms import with_priors
from symplant.identification.library import Library
from symplant.identification.penalty import Prices
from symplant.identification.problem import Problem
from symplant.identification.settings import Settings
from symplant.search import Grammar
from symplant.statespace.system import System

LONGEST_DELAY = 60  # rows
_MOST_STATES = 48  # that the search adds
# Differential equations are the readable form. Others have to lower the logarithm of the squared error by these.
_FOR_DIFFERENCES, _FOR_PAST_STATES = 0.04, 0.2


@dataclass(frozen=True)
class Brief:
    settings: Settings
    orders: dict[str, int]
    delays: dict[str, int]
    allows_continuous: bool
    allows_discrete: bool
    quaternion: tuple[str, ...] = ()
    start: Candidate | None = None  # a starting model, with first values for its constants and its noise
    earlier: Sequence[Term] = ()  # the terms of an earlier model of the same machine
    unread: frozenset[str] = frozenset()  # states that no equation may read

    @property
    def hidden_count(self) -> int | None:
        """How many hidden states the search is to add. None leaves that open."""
        return self.settings.hidden_count if self.start is None else 0

    def has_wanted_states(self, candidate: Candidate) -> bool:
        return self.hidden_count in (None, len(candidate.roles)) or bool(candidate.menus)

    def admits(self, candidate: Candidate, library: Library) -> bool:
        """Whether plain equations have as many hidden states, and only such terms, as the user has asked for."""
        grammar, learnt = (
            library.grammar,
            [term for term in candidate.free_terms if not term.is_kept and term.body != ONE],
        )
        if grammar == Grammar():
            return self.has_wanted_states(candidate)
        bodies = list(dict.fromkeys(candidate.numeric(term.body.substitute(candidate.sums)) for term in learnt))
        is_short = max(Counter(term.slot for term in learnt).values(), default=0) <= grammar.terms
        return self.has_wanted_states(candidate) and is_short and len(library.allowed(bodies)) == len(bodies)

    def room(self, candidate: Candidate) -> int:
        """For further hidden states."""
        if candidate.menus:
            return 0
        return (_MOST_STATES if self.hidden_count is None else self.hidden_count) - len(candidate.roles)

    def open_delays(self, problem: Problem, candidate: Candidate) -> dict[str, range]:
        """For each input whose dead time is to be found, the rows by which it may be late."""
        if self.orders and not candidate.template.continuous:
            return {}
        longest = min(LONGEST_DELAY, int(np.max(np.subtract(*problem.data.stretches[::-1]))) // 3)
        # An input that a controller sets from a row's readings would seem to foretell them.
        return {
            name: range(-loop.acts_at_once, longest + 1)
            for name, loop in problem.loops.items()
            if name not in self.delays
        }

    def prices(self, problem: Problem, samples: float) -> Prices:
        data = problem.data
        scale = samples * len(data.states) * self.allows_continuous
        forms = {"differences": scale * _FOR_DIFFERENCES, "past states": scale * _FOR_PAST_STATES}
        return Prices(
            max(samples, 2.0), frozenset(data.periods), len(data.names) + 2, problem.drifting, self.hidden_count, forms
        )

    def first(self, problem: Problem, continuous: bool) -> Candidate:
        """Nothing changes yet, but for what the user has stated."""
        data = problem.data
        candidate = history.delayed(self.start or _empty(problem, continuous, self.quaternion), self.delays)
        if self.orders and not continuous:
            longest = max(self.orders.values())
            delays = history.delays_of(candidate)
            spans = {name: range(delays[name], delays[name] + longest) for name in problem.controls}
            candidate = history.with_history(candidate, dict.fromkeys(data.states, 2) | self.orders, spans)
        offered = {
            name: tuple(leaf for leaf in leaves if leaf.name not in self.unread)
            for name, leaves in candidate.offered.items()
        }
        return with_priors(replace(candidate, offered=offered), problem.priors, data)


def _empty(problem: Problem, continuous: bool, quaternion: tuple[str, ...]) -> Candidate:
    data = problem.data
    frame = System(data.states, data.inputs, (), continuous, data.dt if continuous else None)
    noise = Noise.of(data, continuous)
    if not continuous:
        # The state's past is unknown at first, so the roughness of its course must not pass for noise.
        floors = zip(noise.sensor.items(), problem.floors, strict=True)
        noise = replace(noise, sensor={name: max(variance / 100, floor) for (name, variance), floor in floors})
    return Candidate.empty(frame.with_quaternion(quaternion), noise)

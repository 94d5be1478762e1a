"""What the user has asked of the form, and the candidate that every search starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from symplant.estimation.noise import Noise
from symplant.identification import history
from symplant.identification.candidate import Candidate, Term
from symplant.identification.known_terms import with_priors
from symplant.identification.problem import Problem
from symplant.identification.settings import Settings
from symplant.statespace.system import System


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

    def admits(self, candidate: Candidate) -> bool:
        return self.start is not None or self.hidden_count in (None, len(candidate.template.hidden))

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

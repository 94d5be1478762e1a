"""Stepwise selection: every term on offer is a column at the weight zero, and one pass of the filter weighs all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from symplant.identification.candidate import Term
from symplant.identification.criterion import Criterion
from symplant.identification.linearised import Linearised
from symplant.identification.problem import FINE, ROUGH, Fit, Problem
from symplant.identification.shortlist import shortlist

_ROUNDS = 10
_SETTLED = 10.0  # of the cost: about the price of a term, so a smaller gain changes no choice


@dataclass
class Stepwise:
    """It remembers its last pass, which a selection at other prices can start from."""

    problem: Problem
    spares: Sequence[Term] = ()
    accepts: Callable[[Fit], bool] = lambda _: True
    offered: list[Term] = field(default_factory=list)  # in the last pass
    _last: tuple[Fit, Linearised] | None = None

    def run(self, fit: Fit, criterion: Criterion, is_cautious: bool = False, least_gain: float = 0.0) -> Fit:
        """Choose terms and estimate their constants in turn, until the terms stay.

        While the errors are not white, it also stops at a round that gains less than `least_gain`.
        """
        problem, tried = self.problem, set[frozenset[object]]()
        for _ in range(_ROUNDS):
            if problem.deadline.is_past():
                return fit
            judged = criterion.cautious(fit.is_white) if is_cautious else criterion
            tried.add(frozenset(term[:2] for term in fit.candidate.terms))
            better = None
            for changed in self._linearised(fit).proposals(judged):
                if (key := frozenset(term[:2] for term in changed.terms)) not in tried:
                    tried.add(key)
                    rival = problem.fit(changed, criterion, ROUGH)
                    if rival and problem.score(rival, judged) < problem.score(fit, judged) and self.accepts(rival):
                        better = rival
                        break
            if better is None:
                if fit.has_converged:
                    return fit
                better = problem.fit(fit.candidate, criterion, FINE) or fit
                if better.cost > fit.cost - _SETTLED * judged.caution:
                    return better
            if least_gain and fit.cost - better.cost < least_gain and not better.is_white:
                return better
            fit = better
        return fit if fit.has_converged else problem.fit(fit.candidate, criterion, FINE) or fit

    def _linearised(self, fit: Fit) -> Linearised:
        if self._last is None or self._last[0] is not fit:
            self.offered = shortlist(self.problem, fit, self.spares)
            self._last = fit, Linearised(self.problem, fit, self.offered)
        return self._last[1]

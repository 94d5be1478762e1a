"""A fit along its log: its signals, and how a change at any place in its structure would force its equations."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.terms import evaluated, states_in_steps
from symplant.expr import Expr, total, variable
from symplant.expr.program import Program, program_of
from symplant.expr.tree import DELAY
from symplant.identification.candidate import Candidate, Role, Term, is_bracket, is_constant_name, slot, slot_name
from symplant.identification.curves import spelt_out
from symplant.identification.library import Library
from symplant.identification.problem import Fit

# By line of the filter, which is a state's equation or a reading: its derivative by something, in each step.
Gains = dict[int, Floats]


class Survey:
    """All values are those during the step from each row. For a reading that is half a step early, which is near
    enough to choose edits by. The `closed` slots take no new terms."""

    def __init__(self, fit: Fit, library: Library, closed: frozenset[str] = frozenset()):
        self.fit, self.candidate, self.library = fit, fit.candidate, library
        self.offered = {name: leaves for name, leaves in fit.candidate.offered.items() if name not in closed}
        self.filter, self.data = fit.estimate.filter, fit.estimate.data
        self._states, self._values = states_in_steps(self.filter), dict[Expr, Floats]()
        self._learn([*map(slot, (*self.candidate.parts, *self.candidate.slots)), *self.taps])

    @cached_property
    def taps(self) -> list[Expr]:
        """The inputs that terms read, each at its shift or with its dead time."""
        together = Expr("", tuple(term.body for term in self.candidate.terms))
        delays = [node for node in together.nodes() if node.op == DELAY]
        leaves = together.substitute(dict.fromkeys(delays, Expr("constant"))).variables()
        return [*(leaf for leaf in leaves if leaf.name in self.data.inputs), *delays]

    def readable(self, offered: Sequence[Expr]) -> list[Expr]:
        """These leaves, with an input that is offered once at the dead times that it has now."""
        names, found = [leaf.name for leaf in offered], []
        for leaf in offered:
            taps = [tap for tap in self.taps if name_of(tap) == leaf.name and names.count(leaf.name) == 1]
            found += taps or [leaf]
        return found

    def signal(self, leaf: Expr) -> Expr:
        return (
            self.candidate.signal(leaf) if self.candidate.is_centred or leaf.op == DELAY else self.library.level(leaf)
        )

    def values(self, expressions: Sequence[Expr]) -> Floats:
        """(expressions, rows). One that is not finite everywhere becomes zero."""
        together = Expr("", tuple(expressions))
        leaves = (*together.variables(), *(node for node in together.nodes() if node.op == DELAY))
        self._learn(leaves)
        points = np.array([self._values[leaf] for leaf in leaves]).reshape(len(leaves), len(self.data))
        values = program_of(together.args, leaves)(points)
        values[~np.isfinite(values.sum(axis=1))] = 0.0
        return values

    def _learn(self, leaves: Iterable[Expr]) -> None:
        if new := [leaf for leaf in leaves if leaf not in self._values]:
            sums = self.candidate.sums
            values = evaluated(self.filter, [sums.get(leaf, leaf) for leaf in new], self._states)
            self._values |= zip(new, values, strict=True)

    def line_of(self, name: str, is_reading: bool = False) -> int:
        system = self.filter.system
        if is_reading or name in system.outputs:
            return len(self.filter.scales) + system.states.index(name)
        return system.dynamic.index(name)

    @cached_property
    def gains(self) -> dict[str, Gains]:
        """Of each slot and each part."""
        candidate, gains = self.candidate, dict[str, Gains]()
        for name in (*candidate.slots, *reversed(candidate.parts)):
            parts = [
                {self.line_of(owner): slope} if is_side else scaled(gains[owner], slope)
                for (is_side, owner), slope in self._slopes.get(slot(name), {}).items()
            ]
            gains[name] = added(parts)
        return gains

    def users(self, signal: Expr) -> dict[str, Gains]:
        """The slots that read a signal, each with the gains of that reading."""
        slopes = self._slopes.get(signal, {}).items()
        return {owner: scaled(self.gains[owner], slope) for (is_side, owner), slope in slopes if not is_side}

    @cached_property
    def _slopes(self) -> dict[Expr, dict[tuple[bool, str], Floats]]:
        """By each signal, the derivatives of the template's right sides and of the sums of terms that read it."""
        candidate = self.candidate
        sides = {(True, name): candidate.template[name] for name in candidate.template.signals}
        for name in (*candidate.slots, *candidate.parts):
            terms = (term for term in candidate.in_slot(name) if not is_rigid(candidate, term))
            sides[False, name] = total(term.weight * spelt_out(term.body) for term in terms)
        nodes = Expr("", tuple(sides.values())).nodes()
        constants = [node for node in nodes if node.is_variable and is_constant_name(node.name)]
        signals = [node for node in nodes if _is_signal(node)]
        points = self.values([*constants, *signals])
        program = Program.compile(list(sides.values()), [*constants, *signals])
        owners, slopes = list(sides), dict[Expr, dict[tuple[bool, str], Floats]]()
        for owner, place, slope in zip(*program.sparse_jacobian(points, len(constants)), strict=True):
            slopes.setdefault(signals[place - len(constants)], {})[owners[owner]] = np.where(
                np.isfinite(slope), slope, 0
            )
        return slopes


def _is_signal(node: Expr) -> bool:
    return not is_constant_name(node.name) if node.is_variable else node.op == DELAY or is_bracket(node)


def is_rigid(candidate: Candidate, term: Term) -> bool:
    """Whether the term is what makes a state a slope or a load, so that nothing can be put into it."""
    return term.is_fixed and candidate.role_of(term.body.name) in (Role.SLOPE, Role.LOAD)


def name_of(signal: Expr) -> str:
    """Of the first state, input or part that it reads."""
    leaf = next((leaf for leaf in signal.variables() if not is_constant_name(leaf.name)), variable(""))
    return slot_name(leaf) or leaf.name


def stem_of(candidate: Candidate, signal: Expr) -> str:
    """The logged signal that a state is named after, which follows this one."""
    name = name_of(signal)
    if name in candidate.parts:
        return next((stem_of(candidate, term.body) for term in candidate.in_slot(name)), "")
    if name in candidate.roles and (stem := candidate.roles[name].stem):
        return stem_of(candidate, variable(stem))
    return name


def scaled(gains: Gains, factor: Floats) -> Gains:
    return {line: gain * factor for line, gain in gains.items()}


def added(parts: Iterable[Gains]) -> Gains:
    gains: Gains = {}
    for part in parts:
        gains |= {line: gains[line] + gain if line in gains else gain for line, gain in part.items()}
    return gains

"""From a centred candidate to the same equations in the signals' own zeros, with each curve as it is written.

Each hidden state has a zero and a scale that no log shows. They are chosen so that the fewest numbers remain.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from symplant.expr import Expr, number, total, variable
from symplant.expr.program import Program
from symplant.expr.tree import DELAY
from symplant.identification import states
from symplant.identification.candidate import ONE, Candidate, Role, Term, is_bracket, names_in, slot, slot_name
from symplant.identification.curves import SHAPES, Scale, scale_of
from symplant.identification.library import Library, product

Polynomial = dict[Expr, float]  # the weight of each product of plain signals and written curves
_ROUNDS = 6  # in which the gauges of states that depend on each other settle
_ROUNDING = 1e-7


class Gauge(NamedTuple):
    """A hidden state becomes `gain*state + offset`."""

    gain: float = 1.0
    offset: float = 0.0


def uncentred(candidate: Candidate, library: Library) -> Candidate:
    if not candidate.is_centred:
        return candidate
    rewriting = _Rewriting(candidate, library, dict.fromkeys(candidate.roles, Gauge()))
    for _ in range(_ROUNDS):
        numbers = np.array(list((gauges := rewriting.better_gauges()).values())).reshape(-1, 2)
        is_usable = np.all(np.abs(numbers) < 1e100) and np.all(np.abs(numbers[:, 0]) > 1e-100)
        if not is_usable or np.allclose(numbers.ravel(), np.ravel(list(rewriting.gauges.values())), 1e-10, 0):
            break
        rewriting = _Rewriting(candidate, library, gauges)
    return rewriting.candidate()


def _summed(parts: list[tuple[float, Polynomial]]) -> Polynomial:
    """Weights that cancel but for rounding become zero."""
    found: dict[Expr, list[float]] = {}
    for factor, polynomial in parts:
        for body, weight in polynomial.items():
            found.setdefault(body, []).append(factor * weight)
    return {body: sum(each) * (abs(sum(each)) > _ROUNDING * max(map(abs, each))) for body, each in found.items()}


def _lead(polynomial: Polynomial) -> Expr:
    return next((body for body in polynomial if body != ONE), ONE)


class _Rewriting:
    def __init__(self, old: Candidate, library: Library, gauges: Mapping[str, Gauge]):
        self.old, self.library, self.gauges = old, library, gauges
        self._curves: dict[Expr, Expr] = {}  # each written one, by the variable that stands for it in products
        self._parts: dict[str, Polynomial] = {}  # as their readers see them
        self._kept: dict[str, Polynomial] = {}  # the parts that stay, since writing them out would add constants
        self._has_unit: dict[str, bool] = {}  # whether no free weight scales a part
        for name in old.parts:
            self._add_part(name)
        self.sums = {name: self._sum(name, gauges.get(name, Gauge()).gain) for name in old.slots}
        self.aliases = self._aliases()

    def _sum(self, name: str, factor: float = 1.0) -> Polynomial:
        terms = sorted(self.old.in_slot(name), key=lambda term: not term.is_fixed)
        return _summed([(factor * term.weight, self._polynomial(term.body)) for term in terms])

    def _add_part(self, name: str) -> None:
        whole, lead = (
            self._sum(name),
            next((term for term in self.old.in_slot(name) if term.is_fixed and term.body != ONE), None),
        )
        self._has_unit[name] = lead is not None and self._is_unit(lead.body)
        readers = [term for term in self.old.terms if name in names_in(term.body)]
        bodies = {body: weight for body, weight in whole.items() if body != ONE and weight}
        has_load = any(body.name in self.old.loads for body in bodies)
        if len(bodies) > 1 and (has_load or [term.body for term in readers] != [slot(name)]):
            size = abs(next(iter(bodies.values())))
            self._kept[name] = {body: weight / size for body, weight in bodies.items()}
            whole = {slot(name): size, ONE: whole.get(ONE, 0.0)}
        self._parts[name] = whole

    def _is_unit(self, body: Expr) -> bool:
        return all(self._has_unit.get(name, True) for name in names_in(body))

    def _polynomial(self, node: Expr) -> Polynomial:
        if is_bracket(node) and node.args[1].is_constant:
            origin = node.args[1].value * (1 if node.op == "sub" else -1)
            return _summed([(1.0, self._polynomial(node.args[0])), (-origin, {ONE: 1.0})])
        if (name := slot_name(node)) is not None:
            return self._parts[name]
        if node.name in self.gauges:
            gain, offset = self.gauges[node.name]
            return {node: 1 / gain, ONE: -offset / gain}
        if node.is_variable and (level := self.library.level(node)) is not node and is_bracket(level):
            return {level: 1.0, ONE: level.args[1].value * (1 if level.op == "sub" else -1)}
        if node.op in ("mul", "square", "cube"):
            factors = list(map(self._polynomial, node.args)) * {"mul": 1, "square": 2, "cube": 3}[node.op]
            return reduce(_product, factors)
        if node.op in SHAPES:
            return self._written(node)
        inner = {
            leaf: _expression(self._polynomial(leaf))
            for leaf in node.variables()
            if leaf.name in self.gauges or slot_name(leaf)
        }
        return {node if node.op == DELAY else node.substitute(inner): 1.0}

    def _argument(self, node: Expr) -> tuple[Expr, Scale, float]:
        """The plain signal that a curve reads, the curve's scale in it, and its sign."""
        argument, scale = self._polynomial(node.args[0]), scale_of(node)
        signal = _lead(argument)
        gain, offset = argument[signal], argument.get(ONE, 0.0)
        if is_bracket(signal):
            offset, signal = offset + gain * signal.args[1].value * (-1 if signal.op == "sub" else 1), signal.args[0]
        gain = gain or 1e-100
        return signal, Scale((scale.centre - offset) / abs(gain), scale.spread / abs(gain)), float(np.sign(gain))

    def _written(self, node: Expr) -> Polynomial:
        shape, (signal, scale, sign) = SHAPES[node.op], self._argument(node)
        values, x = [self.old.numeric(constant).value for constant in node.args[3:]], variable("x")
        places = np.linspace(-1, 1, 9)[None]
        searched = Program.compile([shape.standard(x, *map(number, values))], [x])(places)[0]
        written = Program.compile([shape.written(x, scale, *values)], [x])(scale.centre + scale.spread * places)[0]
        is_finite = np.isfinite(searched + written)
        searched, written = searched[is_finite], written[is_finite]
        gain = float(np.cov(searched, written)[0, 1] / (np.var(written, ddof=1) or np.inf))
        stand_in, (centre, spread) = variable(f"curve {len(self._curves)} "), scale_of(node)
        self._curves[stand_in] = shape.written(signal if sign > 0 else -signal, scale, *values)
        return {stand_in: spread * gain, ONE: centre + spread * float(np.mean(searched - gain * written))}

    def _aliases(self) -> dict[str, str]:
        """The hidden states that an output reads as they are, each with that output."""
        found: dict[str, str] = {}
        for name in self.old.template.outputs:
            bodies = [body for body, weight in self.sums.get(name, {}).items() if body != ONE and weight]
            if self.old.is_bare(name) and len(bodies) == 1 and bodies[0].name in self.gauges:
                found.setdefault(bodies[0].name, name)
        return found

    def _driver(self, name: str) -> Term | None:
        """The term whose fixed weight sets a state's scale from within its own equation."""
        terms = (term for term in self.old.in_slot(name) if term.is_fixed and term.weight > 0 and term.body != ONE)
        term = next((term for term in terms if self.old.role_of(term.body.name) is not Role.LOAD), None)
        return term if term is not None and self._is_unit(term.body) else None

    def better_gauges(self) -> dict[str, Gauge]:
        old, gauges, pinned = self.old, dict(self.gauges), set(self.aliases)
        rigid = {name for name, (role, _) in old.roles.items() if role in (Role.LOAD, Role.HYSTERESIS, Role.INTEGRAL)}
        rigid |= {
            name
            for term in old.terms
            for node in term.body.nodes()
            if node.op in ("abs", "sign")
            for name in names_in(node)
        }
        factors = dict.fromkeys(gauges, 1.0)
        for name in gauges.keys() - rigid:
            reader = next(
                (term for term in old.terms if term.is_fixed and term.body == variable(name) and term.slot != name),
                None,
            )
            if old.role_of(name) is Role.SLOPE and reader and (reader.slot in self.aliases or not self._driver(name)):
                factors[name] = self.sums[reader.slot][reader.body]
            elif driver := self._driver(name):
                factors[name] = 1 / (abs(self.sums[name][_lead(self._polynomial(driver.body))]) or 1.0)
        shifts = dict.fromkeys(gauges, 0.0)
        for name, output in self.aliases.items():
            factors[name] = self.sums[output][variable(name)]
            shifts[name] = self.sums[output].get(ONE, 0.0) / factors[name]
        for part in old.parts:
            if (node := old.curve_in(part)) is None or (
                name := self._argument(node)[0].name
            ) not in gauges.keys() - pinned - rigid:
                continue
            shape, scale, values = (
                SHAPES[node.op],
                self._argument(node)[1],
                [old.numeric(each).value for each in node.args[3:]],
            )
            if shape.zero and old.role_of(name) is not Role.SLOPE:
                shifts[name] = -scale.at(shape.zero(*values))
                pinned.add(name)
            if shape.is_scaled and old.role_of(name) is Role.SENSED:
                factors[name] = abs(values[0]) / scale.spread
                pinned.add(name)
        shifts |= self._nulling_shifts([name for name in gauges if name not in pinned | rigid])
        return {
            name: Gauge(gain * factors[name], (offset + shifts[name]) * factors[name])
            for name, (gain, offset) in gauges.items()
        }

    def _nulling_shifts(self, names: list[str]) -> dict[str, float]:
        """Those of these states that leave no offset in the equations which had none to be estimated."""
        old = self.old
        equations = [name for name in old.slots if all(term.body != ONE or term.is_fixed for term in old.in_slot(name))]
        matrix = np.array([[self.sums[each].get(variable(name), 0.0) for name in names] for each in equations])
        if not matrix.size or not np.isfinite(matrix).all():
            return {}
        sizes = np.array([self.gauges[name].gain * old.noise.start[name] ** 0.5 for name in names])
        lengths = np.abs(matrix * sizes).max(axis=1) + 1e-200
        offsets = np.array([self.sums[each].get(ONE, 0.0) for each in equations])
        shifts = np.linalg.lstsq(matrix * sizes / lengths[:, None], offsets / lengths, rcond=1e-8)[0] * sizes
        return dict(zip(names, shifts.tolist(), strict=True))

    def _fixed_bodies(self, name: str) -> set[Expr]:
        """A weight that was fixed stays so, unless something else now fixes the scale that it did."""
        old, fixed = self.old, set()
        slope_of_alias = old.role_of(name) is Role.SLOPE and old.roles[name].stem in self.aliases
        for term in (
            term for term in old.in_slot(name) if term.is_fixed and term.body != ONE and self._is_unit(term.body)
        ):
            node, role = old.curve_in(slot_name(term.body) or ""), old.role_of(term.body.name)
            is_scaled = (
                node is not None and name in old.template.outputs and SHAPES[node.op].is_scaled and SHAPES[node.op].zero
            )
            if role in (Role.SLOPE, Role.LOAD) or not (name in self.aliases or slope_of_alias or is_scaled):
                fixed.add(_lead(self._polynomial(term.body)))
        return fixed

    def candidate(self) -> Candidate:
        old = new = self.old
        curves: dict[Expr, Expr] = {}
        for stand_in, written in self._curves.items():
            new, body = new.with_numbers_freed(written)
            curves[stand_in] = body.substitute(curves)
        terms = []
        for name, whole in (self._kept | self.sums).items():
            fixed = self._fixed_bodies(name)
            if name in self._kept:
                fixed = {_lead(whole), *(body for body in fixed if body.name in old.loads)}
            kept = {
                _lead(self._polynomial(term.body))
                for term in old.in_slot(name)
                if term.is_kept and term.body.op not in SHAPES and old.role_of(name) not in (Role.MODE, Role.SLOPE)
            } - {ONE}
            if name in old.template.dynamic and (lasting := states.time_constant_of(old, name)) is not None:
                readers = {
                    body: weight
                    for body, weight in whole.items()
                    if name in names_in(body.substitute(curves)) and weight
                }
                if (
                    name in self.aliases
                    or readers.keys() - {variable(name)}
                    or not np.isclose(whole.get(variable(name), 0.0), -1)
                ):
                    new = new.with_side(name, new.template[name].substitute({slot(name) / lasting: slot(name)}))
                    whole = {body: weight / old.numeric(lasting).value for body, weight in whole.items()}
                    fixed -= {
                        _lead(self._polynomial(term.body))
                        for term in old.in_slot(name)
                        if term.is_fixed and term.weight < 0
                    }
            for body, weight in whole.items():
                weight = float(round(weight)) if body in fixed and np.isclose(abs(weight), 1) else weight
                if weight and abs(weight) < np.inf:
                    terms.append(Term(name, body.substitute(curves), weight, body in kept, body in fixed))
        return states.with_names(self._regauged(replace(new, terms=tuple(terms), origins={})), self.aliases).pruned()

    def _regauged(self, candidate: Candidate) -> Candidate:
        noise = candidate.noise
        for name, (gain, offset) in self.gauges.items():
            noise = noise.with_state(
                name, gain**2 * noise.process[name], gain**2 * noise.start[name], gain * noise.usual[name] + offset
            )
        maps = {variable(name): gauge for name, gauge in self.gauges.items()}
        return replace(candidate, noise=noise, trail=candidate.trail and candidate.trail.transformed(maps))


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    pairs = ((a, b, x * y) for a, x in first.items() for b, y in second.items())
    return _summed([(weight, {b if a == ONE else a if b == ONE else product(a, b): 1.0}) for a, b, weight in pairs])


def _expression(polynomial: Polynomial) -> Expr:
    return total(
        number(weight) if body == ONE else body if weight == 1 else weight * body
        for body, weight in polynomial.items()
        if weight
    )

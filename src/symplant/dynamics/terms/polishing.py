"""Writing fitted terms as plainly as their values allow."""

from collections import Counter
from dataclasses import replace

import numpy as np

from symplant.dynamics.data.readings import is_bracket, is_difference
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.multistep.sketch import ONE, Sketch, Term
from symplant.expr import Expr, call
from symplant.search import Grammar

_ROWS = 100_000
_SAME = 1e-9


def polished(sketch: Sketch, recording: Recording, grammar: Grammar) -> Sketch:
    """Tuning can push a constant to where it no longer matters, as in `min(a, 1e18)` and `tanh(1e19*a)`."""
    recording = replace(recording, stride=sketch.frame.stride)
    rows = recording.rows(sketch.equations.order)
    rows = rows[:: 1 + len(rows) // _ROWS]

    def plainer(node: Expr, args: list[Expr]) -> Expr:
        node = Expr(node.op, tuple(args)) if args else node
        rivals = {"min": args, "max": args, "sign": [ONE, -ONE], "tanh": [ONE, -ONE]}.get(node.op, [])
        if node.op == "tanh" and "sign" in grammar.functions:
            rivals.append(call("sign", *args))
        for rival in rivals:
            own, theirs = recording.evaluate([node, rival], rows)
            if np.allclose(own, theirs, rtol=_SAME, atol=0):
                return rival
        return node

    terms = [term if term.is_fixed else term._replace(body=term.body.fold(plainer)) for term in sketch.terms]
    terms = _without_needless_origins(terms)
    if tuple(terms) == sketch.terms or len(rows) == 0:
        return sketch
    plain = sketch.with_terms(terms).tidied()
    counts = Counter(term.state for term in plain.terms if term.body != ONE)
    return plain if max(counts.values(), default=0) <= grammar.terms else sketch


def _without_needless_origins(terms: list[Term]) -> list[Term]:
    """`2e-6*(p - 100000) + 0.2` is `2e-6*p`."""
    for offset in [term for term in terms if term.body == ONE and not term.is_fixed]:
        levels = [own for own in terms if own.state == offset.state and is_bracket(own.body)]
        levels = [own for own in levels if not is_difference(own.body)]
        shift = sum(own.weight * own.body.terms()[1].value for own in levels)
        if abs(shift + offset.weight) < 1e3 * _SAME * abs(shift):
            terms = [own._replace(body=own.body.args[0]) if own in levels else own for own in terms if own != offset]
    return terms

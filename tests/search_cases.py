"""Problems and hand-written models for the tests of the search."""

import numpy as np

from symplant.expr import parse, variable
from symplant.expr.kernels import NODE
from symplant.expr.operators import CODES
from symplant.expr.program import Program
from symplant.search import Budget, Problem, search
from symplant.search.formula import Formula
from symplant.search.workspace import load_graph, new_graphs

NAMES = "abc"
LEAVES = [variable(name) for name in NAMES]


def values(text, points):
    return Program.compile([parse(text, list(NAMES))], LEAVES)(points)[0]


def sample(rows, seed=0, low=-2.0, high=2.0):
    return np.random.default_rng(seed).uniform(low, high, (len(NAMES), rows))


def problem_of(text, rows=120, noise=0.0, seed=0, **settings):
    points = sample(rows, seed)
    target = values(text, points) + noise * np.random.default_rng(seed + 1).normal(size=rows)
    return Problem.regression(points, target, **settings)


def state_of(*terms):
    """A model from terms such as 1, "a", ("mul", "a", "b") and ("sin", ("scale", "a", 2.0))."""
    rows = [(CODES["variable"], 0, 0, 0.0)] * len(NAMES) + [(CODES["constant"], 0, 0, 1.0)]

    def place(term):
        if not isinstance(term, tuple):
            return len(NAMES) if term == 1 else NAMES.index(term)
        operands = [place(part) for part in term[1:] if not isinstance(part, float)]
        rows.append((CODES[term[0]], operands[0], operands[-1], term[-1] if isinstance(term[-1], float) else 0.0))
        return len(rows) - 1

    roots = np.array([place(term) for term in terms], np.int64)
    return {"nodes": np.array(rows, NODE), "roots": roots}


def graph_of(problem, *terms):
    graph = new_graphs(problem, 1)[0]
    load_graph(graph, state_of(*terms), len(NAMES))
    return graph


def settled(problem, *terms):
    """The front that tuning and pruning these terms leaves, with no search."""
    return search(problem, state_of(*terms), Budget(0.0))[0]


def texts_of(graph):
    return [str(term) for term in Formula.of(graph, len(NAMES)).terms.expressions(LEAVES)]


def rms(misses):
    return float(np.sqrt(np.mean(misses**2)))

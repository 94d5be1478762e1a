"""Setting up the memory and settings of one run."""

import numpy as np

from symplant.base.arrays import Floats, Record, Records
from symplant.base.errors import SymplantError
from symplant.expr import OPERATORS
from symplant.expr.operators import CODES
from symplant.search.layout import (
    FRONT_SLOTS,
    GRAPH,
    LEDGER,
    MAX_COLUMNS,
    MAX_LIBRARY_NODES,
    MAX_MODEL_NODES,
    MAX_TERMS,
    SCALE_NOW,
    Workspace,
)
from symplant.search.method import State
from symplant.search.problem import Problem

_SHARES = {"mul": 4, "add": 2}  # of the draws of a function; the others have one each
_ROUNDING = 1e-14  # relative to the target


def new_workspace(problem: Problem, seed: int) -> Workspace:
    rows, grammar = problem.rows, problem.grammar
    ledger = np.zeros(1, LEDGER)[0]
    ledger["one"] = len(problem.points)
    ledger["max_terms"], ledger["max_depth"] = grammar.terms, grammar.depth
    codes = [CODES[name] for name in grammar.functions for _ in range(_SHARES.get(name, 1))]
    ledger["functions"], ledger["function_codes"][: len(codes)] = len(codes), codes
    ledger["arguments"][-len(OPERATORS) :] = [operator.argument for operator in OPERATORS.values()]
    ledger["adds"] = "add" in grammar.functions or "sub" in grammar.functions
    ledger["multiplies"] = "mul" in grammar.functions
    ledger["samples"], ledger["price"] = max(problem.samples, 2), problem.price
    ledger["has_bounds"] = rows.first_bound < len(rows.target)
    ledger["random"] = seed
    ledger["best_score"] = ledger["best_error"] = np.inf
    target, scale = rows.target[: rows.first_bound], rows.scale[: rows.first_bound]
    ledger["exact_error"] = max(_ROUNDING**2 * np.sum((scale * target) ** 2), 1e-290)
    centred = scale * (target - np.average(target, weights=scale**2))
    # A constant target still has to be worth its one constant.
    ledger["total_error"] = max(centred @ centred, 1e12 * ledger["exact_error"])
    vectors = np.empty((3, len(rows.target)))
    vectors[SCALE_NOW] = np.where(np.arange(len(rows.target)) < rows.first_bound, rows.scale, 0.0)
    values = new_values(problem)
    basis = np.empty((MAX_COLUMNS, len(rows.target)))
    return Workspace(ledger, rows, values, np.empty_like(values), basis, vectors, np.zeros(FRONT_SLOTS, GRAPH))


def new_values(problem: Problem) -> Floats:
    """Room for every node's values, with those of the variables and of `one` in place."""
    variables, points = problem.points.shape
    values = np.empty((variables + 1 + MAX_MODEL_NODES + MAX_LIBRARY_NODES, points))
    values[:variables], values[variables] = problem.points, 1.0
    return values


def new_graphs(problem: Problem, count: int) -> Records:
    """Graphs that hold the variables and `one`, and no terms."""
    one = len(problem.points)
    graphs = np.zeros(count, GRAPH)
    graphs["count"], graphs["score"] = one + 1, np.inf
    nodes, traits = graphs["nodes"][:, : one + 1], graphs["traits"][:, : one + 1]
    nodes["op"][:, one], nodes["value"][:, one] = CODES["constant"], 1.0
    traits["size"] = traits["depth"] = 1
    traits["key"] = np.random.default_rng(0).integers(1 << 62, size=one + 1)
    traits["is_angle"][:, list(problem.angles)] = 1
    return graphs


def load_graph(graph: Record, state: State, variables: int) -> None:
    """Put a state's model in a new graph. Kernels do not check indices, so a damaged state is refused here."""
    nodes, roots = state["nodes"], state["roots"]
    count, first = len(nodes), variables + 1
    links = np.stack([nodes["left"], nodes["right"]])[:, first:]
    if not (
        first <= count <= first + MAX_MODEL_NODES
        and np.count_nonzero(nodes["op"] == CODES["variable"]) == variables
        and np.all((nodes["op"] >= 0) & (nodes["op"] < len(CODES)))
        and np.all((links >= 0) & (links < np.arange(first, count)))
        and len(roots) <= MAX_TERMS + 1
        and np.all((roots >= 0) & (roots < count))
    ):
        raise SymplantError("the saved state of the search is damaged, or is for other variables")
    graph["count"], graph["terms"] = count, len(roots)
    graph["nodes"][first:count], graph["roots"][: len(roots)] = nodes[first:], roots

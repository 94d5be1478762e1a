"""The records and arrays that search kernels share."""

from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints, Record, Records
from symplant.expr.kernels import NODE
from symplant.expr.operators import CODES

MAX_VARIABLES = 300
MAX_TERMS = 64
MAX_DEPTH = 20
MAX_MODEL_NODES = 320  # besides the variables
MAX_LIBRARY_NODES = 160  # what a population holds beyond its model
MAX_NODES = MAX_VARIABLES + 1 + MAX_MODEL_NODES + MAX_LIBRARY_NODES
MAX_COLUMNS = 112  # weights and inner constants that are fitted together
FRONT_SLOTS = 96
NONE = -1

# What is known about the expression that ends in a node.
TRAITS = np.dtype(
    [
        ("size", "i8"),  # nodes when written out as a tree
        ("depth", "i8"),
        ("constants", "i8"),
        ("power", "i8"),  # the exponent that squares and cubes at its top come to
        ("is_angle", "i8"),  # changes by whole turns with an angle, so only sine and cosine may take it
        ("key", "i8"),  # a hash of the structure, blind to the constants
        ("centre", "f8"),  # mean and deviation over the points; only populations keep these true
        ("spread", "f8"),
    ]
)

# An ordered array of nodes and a weighted sum of some of them. It begins with the variables and the node
# `one`, whose weight is the intercept. A population and a single model have this same form.
GRAPH = np.dtype(
    [
        ("count", "i8"),
        ("terms", "i8"),
        ("size", "i8"),  # of the whole sum, weights included
        ("constants", "i8"),  # weights and inner constants
        ("error", "f8"),  # weighted sum of squares
        ("score", "f8"),  # description length; lower is better
        ("roots", "i8", (MAX_TERMS + 2,)),
        ("weights", "f8", (MAX_TERMS + 2,)),
        ("nodes", NODE, (MAX_NODES,)),
        ("traits", TRAITS, (MAX_NODES,)),
    ]
)

# The settings of a run, its counters, and small scratch arrays.
LEDGER = np.dtype(
    [
        ("one", "i8"),  # the index of the node `one`, which is the number of variables
        ("max_terms", "i8"),
        ("max_depth", "i8"),
        ("functions", "i8"),
        ("function_codes", "i8", (4 * len(CODES),)),  # a function appears once for each share of the draws
        ("arguments", "i8", (len(CODES),)),  # each operator's Argument
        ("allows", "i8", (len(CODES),)),  # whether each operator may appear
        ("samples", "f8"),
        ("price", "f8"),
        ("pole_charge", "f8"),  # nats, for each function that comes near its pole
        ("exact_error", "f8"),  # an error this small is rounding
        ("total_error", "f8"),  # the error of the best constant
        ("has_bounds", "i8"),
        ("random", "u8"),
        ("work", "i8"),  # passes over the points so far
        ("best_score", "f8"),  # on the front
        ("best_error", "f8"),
        ("improved_at", "i8"),  # the work done when the best score last fell by much
        ("columns", "i8"),  # in the basis
        ("owners", "i8", (MAX_COLUMNS,)),  # the node whose constant each column after the terms belongs to
        ("triangle", "f8", (MAX_COLUMNS, MAX_COLUMNS)),  # column j is the sum of triangle[j, i]*basis[i], i <= j
        ("projections", "f8", (MAX_COLUMNS,)),  # of the target on the basis
        ("overlaps", "f8", (MAX_COLUMNS + 4,)),
        ("matrix", "f8", (MAX_COLUMNS, MAX_COLUMNS)),
        ("step", "f8", (MAX_COLUMNS,)),
        ("origin", "f8", (MAX_COLUMNS,)),
        ("kept_roots", "i8", (MAX_TERMS + 2,)),
        ("cut_scores", "f8", (MAX_TERMS + 2 + MAX_NODES,)),
        ("marks", "i8", (MAX_NODES,)),
    ]
)


class Rows(NamedTuple):
    """What a model f is fitted to. Each row asks that a weighted sum of f at a few points equal its target.

    The first `plain` rows are f at the point of the same index. Row `plain + r` is the sum of
    `factors[j] * f(point[places[j]])` for `starts[r] <= j < starts[r + 1]`, where the places follow each other.
    Rows from `first_bound` on only ask to be at least their target. The error is the sum of `(scale * miss)**2`.
    """

    target: Floats
    scale: Floats
    plain: int
    first_bound: int
    starts: Ints
    places: Ints
    factors: Floats


class Workspace(NamedTuple):
    """What one run needs to fit a model. Kernels never allocate."""

    ledger: Record
    rows: Rows
    values: Floats  # (nodes, points), of the model being fitted
    adjoints: Floats  # (nodes, points)
    basis: Floats  # (columns, rows), orthonormal
    vectors: Floats  # (3, rows), indexed by the names below
    front: Records  # the best graph of each size


SCALE_NOW, RESIDUAL, COLUMN = range(3)  # SCALE_NOW is the rows' scale, with 0 where a bound is slack

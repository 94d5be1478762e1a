"""Choosing among models by their error on held-aside samples, which is less telling than it looks.

Neighbouring samples of a log share their errors, so a large model can win on them by luck. So can any model that
reads a slowly drifting variable, such as a position, since that variable tells which part of the log a sample is in.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.expr.operators import CODES
from symplant.search import Formula

NEGLIGIBLE, EXACT = 1e-4, 1e-10  # errors, against the size of the target
_NODES_FOR_EXACTNESS = 8
_SAMPLES_PER_NODE = 2.0  # each node has to lower the error by this share of one held-aside sample's part in it
_NODE_SHARES = (0.002, 0.02)
_GLANCES = 100  # at a variable, to count how often it crosses its range
FEW_CROSSINGS = 8


@dataclass(frozen=True)
class Referee:
    size: float  # of the target
    node_price: float
    crossings: Floats

    @classmethod
    def of(cls, points: Floats, target: Floats) -> "Referee":
        """From the held-aside samples, in the order of time."""
        node_price = float(np.clip(_SAMPLES_PER_NODE / len(target), *_NODE_SHARES))
        return cls(float(np.sqrt(np.mean(target**2))), node_price, crossings_of(points))

    @property
    def drifting(self) -> Bools:
        return self.crossings < FEW_CROSSINGS

    def best(self, models: Sequence[Formula], errors: Floats) -> int:
        """A negligible gain buys nothing, but an exact model may be a few nodes longer than the best of the rest."""
        sizes = np.array([model.size for model in models])
        doubts = np.array([np.sum(0.5 / self.crossings[_variables_of(model)]) for model in models])
        with np.errstate(divide="ignore"):
            costs = np.log(np.maximum(errors, NEGLIGIBLE * self.size)) + self.node_price * sizes + doubts
        best = np.lexsort([errors, sizes, costs])[0]
        exact = np.flatnonzero((errors <= EXACT * self.size) & (sizes <= sizes[best] + _NODES_FOR_EXACTNESS))
        return int(exact[np.argmin(sizes[exact])] if len(exact) else best)


def crossings_of(points: Floats) -> Floats:
    """How often each variable crosses its range, from points in the order of time."""
    glances = points[:, :: 1 + points.shape[1] // _GLANCES]
    spans = glances.max(axis=1, initial=-np.inf) - glances.min(axis=1, initial=np.inf)
    return np.divide(np.abs(np.diff(glances)).sum(axis=1), spans, out=np.full(len(points), np.inf), where=spans > 0)


def _variables_of(model: Formula) -> Bools:
    nodes, is_read = model.terms.nodes, np.zeros(len(model.terms.nodes), bool)
    operations = nodes[nodes["op"] > CODES["constant"]]
    is_read[operations["left"]] = is_read[operations["right"]] = is_read[model.terms.outputs] = True
    return is_read[: model.terms.inputs]

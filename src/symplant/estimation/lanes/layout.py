"""How a log is cut into segments for the lanes, and where the kernels keep what they work on."""

import math
import weakref
from collections.abc import Hashable
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.lanes import QUAD, WIDTH, lane_array, padded_table
from symplant.estimation.data import Data, ragged_range
from symplant.estimation.lanes.code import Compiled
from symplant.estimation.lanes.kernels import TALLIES, Memory
from symplant.estimation.lanes.tape import Tape, forcing_of

BOUNDS = np.dtype([("first", "i8"), ("last", "i8"), ("is_continued", "?")], align=True)
_SHORTEST, _LONGEST = 12, 1_024  # rows of a segment; the joins cost about as much as so few, and more cores need more
_FOR_TWO_CORES = 3_000  # rows; with fewer, waking a second thread takes as long as its share


class Segmentation:
    """It depends on the log alone, so the results do not depend on the number of cores."""

    def __init__(self, data: Data):
        firsts, lasts = data.stretches
        rows, bundles = lasts - firsts + 1, math.ceil(len(data) / (WIDTH * _LONGEST))
        wanted = WIDTH * (bundles + bundles % 2 if len(data) > _FOR_TWO_CORES else 1)
        length = max(math.ceil(len(data) / wanted), _SHORTEST)
        if data.are_windows:
            length = int(rows.max())  # a simulation forgets its start too slowly to be worth cutting
        while len(rows) < wanted < np.sum(-(-rows // length)):
            length += 1 + length // 16
        counts = -(-rows // length)
        self.recordings, place = ragged_range(counts)
        self.bounds = np.empty(len(place), BOUNDS)
        edges = (
            firsts[self.recordings] + rows[self.recordings] * edge // counts[self.recordings]
            for edge in (place, place + 1)
        )
        self.bounds["first"], self.bounds["last"] = next(edges), next(edges) - 1
        self.bounds["is_continued"] = place + 1 < counts[self.recordings]
        self.firsts, self.beginnings = self.bounds["first"].copy(), np.flatnonzero(place == 0)
        lengths = self.bounds["last"] - self.bounds["first"] + 1
        self.order = np.argsort(-lengths, kind="stable")
        self.goes_on, self.shape = np.append(data.follows[1:], False), data.measured.shape
        self.counts = np.isfinite(data.measured).sum(axis=0)
        # The bundles lie end to end along one axis of steps. Lanes that are left over repeat the last segment.
        members = self.order[np.minimum(np.arange(-(-len(place) // WIDTH) * WIDTH), len(place) - 1)].reshape(-1, WIDTH)
        bundle, elapsed = ragged_range(lengths[members[:, 0]])
        self.edges: list[int] = [0, *np.cumsum(lengths[members[:, 0]]).tolist()]
        is_within = elapsed[:, None] < lengths[members][bundle]
        self._rows = np.minimum(self.firsts[members][bundle] + elapsed[:, None], self.bounds["last"][members][bundle])
        measured = np.where(is_within[:, None], self.in_lanes(data.measured), np.nan)
        self.readings = (
            measured,
            1.0 * (self.goes_on[self._rows] & is_within),
            np.where(is_within, self._rows, len(data)),
        )
        self.inputs: dict[Hashable, tuple[Floats, Floats, Floats]] = {}  # the taps in lanes, of the latest systems

    def in_lanes(self, table: Floats) -> Floats:
        """From (rows, ...) to (steps, ..., lanes)."""
        return np.ascontiguousarray(np.moveaxis(table[self._rows], 1, -1))

    @cached_property
    def probes(self) -> Floats:
        """(rows, readings, lanes): random signs, and zeros in the first lane."""
        probes = lane_array(*self.shape)
        bits = np.unpackbits(np.random.default_rng(0).integers(256, size=probes.size // 8, dtype=np.uint8))
        np.subtract(2 * bits.reshape(probes.shape), 1.0, out=probes)
        probes[..., 0] = 0.0
        return probes


_segmentations: "weakref.WeakKeyDictionary[Data, Segmentation]" = weakref.WeakKeyDictionary()


def segmentation_of(data: Data) -> Segmentation:
    if (found := _segmentations.get(data)) is None:
        found = _segmentations[data] = Segmentation(data)
    return found


def new_memory(form: Compiled) -> tuple[Memory, dict[str, int]]:
    """For one thread, with the register at which each part begins."""
    size, count = len(form.code.later), len(form.code.readings)
    shapes = {
        "registers": (len(form.registers),),
        **dict.fromkeys(("prior", "filtered"), (size,)),
        "gains": (count, size),
        **dict.fromkeys(("errors", "weights"), (count,)),
        "reading_slopes": (len(form.code.reading_slopes),),
        **dict.fromkeys(("covariance", "scratch", "sensitivity"), (size, size)),
        "information": (size + 1, size),
        "was_outlier": (count,),
        **dict.fromkeys(("spread", "effects"), (size,)),
        "tallies": (TALLIES,),
    }
    edges = list(accumulate(map(math.prod, shapes.values()), initial=0))
    registers = lane_array(edges[-1])
    registers[: len(form.registers)] = form.registers[:, None]
    views = [
        registers[first:stop].reshape(*shape, WIDTH)
        for shape, (first, stop) in zip(shapes.values(), pairwise(edges), strict=True)
    ]
    return Memory(registers, *views[1:]), dict(zip(shapes, edges, strict=False))


class Recorder:
    """What a pass writes down at each row, from a memory whose parts begin at these registers."""

    def __init__(self, form: Compiled, firsts: dict[str, int], rows: int, columns: int):
        code, first = form.code, firsts["prior"]
        by_parameters = firsts["reading_slopes"] + len(code.by_reading.places)
        taped = [
            *range(first, by_parameters),
            *range(code.derivatives, code.derivatives + code.packed),
            *range(by_parameters, firsts["covariance"]),
        ]
        self.taped = np.array(taped + [0] * (-len(taped) % QUAD), np.uint32)
        names = ("prior", "filtered", "gains", "errors", "weights", "reading_slopes")
        parts = [*(firsts[name] - first for name in names), by_parameters - first]
        self.tape = Tape(padded_table(rows + 1, len(self.taped)), *parts)
        places = np.arange(len(taped) - len(form.forced_lines), len(taped))
        shape = len(code.later) + len(code.readings), columns
        self.by_parameters = forcing_of(
            form.forced_lines, form.forced_columns, places, shape, np.empty((0, 0)), self.tape.table
        )

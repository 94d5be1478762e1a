"""The input is designed piece by piece over a receding horizon, in which an evolution strategy tries changes."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from symplant.base import progress
from symplant.base.arrays import Floats, Ints
from symplant.estimation.lanes.filter import Filter
from symplant.estimation.noise import Noise
from symplant.experiment.changes import Changes
from symplant.experiment.ensemble import Past
from symplant.experiment.information import Criterion, Information, Recordings
from symplant.experiment.rehearsal import Rehearsal
from symplant.identification.diagnosis.modes import poles_along

_PERIODS = 2  # of the slowest mode, in the horizon
_LEAST_HORIZON, _LONGEST_HORIZON = 60, 3_000  # rows
_WHOLE = 300  # rows: an experiment of no more may be planned as one, and a longer one in at least two horizons
_PIECES = 3  # in the horizon, of which the first is kept
_GENERATIONS = 15
# In a generation, so many plans are simulated; of those that keep to the limits, so many have their information worked
# out; and of those that are better, so many are tried on the scenarios.
_SIMULATED, _JUDGED, _CHECKED = 64, 12, 6
_WATCHED = 4
_PERSISTENCE = 3  # times the generations, while no plan keeps to the limits
_MEMORIES = 3  # of the filter, that it is given to settle in


class Scales(NamedTuple):
    """In rows."""

    horizon: int
    shortest: float  # for which a level is worth holding
    lead: int  # that the filter sees before a plan

    @classmethod
    def of(cls, source: Filter, noise: Noise, order: int) -> "Scales":
        """From the filter's run through a standard signal of the whole length."""
        rows, speeds = len(source.data), np.median(np.abs(poles_along(source)), axis=0)
        speeds = speeds[speeds > 1 / rows]
        horizon = order + _PERIODS * math.tau / (speeds.min() if len(speeds) else 1 / rows)
        horizon = min(max(horizon, _LEAST_HORIZON), max(rows / 2, min(rows, _WHOLE)), _LONGEST_HORIZON + order)
        # A filter that corrects a share of each error forgets its past in the inverse of that many rows.
        sensors = np.array([noise.sensor[name] for name in source.system.states])
        corrected = np.max(1 - sensors * np.median(source.weights[rows // 2 :], axis=0) ** 2)
        lead = order + max(_MEMORIES / max(corrected, 1 / horizon), horizon / 4)
        return cls(int(horizon), max(min(0.5 / speeds.max(initial=1 / rows), horizon / 32), 1.0), int(lead))


class _Plan(NamedTuple):
    excess: float  # beyond the limits
    cost: float
    table: Floats  # the predicted states and the inputs


@dataclass
class Search:
    rehearsal: Rehearsal
    criterion: Criterion
    scales: Scales
    effort: float
    random: np.random.Generator
    # The model, and the scenarios that were nearest to a limit of late. Every plan is tried on these few.
    _watched: Ints = field(default_factory=lambda: np.zeros(1, np.int64))

    def run(self, standard: Floats) -> Floats:
        """The inputs, (rows, inputs). The best standard signal is where it starts, and is always on offer."""
        rehearsal, request, (horizon, _, lead) = self.rehearsal, self.rehearsal.request, self.scales
        states, piece = rehearsal.prior.system.states, max(horizon // _PIECES, 1)
        table = np.empty((request.rows, len(states) + len(request.ranges)))
        table[0] = [rehearsal.start[name] for name in (*states, *request.ranges)]
        past, known, planned = rehearsal.guarded.beginning(rehearsal.start), self.criterion.known, standard[1:]
        with progress.bar("designing", math.ceil((request.rows - 1) / piece)) as advance:
            for first in range(1, request.rows, piece):
                history, offered = table[max(first - lead, 0) : first], standard[first : first + horizon]
                plan = self._improved(planned[:horizon], offered, past, history, known)
                table[first : first + piece], planned = plan[:piece], plan[piece:, len(states) :]
                past = rehearsal.guarded.run(past, plan[:piece, len(states) :, None])[1]
                known = self.criterion.after(known, Recordings(history, plan[:piece, :, None], request.step))
                self.criterion, known = self.criterion.undecided([own[0] for own in known])
                advance()
        return table[:, len(states) :]

    def _improved(self, planned: Floats, offered: Floats, past: Past, history: Floats, known: Information) -> Floats:
        """The table of the best plan for the horizon, of which the first rows were `planned` before."""
        rehearsal, request, width = self.rehearsal, self.rehearsal.request, offered.shape[1]
        changes = Changes(request, rehearsal.resting, self.scales.shortest, self.random)
        inputs = np.vstack([planned, np.repeat(planned[-1:], len(offered) - len(planned), axis=0)])
        best, generations = _Plan(np.inf, np.inf, inputs), math.ceil(_GENERATIONS * self.effort)
        for generation in range(_PERSISTENCE * generations):
            if generation >= generations and best.excess == 0:
                break
            blank = len(planned) if generation == 0 and len(planned) < len(offered) else None
            plans = changes.of(best.table[:, -width:], _SIMULATED if request.limits else _JUDGED, blank)
            if generation == 0:
                plans[..., 0], plans[..., 1], plans[..., 2] = inputs, offered, rehearsal.resting
            elif best.excess > 0:
                plans = changes.calmer(plans)
            tables, slacks = rehearsal.predicted(past, request.followed(plans, past.inputs[-1]), self._watched)
            judged = np.argsort(np.maximum(-slacks, 0.0), kind="stable")[:_JUDGED]
            tables = tables[..., judged[: max(np.count_nonzero(slacks >= 0), 1)]]
            costs = self.criterion.cost(self.criterion.after(known, Recordings(history, tables, request.step)))
            order = np.argsort(costs)
            if not len(order := order if best.excess > 0 else order[costs[order] < best.cost][:_CHECKED]):
                continue
            slacks = rehearsal.slack(past, tables[:, -width:, order])
            excesses = np.maximum(-slacks.min(axis=1), 0.0)
            excess, top = float(excesses.min()), order[np.argmin(excesses)]
            nearest = dict.fromkeys([0, *np.argmin(slacks, axis=1).tolist(), *self._watched.tolist()])
            self._watched = np.array(list(nearest)[: 1 + _WATCHED])
            if generation == 0 or (excess, costs[top]) < best[:2]:
                best = _Plan(excess, costs[top], tables[..., top])
        return best.table

"""A machine of many states as parts of a few, each of which takes the other states as measured.

Simulating all states to judge one equation costs the cube of their number. Parts cost the same each, and only the
last refinement has them all together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.multistep.sketch import Sketch
from symplant.dynamics.terms.exploration import Finding
from symplant.dynamics.track import Track

_MOST_STATES = 4  # in a part
_GROWN_TOGETHER = 6  # equations that may take new terms once the parts are put together
_NOTABLE_LOSS = 1.25  # times the error; among many states, a smaller one is not worth that
_COUPLED = 0.5  # the share of runs in which one equation has to read the other's state


def parts_of(recording: Recording, findings: Sequence[Finding]) -> list["Part"]:
    """States that the runs found to read each other stay together, the most surely coupled first."""
    count, names = len(recording.states), recording.states
    if count <= _MOST_STATES:
        return [Part(recording, tuple(range(count)))]
    reads = np.zeros((count, count))
    for found in findings:
        pairs = {(term.state, leaf.name) for term in found.thrifty.terms for leaf in term.body.variables()}
        for state, name in pairs:
            if name in names:
                reads[state, names.index(name)] += 1
    coupling = np.triu(reads + reads.T, 1) / len(findings)
    groups = [{state} for state in range(count)]
    for first, second in sorted(np.argwhere(coupling >= _COUPLED).tolist(), key=lambda pair: -coupling[tuple(pair)]):
        if len(joined := groups[first] | groups[second]) <= _MOST_STATES:
            groups = [joined if state in joined else group for state, group in enumerate(groups)]
    distinct = dict.fromkeys(tuple(sorted(group)) for group in groups)
    return [Part(recording, states) for states in sorted(distinct, key=len, reverse=True)]


@dataclass(frozen=True)
class Part:
    whole: Recording
    states: tuple[int, ...]  # of the whole

    @cached_property
    def recording(self) -> Recording:
        """With the other states in front of the inputs."""
        whole, track, count = self.whole, self.whole.track, len(self.states)
        others = [state for state in range(track.state_count) if state not in self.states]
        if not others:
            return whole
        values = track.values[:, [*self.states, *others, *range(track.state_count, track.values.shape[1])]].copy()
        for column in values.T[count : track.state_count]:
            # A window runs on through a reading that was set aside, so it needs a value there.
            is_missing = np.isnan(column)
            column[is_missing] = np.interp(np.flatnonzero(is_missing), np.flatnonzero(~is_missing), column[~is_missing])
            if whole.continuous:  # an input is held through a step, and a state's mean there is its value halfway
                column[:-1] += np.diff(column) / 2
        states, inputs = (tuple(whole.states[state] for state in own) for own in (self.states, others))
        return replace(
            whole, track=Track(values, track.follows, count, len(others)), states=states, inputs=inputs + whole.inputs
        )

    def narrowed(self, sketch: Sketch) -> Sketch:
        """The part's equations among those of the whole."""
        frame = replace(sketch.frame, states=self.recording.states, inputs=self.recording.inputs)
        return sketch.renumbered(frame, {state: place for place, state in enumerate(self.states)})


def joined(whole: Sketch, parts: Sequence[Part], sketches: Sequence[Sketch]) -> Sketch:
    """One sketch of each part, in the frame of `whole`."""
    pairs = zip(parts, sketches, strict=True)
    wide = [sketch.renumbered(whole.frame, dict(enumerate(part.states))) for part, sketch in pairs]
    terms, limits = (term for own in wide for term in own.terms), (limit for own in wide for limit in own.limits)
    return Sketch(whole.frame, tuple(terms), tuple(limits))


def most_dependent(parts: Sequence[Part], errors_alone: Sequence[Floats], errors_together: Floats) -> tuple[str, ...]:
    """The few states whose errors grow most when the other states are simulated too, rather than measured."""
    alone = np.empty(len(errors_together))
    alone[[state for part in parts for state in part.states]] = np.concatenate(errors_alone)
    kept = alone / np.maximum(errors_together, 1e-300)
    worst = np.argsort(kept, kind="stable")[:_GROWN_TOGETHER]
    if len(kept) > _GROWN_TOGETHER:
        worst = worst[kept[worst] < 1 / _NOTABLE_LOSS]
    return tuple(parts[0].whole.states[state] for state in sorted(worst))

"""The hidden states of a machine at rest, for given measurements and inputs.

`model.steady_state` cannot serve here. Exports have no library of linear algebra and must do bounded work, and the
library has to start where they do, for as many rows as a grid has points. The tests hold the two against each other.
"""

from typing import NamedTuple

from symplant.base.arrays import Floats
from symplant.base.compiling import inner, kernel
from symplant.realtime.algebra import Memory, copy, dot
from symplant.realtime.functions import Function, evaluate

_MOST_STEPS = 500


class Rest(NamedTuple):
    correction: Function  # from the hidden states, the measured ones and the inputs to a step towards rest
    usual: Floats  # where the hidden states start
    point: Memory
    hidden: Memory
    step: Memory
    next_step: Memory


@inner
def settle(rest: Rest, measured: Floats, inputs: Floats) -> None:
    """The chord method: Newton's with a fixed Jacobian. A step is halved until the one after it is shorter."""
    count = len(rest.hidden)
    copy(rest.usual, rest.hidden)
    copy(rest.usual, rest.point)
    for i in range(len(measured)):
        rest.point[count + i] = measured[i]
    for i in range(len(inputs)):
        rest.point[count + len(measured) + i] = inputs[i]
    evaluate(rest.correction, rest.point, rest.step)
    share = 1.0
    for _ in range(_MOST_STEPS):
        for i in range(count):
            rest.point[i] = rest.hidden[i] + share * rest.step[i]
        evaluate(rest.correction, rest.point, rest.next_step)
        if dot(rest.next_step, rest.next_step) < dot(rest.step, rest.step):
            copy(rest.point, rest.hidden)
            copy(rest.next_step, rest.step)
            share = min(2 * share, 1.0)
        elif share < 1e-9:
            break
        else:
            share /= 2


@kernel
def settle_rows(rest: Rest, measured: Floats, inputs: Floats, hidden: Floats) -> None:
    for row in range(len(measured)):
        settle(rest, measured[row], inputs[row])
        copy(rest.hidden, hidden[row])

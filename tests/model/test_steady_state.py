"""The real-time searches for a steady state, against the one that the library uses."""

import numpy as np
import pytest
from tracked import TWO_TANKS, designed

from symplant import Model, operating_point
from symplant.base.packing import packed
from symplant.control.realtime.loop import sense
from symplant.statespace.rest import hidden_at_rest, rest_map

CASCADE = [
    "rate(low) = sqrt(up) - 0.5*low",
    "rate(up) = valve**2 - 0.7*sqrt(up)",
    "rate(valve) = delay(u, 0.3) - valve",
]
MOTOR = ["rate(w) = 3*i - w", "rate(i) = 4*(u - i - w)", "rpm = 2*w"]


@pytest.mark.parametrize("applied", [0.6, 1.0, 1.7])
@pytest.mark.parametrize(("lines", "hidden"), [(CASCADE, "up,valve"), (MOTOR, "w,i")])
def test_hidden_states_rest_where_the_operating_point_has_them(lines, hidden, applied):
    model = Model.from_equations(lines, inputs="u", hidden=hidden, dt=0.1)
    values, usual = operating_point(model, {"u": applied}).values, model.filter_noise.usual
    measured, wanted = [values[name] for name in model.states], [values[name] for name in model.hidden]
    assert hidden_at_rest(model.equations, usual, np.array([measured]), np.array([[applied]]))[0] == pytest.approx(
        wanted
    )
    assert rest_map(model.equations, values) @ [1, *measured, applied] == pytest.approx(wanted)


@pytest.mark.parametrize("goals", [(4.0, 3.0), (6.0, 2.5)])
def test_the_target_of_a_controller_is_the_operating_point_at_its_goals(goals):
    loop = designed("tanks", "lqr").assembly.new_loop(1)
    schedule = loop.goals.schedule._replace(defaults=np.array(goals))
    loop = loop._replace(goals=loop.goals._replace(schedule=schedule, is_governed=False, reach=np.full(2, np.inf)))
    sense(packed(loop), np.array(goals))
    values = operating_point(TWO_TANKS, dict(zip("ab", goals, strict=True))).values
    assert loop.target.point[:4] == pytest.approx([values[name] for name in "abpq"], rel=1e-4)

import threading

import numpy as np
import pytest
from plants import QUICK

import symplant
from symplant.base.workers import spread

STATES = [f"x{place}" for place in range(8)]


def chain(continuous=False, rows=600):
    """Each state is driven by the one before it, and the first by the input."""
    keep = -2 if continuous else 0.8
    sides = {
        state: f"{keep}*{state} + {2 if continuous else 0.25}*{source}"
        for state, source in zip(STATES, ["u", *STATES], strict=False)
    }
    truth = symplant.Model.from_equations(sides, inputs="u", dt=0.1, continuous=continuous)
    random = np.random.default_rng(0)
    columns = {name: random.uniform(-1, 1, rows) for name in STATES}
    columns |= {"u": np.repeat(random.uniform(-1, 1, rows), 6)[:rows], "run": np.arange(rows) // 100}
    log = symplant.read(columns, STATES, "u", dt=0.1, trajectory="run")
    return truth, log.with_values(states=truth.simulate(log))


@pytest.mark.parametrize("continuous", [False, True])
def test_a_chain_of_eight_states_comes_out_whole(continuous):
    truth, log = chain(continuous)
    model = symplant.fit(log, order=1, continuous=continuous, **QUICK)
    assert model.equations.term_count == truth.equations.term_count
    points = np.random.default_rng(1).uniform(-1, 1, (20, 9))
    np.testing.assert_allclose(
        model.step(points[:, :8], points[:, 8:]), truth.step(points[:, :8], points[:, 8:]), atol=1e-4
    )


def test_many_states_hold_their_priors_and_repeat_on_any_number_of_workers():
    log = chain()[1]
    log = log.with_values(states=log.states + 0.01 * np.random.default_rng(2).normal(size=log.states.shape))
    priors = ["next(x5) == 0.8*x5 + 0.25*x4", "next(x1) == 0 when x0 == 0 and x1 == 0"]
    one, three = (symplant.fit(log, order=1, priors=priors, effort=0.25, jobs=jobs) for jobs in (1, 3))
    assert one.equations == three.equations
    after = one.step([0, 0, 0.3, 0.2, 1, 1, 0, 0], [0.7])
    assert after[[1, 5]] == pytest.approx([0, 1.05], abs=1e-12)


def test_work_within_work_keeps_its_order_and_starts_no_more_threads():
    threads = set()

    def inner(item):
        threads.add(threading.get_ident())
        return item

    rows = [list(range(first, first + 20)) for first in range(0, 100, 20)]
    assert spread(lambda row: spread(inner, row, 2), rows, 2) == rows
    assert len(threads) <= 2

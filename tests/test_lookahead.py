"""Calls that are made in advance on other processes."""

import os
import pickle
from functools import partial

import pytest
from slow_calls import slowly

from symplant.base.lookahead import Lookahead
from symplant.base.workers import Deadline


def results_of(lookahead, numbers):
    calls = {number: partial(slowly, number, os.getpid()) for number in numbers}
    for place in range(len(numbers)):
        yield lookahead.first_of({number: calls[number] for number in numbers[place : place + 4]})


def test_another_process_joins_in_and_the_results_stay_in_order_even_if_it_dies():
    with Lookahead(2, "math") as lookahead:
        for number, (inverse, process) in enumerate(results_of(lookahead, range(1, 1_500)), 1):
            assert inverse == 1 / number
            if process != os.getpid():
                break
        assert process != os.getpid()
        fatal = range(-8, 0)
        assert list(results_of(lookahead, fatal)) == [(1 / number, os.getpid()) for number in fatal]


def test_one_job_starts_no_process_and_makes_no_call_in_advance():
    made = []
    with Lookahead(1, "math") as lookahead:
        for wanted in range(3):
            lookahead.first_of({number: partial(made.append, number) for number in (wanted, 9)})
        with pytest.raises(ZeroDivisionError):
            lookahead.first_of({"fails": partial(slowly, 0, os.getpid())})
    assert made == [0, 1, 2]


def test_a_deadline_travels_as_the_time_that_is_left(monkeypatch):
    packed = pickle.dumps(Deadline(100))
    monkeypatch.setattr("symplant.base.first_run.compilation._waited", 1e6)
    assert pickle.loads(packed).seconds_left == pytest.approx(100, abs=5)
    assert not pickle.loads(pickle.dumps(Deadline(None))).is_past()

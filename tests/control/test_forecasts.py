"""Measured inputs, bands, prices and levels."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog
from tracked import MIXER, ROOM, closed_loop, designed

import symplant
from symplant import SymplantError, SymplantWarning
from symplant.control.tracking.running import Status

pytestmark = pytest.mark.filterwarnings("error")
STEPS = 96
HOURS = np.arange(2 * STEPS) / 4 % 24
OUTSIDE, TARIFF = 5 + 4 * np.sin((HOURS - 9) * np.pi / 12), np.where((HOURS >= 16) & (HOURS < 20), 0.5, 0.2)
LOWEST = np.where((HOURS >= 7) & (HOURS < 22), 20.0, 18.0)


def a_day(design, unit=1.0):
    future = {"given": {"outside": OUTSIDE}, "price": {"heat": unit * TARIFF}, "limits": {"T": (LOWEST, 24)}}
    states, inputs = closed_loop(design.controller(), ROOM, [21], STEPS, **future)
    assert np.all((LOWEST[: STEPS + 1] <= states[:, 0]) & (states[:, 0] <= 24))
    assert np.array_equal(inputs[:, 1], OUTSIDE[:STEPS])
    return states[:, 0], inputs[:, 0]


def least_bill(last):
    """Of a heater of any power that ends the day as warm, by a linear programme."""
    kept, ages = np.exp(-0.018), np.arange(STEPS)[:, None] - np.arange(STEPS)
    effects = (1 - kept) * kept**ages * (ages >= 0)
    free = 21 * kept ** np.arange(1, STEPS + 1) + effects @ OUTSIDE[:STEPS]
    ends = np.concatenate([free - np.append(LOWEST[1:STEPS], last), 24 - free])
    return linprog(TARIFF[:STEPS], 45 * np.vstack([-effects, effects]), ends, bounds=(0, 1)).fun


@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_the_bill_is_near_the_least_possible_in_any_unit(unit):
    warmth, heat = a_day(designed("room", "mpc"), unit)
    assert 1 <= TARIFF[:STEPS] @ heat / least_bill(warmth[-1]) < 1.015


def test_a_switched_heater_keeps_its_levels_its_dwell_and_the_band_also_once_saved(tmp_path):
    designed("switched room", "mpc").save(tmp_path / "room.json")
    warmth, heat = a_day(symplant.load(tmp_path / "room.json"))
    spells = [len(list(spell)) for _, spell in itertools.groupby(heat)]
    assert set(heat) == {0, 1} and min(spells[:-1]) >= 2
    assert TARIFF[:STEPS] @ heat / least_bill(warmth[-1]) < 1.08


@pytest.mark.parametrize("method", ["mpc", "lqr", "pid"])
def test_a_measured_step_is_met_before_it_shows(method, tmp_path):
    def errors(is_told):
        control, state, late, found = symplant.load(path).controller(), np.zeros(len(MIXER.extended_state)), 0.0, []
        for feed in np.where(np.arange(120) < 10, 0.0, 0.4):
            chosen = control(state[:1], given={"feed": feed * is_told})
            state, late = MIXER.step(state, [late, feed]), chosen[0]
            found.append(abs(state[0]))
        return np.array(found)

    designed("mixer", method).save(path := tmp_path / "mixer.json")
    assert errors(True).sum() < 0.3 * errors(False).sum() and errors(True)[-1] < 1e-3


def test_with_a_delay_the_applied_inputs_are_those_that_arrived():
    def run(is_read_back):
        control, state, sent = designed("mixer", "lqr").controller(), np.zeros(len(MIXER.extended_state)), [0.0, 0.0]
        for _ in range(20):
            sent.append(control(state[:1], {"y": 0.3}, [sent[-2], 0] if is_read_back else None, {"feed": 0})[0])
            state = MIXER.step(state, [sent[-2], 0])
        return sent

    assert run(True) == pytest.approx(run(False), abs=1e-4)


def test_a_measured_input_that_is_missing_or_wild_is_reported_and_the_last_stands_in():
    control = designed("mixer", "lqr").controller()
    with pytest.warns(SymplantWarning, match="missing"):
        steps = [
            (control([0], given=given)[1], control.status)
            for given in (None, {"feed": 0.1}, {"feed": np.nan}, {"feed": 999})
        ]
    assert steps == [
        (0, Status.MISSING_READING),
        (0.1, 0),
        (0.1, Status.MISSING_READING),
        (0.1, Status.MISSING_READING),
    ]


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (("room", "mpc"), {"given": {"heat": 1}}, "'heat' is no measured input"),
        (("room", "mpc"), {"price": {"outside": 1}}, "'outside' is no input that the controller sets"),
        (("room", "mpc"), {"goal": {"T": 21}}, "'T' has no goal"),
        (("room", "mpc"), {"limits": {"T": 20}}, "must be a pair"),
        (("room", "mpc"), {"limits": {"T": ([20, 25], 24)}}, "must stay below"),
        (("room", "mpc"), {"price": {"heat": [1, np.nan]}}, "the price of heat must be a finite number"),
        (("heater", "lqr"), {"limits": {"T": (0, 60)}}, "lqr cannot honour limits"),
    ],
)
def test_a_bad_course_is_refused(case, options, message):
    with pytest.raises(SymplantError, match=message):
        designed(*case).controller()([21], **options)

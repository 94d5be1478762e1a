from dataclasses import replace

import numpy as np
import pytest

from symplant import Model
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.data.splitting import lay_out
from symplant.dynamics.multistep.course import Course
from symplant.dynamics.multistep.folds import Folds
from symplant.dynamics.multistep.simulator import Simulator
from symplant.dynamics.multistep.sketch import Sketch, Term
from symplant.dynamics.stepper import Stepper
from symplant.dynamics.track import Track
from symplant.expr import parse

MODELS = {
    "history": (
        {"a": "a - 0.3*a[k-1] + 0.2*tanh(1.7*b - 0.4)*u", "b": "min(0.6*b + 0.5*a[k-2] + 0.1*u[k+1], 0.3)"},
        False,
    ),
    "continuous": ({"a": "b", "b": "-3*sin(1.1*a) - 0.4*b + 2*u"}, True),
}


def course_and_sketch(name, stride=1, horizons=(12,)):
    equations, continuous = MODELS[name]
    sketch = Sketch.of(
        replace(Model.from_equations(equations, inputs="u", continuous=continuous).equations, stride=stride)
    )
    values = np.random.default_rng(0).uniform(-1, 1, (160, 4)) * [1, 1, 1, 0] + [0, 0, 0, 0.05]
    recording = Recording(Track(values, np.arange(160) % 80 > 0, 2), ("a", "b"), ("u",), {}, continuous)
    layout = lay_out(recording, sketch.equations.history_rows, horizons, None, 0)
    return Course(recording.track, layout, sketch.equations.order, stride), sketch


@pytest.mark.parametrize(("name", "stride"), [("history", 1), ("history", 3), ("continuous", 1)])
def test_sensitivities_equal_differences(name, stride):
    course, sketch = course_and_sketch(name, stride)
    simulator, values = Simulator(course, *sketch.parametrised()), sketch.values
    steps = 1e-6 * np.eye(len(values))
    differences = [(simulator.misses(values + step) - simulator.misses(values - step)).ravel() / 2e-6 for step in steps]
    slopes = simulator.sensitivities(np.ones_like(simulator.misses(values)))
    np.testing.assert_allclose(slopes, np.transpose(differences), atol=1e-6)


@pytest.mark.parametrize(("name", "tolerance"), [("history", 1e-9), ("continuous", 0.01)])
def test_a_spare_term_acts_like_one_with_a_weight_of_zero(name, tolerance):
    course, sketch = course_and_sketch(name)
    body = parse("a*b")
    simulator = Simulator(course, *sketch.parametrised())
    spare = simulator.sensitivities(np.ones_like(simulator.misses(sketch.values)), [(1, body)])[:, -1]
    larger = sketch.with_terms([Term(1, 0.0, body), *sketch.terms])
    simulator = Simulator(course, *larger.parametrised())
    exact = simulator.sensitivities(np.ones_like(simulator.misses(larger.values)))[:, 0]
    np.testing.assert_allclose(spare, exact, atol=tolerance * np.abs(exact).max())


def test_folds_equal_refitting_without_each():
    course, _ = course_and_sketch("history")
    random = np.random.default_rng(1)
    slopes, misses = random.normal(size=(course.measured.size, 4)), random.normal(size=course.measured.size)
    is_free = np.array([[True] * 4, [True, False, True, False]])
    forced = np.array([[0, 0, 0, 0], [0, 0.3, 0, -2]])
    folds, changes = Folds(course.folds, slopes, misses), np.zeros(2)
    for part, steps in zip(course.folds, folds.left_out_steps(is_free, forced), strict=True):
        for choice, (free, expected) in enumerate(zip(is_free, forced.copy(), strict=True)):
            left = np.delete(misses + slopes @ expected, part)
            expected[free] = np.linalg.lstsq(np.delete(slopes, part, axis=0)[:, free], -left)[0]
            np.testing.assert_allclose(steps[choice], expected, atol=1e-6)
            changes[choice] += np.sum((misses + slopes @ expected)[part] ** 2 - misses[part] ** 2)
    np.testing.assert_allclose(folds.left_out_changes(is_free, forced), changes, rtol=1e-5)


def test_gains_and_losses_equal_refitting_with_one_parameter_more_or_less():
    random = np.random.default_rng(2)
    slopes, misses = random.normal(size=(50, 3)) * [1, 1e-4, 30], random.normal(size=50)

    def squares(free):
        return np.linalg.lstsq(slopes[:, free], misses)[1][0]

    folds, choice = (
        Folds([slice(0, 20), slice(20, 50)], slopes, misses),
        (np.array([[1, 1, 0]], bool), np.zeros((1, 3))),
    )
    assert folds.gains(*choice)[2] == pytest.approx(squares([0, 1]) - squares([0, 1, 2]), rel=1e-4)
    assert folds.losses(*choice, np.zeros(3))[0, 1] == pytest.approx(squares([0]) - squares([0, 1]), rel=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_windows_abreast_equal_windows_one_by_one(name):
    course, sketch = course_and_sketch(name, horizons=[70, 12, 5])
    equations, windows = sketch.equations, course.windows
    table = windows.table.copy()
    Stepper(equations).run(table, windows.starts, windows.stops)
    misses = Simulator(course, equations, []).misses(np.zeros(0))
    np.testing.assert_allclose(misses, table[course.rows, :2] - course.measured, atol=1e-12)
    runaway = equations.with_sides([parse("1e3*a**2 + 1"), parse("b")])
    assert Simulator(course_and_sketch(name)[0], runaway, []).misses(np.zeros(0)) is None


@pytest.mark.parametrize("name", MODELS)
def test_a_sketch_keeps_its_equations(name):
    course, sketch = course_and_sketch(name)
    original = Model.from_equations(MODELS[name][0], inputs="u", continuous=MODELS[name][1]).equations
    expected = Simulator(course, original, []).misses(np.zeros(0))
    for form in (sketch, sketch.tidied(), sketch.with_values(sketch.values)):
        np.testing.assert_allclose(Simulator(course, form.equations, []).misses(np.zeros(0)), expected, atol=1e-12)

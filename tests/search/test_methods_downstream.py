"""Every search method serves every way of learning a model."""

import numpy as np
import plants
import pytest

import symplant
from symplant.search import METHODS

pytestmark = pytest.mark.parametrize("method", METHODS)
OPTIONS = {"order": 1, **plants.QUICK}


@pytest.mark.parametrize(
    "extra", [{}, {"select": "permit", "samples": 12}, {"priors": ["increasing(next(x), u)"]}], ids=str
)
def test_fit(method, extra):
    model = symplant.fit(plants.log_of(plants.first_order()), method=method, **OPTIONS, **extra)
    assert model.step([1], [1]) == pytest.approx([1.3], abs=1e-3)


def test_learner(method):
    columns = plants.first_order(noise=0.001)
    with symplant.Learner("x", "u", dt=0.1, method=method, background=False, **OPTIONS) as learner:
        learner.add(np.column_stack([columns["x"], columns["u"]]))
    assert learner.model.step([1], [1]) == pytest.approx([1.3], abs=0.01)

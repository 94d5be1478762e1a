"""What constants gain, and what they risk, by moving from the likelihood to the errors in simulation."""

from collections.abc import Sequence

import numpy as np

from symplant.estimation.predictions import Predictions
from symplant.estimation.residuals import lasting
from symplant.expr import Expr, derivative
from symplant.identification.problem import Fit

_SLIGHT = 0.1  # of an input's gain: a change that shows no bias towards a controller


def gain_in_simulation(before: Predictions, after: Predictions, is_white: bool) -> float:
    """Of -2 log likelihood, on as many errors as are independent.

    Where the errors of one step are white, those of the windows may be a slow load's, which outlast a window.
    """
    assert before.windows is not None and after.variances is not None and after.weights is not None
    gain = float(np.nansum((before.errors**2 - after.errors**2) / after.variances * after.weights))
    if not is_white:
        return gain
    errors = np.nan_to_num(before.errors[np.unique(before.windows.rows, return_index=True)[1]], posinf=0.0)
    ratios = np.nansum(before.errors**2, axis=0) / np.maximum(np.nansum(after.errors**2, axis=0), 1e-300)
    return min(gain, float(np.count_nonzero(errors, axis=0) / lasting(errors) @ np.log(np.maximum(ratios, 1e-300))))


def have_like_gains(fit: Fit, other: Fit, inputs: Sequence[str]) -> bool:
    before, after = _input_gains(fit, inputs), _input_gains(other, inputs)
    return all(
        abs(after.get(key, 0.0) - before.get(key, 0.0)) <= _SLIGHT * abs(before.get(key, 0.0)) for key in before | after
    )


def _input_gains(fit: Fit, inputs: Sequence[str]) -> dict[tuple[str, Expr], float]:
    """The derivative of each equation by each input, in the mean along the log."""
    system = fit.estimate.system.sampled
    pairs = [(name, leaf) for name in system.signals for leaf in system[name].variables() if leaf.name in inputs]
    slopes = fit.predictions.evaluate([derivative(system[name], leaf) for name, leaf in pairs])
    return dict(zip(pairs, slopes.mean(axis=1).tolist(), strict=True))

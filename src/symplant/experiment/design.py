"""`excite` and `design_experiment`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, check_count, check_positive, is_finite_number, shown, suggest
from symplant.experiment.designer import Designer
from symplant.experiment.prior import Prior
from symplant.experiment.rehearsal import Rehearsal
from symplant.experiment.request import Range, Ranges, Request
from symplant.experiment.result import Experiment
from symplant.experiment.signals import SIGNALS, Band
from symplant.model.model import Model
from symplant.model.steady_state import rest_of

MAX_STATES, MAX_CONSTANTS, MAX_EFFORT = 60, 300, 100
_BANDS = 5  # of each standard signal, that are tried on a model
_BAND_RATIO = 10.0
_USUAL_CYCLES = 50  # at the top of the band, in the whole signal

Start = Mapping[str, float] | ArrayLike | None


def excite(
    model: Model | None = None,
    inputs: Ranges = None,
    limits: Ranges = None,
    rows: int = 1000,
    start: Start = None,
    *,
    rates: Ranges = None,
    signal: str | None = None,
    band: tuple[float, float] | None = None,
    dt: float | None = None,
    effort: float = 1.0,
    seed: int = 0,
) -> Floats:
    """The input to record next: the one that best pins down a model, or a standard signal if there is no model yet.

    inputs: each input's range, as `{"u": (-1, 1)}`, or a value to hold it at. The default is its range in training.
    limits: ranges that states have to stay in, with a margin for the model's uncertainty. An end may be None.
    rows, dt: the length, and the seconds between rows if no model gives them.
    start: the measured states at the first row, in order or by name. The default is the model's operating point.
    rates: the largest change of inputs in a second, by name.
    signal: "steps", "prbs", "multisine" or "chirp", instead of a designed input. A model picks its band and its size.
    band: the lowest and the highest frequency of such a signal, in Hz.
    effort, seed: times the usual amount of search; and the same seed gives the same input.

    The result is (rows, inputs), in the model's order. `design_experiment` also says what to expect of it.

    >>> import symplant
    >>> lag = symplant.Model.from_equations("rate(x) = b*u - a*x", inputs="u", dt=0.1, constants={"a": 1, "b": 2})
    >>> inputs = symplant.excite(lag, inputs={"u": (-1, 1)}, limits={"x": (-1, 1)}, rows=100, start=[0])
    >>> inputs.shape, bool(abs(inputs).max() <= 1)
    ((100, 1), True)
    """
    options: dict[str, Any] = {"rates": rates, "signal": signal, "band": band, "dt": dt, "effort": effort, "seed": seed}
    return design_experiment(model, inputs, limits, rows, start, **options).inputs


def design_experiment(
    model: Model | None = None,
    inputs: Ranges = None,
    limits: Ranges = None,
    rows: int = 1000,
    start: Start = None,
    *,
    rates: Ranges = None,
    signal: str | None = None,
    band: tuple[float, float] | None = None,
    dt: float | None = None,
    effort: float = 1.0,
    seed: int = 0,
) -> Experiment:
    """Like `excite`, with the same parameters. The result is an `Experiment`, which prints, plots and writes a CSV.

    >>> import symplant
    >>> lag = symplant.Model.from_equations("rate(x) = b*u - a*x", inputs="u", dt=0.1, constants={"a": 1, "b": 2})
    >>> experiment = symplant.design_experiment(lag, inputs={"u": (-1, 1)}, rows=100)
    >>> experiment.inputs.shape, list(experiment.standard_errors)
    ((100, 1), ['a', 'b'])
    """
    if not isinstance(model, Model | None):
        raise SymplantError(f"an input is designed on a Model, not on {type(model).__name__}; open a file with load")
    request = Request.of(model, inputs, limits, rates, rows, dt)
    check_count("seed", seed, 0, 2**63 - 1)
    check_positive("effort", effort)
    if effort > MAX_EFFORT:
        raise SymplantError(f"an effort of {effort:g} is over the limit of {MAX_EFFORT}")
    if signal is not None and (not isinstance(signal, str) or signal not in SIGNALS):
        raise SymplantError(f"there is no signal {shown(signal)}; {suggest(str(signal), SIGNALS)}")
    random, given = np.random.default_rng(seed), [] if band is None else [_checked_band(band, request)]
    if model is None:
        if start is not None:
            raise SymplantError("a start is that of a model's states; without a model, leave it out")
        usual = _band_up_to(min(_USUAL_CYCLES / request.rows, 0.25), request)
        wanted = _standard(signal or "steps", given or [usual], request, random)
        return Experiment(request, request.followed(wanted, wanted[0])[..., 0], signal or "steps")
    if given and signal is None:
        raise SymplantError("a band is that of a standard signal; name one with signal, or leave the band out")
    with threadpool_limits(1), np.errstate(all="ignore"):
        rehearsal = _rehearsal(model, request, start, seed)
        bands = given or [_band_up_to(top, request) for top in np.geomspace(4 / request.rows, 0.25, _BANDS)]
        offered = {kind: _standard(kind, bands, request, random) for kind in ([signal] if signal else SIGNALS)}
        designer = Designer(rehearsal, offered, seed)
        return designer.standard() if signal else designer.designed(effort)


def _standard(kind: str, bands: list[Band], request: Request, random: np.random.Generator) -> Floats:
    """(rows, inputs, bands), over the inputs' whole ranges."""
    is_moving, shares = request.low < request.high, np.zeros((request.rows, len(request.ranges), len(bands)))
    for place, band in enumerate(bands):
        shares[:, is_moving, place] = (1 + SIGNALS[kind](request.rows, int(is_moving.sum()), band, random)) / 2
    return (1 - shares) * request.low[:, None] + shares * request.high[:, None]


def _band_up_to(top: float, request: Request) -> Band:
    return max(top / _BAND_RATIO, 1 / request.rows), top


def _checked_band(band: Any, request: Request) -> Band:
    ends = list(band) if isinstance(band, list | tuple) else []
    lowest, highest = 1 / (request.rows * request.step), 0.5 / request.step
    if len(ends) != 2 or not all(map(is_finite_number, ends)) or not 0 <= ends[0] <= ends[1]:
        raise SymplantError(f"band needs a low frequency and then a higher one, not {shown(band)}")
    if not lowest <= ends[1] <= highest * (1 + 1e-9):
        unit = "Hz" if request.dt else "cycles a row"
        raise SymplantError(f"these rows can hold {lowest:.3g} to {highest:.3g} {unit}, not {ends[1]:g}")
    return max(ends[0], lowest) * request.step, min(ends[1], highest) * request.step


def _rehearsal(model: Model, request: Request, start: Start, seed: int) -> Rehearsal:
    if (size := len(model.equations.state_vector)) > MAX_STATES:
        raise SymplantError(f"{size:,} states and past values are over the limit of {MAX_STATES} for a design")
    if 2 * model.order > request.rows:
        raise SymplantError(f"the model looks back {model.order:,} rows, so ask for at least {2 * model.order:,}")
    values = _start(model, request, start)
    prior = Prior(model, values, _wide_ranges(model, request, values), seed, request.step)
    if (count := len(prior.system.parameters)) > MAX_CONSTANTS:
        raise SymplantError(f"{count:,} constants are over the limit of {MAX_CONSTANTS} for a design")
    if not prior.is_free.any() and not prior.missing:
        raise SymplantError("this model has no free constants, so there is nothing to design an input for")
    return Rehearsal(request, prior)


def _wide_ranges(model: Model, request: Request, start: Mapping[str, float]) -> dict[str, Range]:
    """What the experiment may reach. A state without limits goes as many times further as the other signals do."""
    wide, given = {}, request.ranges | request.limits
    for name, ends in model.ranges.items():
        reached = list(filter(np.isfinite, [*ends, *given.get(name, ()), start[name]]))
        wide[name] = min(reached), max(reached)
    growths = [np.ptp(wide[name]) / np.ptp(own) for name, own in model.ranges.items() if name in given and np.ptp(own)]
    growth = (min(growths, default=1.0) - 1) / 2
    return {
        name: (low, high) if name in given else (low - growth * (high - low), high + growth * (high - low))
        for name, (low, high) in wide.items()
    }


def _start(model: Model, request: Request, start: Any) -> dict[str, float]:
    """Every signal at the first row. What the user has not said is as near to rest as it can be."""
    if start is not None and not isinstance(start, Mapping):
        row = np.atleast_1d(np.array(start, object)).tolist()
        if len(row) not in (len(model.states), len(model.equations.signals)):
            raise SymplantError(f"start needs a value for each of {', '.join(model.states)}, not {shown(start)}")
        start = dict(zip(model.equations.signals, row, strict=False))
    values = rest_of(model, start or {}, request.ranges)[0]
    values |= {name: value for name, value in model.equations.starts if name not in (start or {})}
    for name, value in (values | dict(start or {})).items():
        low, high = request.limits.get(name) or request.ranges.get(name) or (-np.inf, np.inf)
        if not low <= value <= high:
            raise SymplantError(f"{name} would start at {value:.4g}, outside {low:g} to {high:g}; give another start")
    return values

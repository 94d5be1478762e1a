"""How well a model predicts a log, beside two models that anyone could have made."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, check_count
from symplant.base.tables import aligned
from symplant.dynamics import simulation
from symplant.dynamics.equations import Equations
from symplant.dynamics.linear import linear_model
from symplant.dynamics.prediction import Prediction, predict
from symplant.dynamics.track import Track, tile
from symplant.logs import Log, wrap

if TYPE_CHECKING:
    from symplant.dynamics.model import Model

_MAX_ONE_STEP_CELLS = 20_000_000  # beyond this, one-step errors come from evenly spaced rows
_CORRELATION_LAGS = 10
Errors = dict[str, float]


@dataclass(frozen=True)
class Evaluation:
    """Root mean square errors by state: `errors[kind][predictor][state]`. A simulation that diverged has infinity.

    The kinds are one_step, n_step (restarted from measurements every `horizon` rows) and free_run. The
    predictors are model, linear and no_change.
    """

    rows: int
    horizon: int
    errors: dict[str, dict[str, Errors]]
    autocorrelation: Errors = field(default_factory=dict)  # the strongest of the one-step residual with its past
    input_correlation: Errors = field(default_factory=dict)  # and with the inputs, now and past
    band_coverage: Errors = field(default_factory=dict)  # the share of n_step rows inside the 90% band
    notes: list[str] = field(default_factory=list)

    @property
    def one_step(self) -> Errors:
        return self.errors["one_step"]["model"]

    @property
    def n_step(self) -> Errors:
        return self.errors["n_step"]["model"]

    @property
    def free_run(self) -> Errors:
        return self.errors["free_run"]["model"]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, in which an infinite error is null."""

        def plain(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: plain(item) for key, item in value.items()}
            return None if isinstance(value, float) and not np.isfinite(value) else value

        return dict(plain(asdict(self)))

    def __str__(self) -> str:
        titles = {"one_step": "one step", "n_step": f"{self.horizon} steps", "free_run": "free run"}
        rows = [["RMSE", "state", "model", "linear", "no change"]]
        for kind, errors in self.errors.items():
            for place, state in enumerate(errors["model"]):
                figures = [errors[predictor][state] for predictor in ("model", "linear", "no_change")]
                texts = [f"{figure:.3g}" if np.isfinite(figure) else "diverged" for figure in figures]
                rows.append([titles[kind] if place == 0 else "", state, *texts])
        text = aligned(rows)
        if self.autocorrelation:
            rows = [
                ["state", "residual autocorrelation", "with inputs", *["inside 90% band"] * bool(self.band_coverage)]
            ]
            for state, own in self.autocorrelation.items():
                covered = [f"{self.band_coverage[state]:.0%}"] if self.band_coverage else []
                rows.append([state, f"{own:.2f}", f"{self.input_correlation[state]:.2f}", *covered])
            text += "\n\n" + aligned(rows)
        return text + "\n" * bool(self.notes) + "".join(f"\nnote: {note}" for note in self.notes)


def evaluate(model: "Model", log: Log, horizon: int | None, warmup: int | None) -> Evaluation:
    log = simulation.on_model_clock(model, log)
    track = Track.of(log, model.periods).complete()
    return evaluate_track(model, log, track, horizon, warmup)


def evaluate_track(model: "Model", log: Log, track: Track, horizon: int | None, warmup: int | None) -> Evaluation:
    lead, equations = simulation.checked_warmup(model, warmup), model.numeric
    horizon = model.horizon if horizon is None else horizon
    check_count("horizon", horizon, 1, 10**9)
    hop = 1 + len(track) * (equations.order + equations.stride) * track.values.shape[1] // _MAX_ONE_STEP_CELLS
    layouts = {
        "one_step": tile(track, lead, equations.stride, hop),
        "n_step": tile(track, lead, horizon),
        "free_run": tile(track, lead, len(track)),
    }
    if len(layouts["n_step"][0]) == 0:
        raise SymplantError(f"the log has no {lead + 1} rows in a row with every state measured; nothing to evaluate")
    linear = model.baseline or linear_model(equations, track)
    notes = [] if model.baseline else ["the linear model was fitted to this same log"]
    errors: dict[str, dict[str, Errors]] = {}
    own: dict[str, Prediction] = {}
    for kind, (anchors, lengths) in layouts.items():
        own[kind] = predict(equations, track, anchors, lengths, simulation.divergence_limits(model))
        rows = own[kind].rows
        predicted = {
            "model": own[kind].states,
            "linear": predict(linear, track, anchors, lengths).states,
            "no_change": track.states[rows - own[kind].ahead],
        }
        errors[kind] = {name: _rmse(model, misses(model, track, rows, states)) for name, states in predicted.items()}
    notes += simulation.divergence_notes(model, log, own["free_run"])
    simulated = np.full_like(track.states, np.nan)
    simulated[own["free_run"].rows] = own["free_run"].states
    notes += simulation.departures(model, log, simulated)
    coverage = {}
    if model.uncertainty is not None:
        others = [predict(member, track, *layouts["n_step"]).states for member in model.uncertainty.members]
        width = model.uncertainty.half_width(own["n_step"].states, others, own["n_step"].ahead)
        inside = np.abs(misses(model, track, own["n_step"].rows, own["n_step"].states)) <= width
        coverage = dict(zip(model.states, inside.mean(axis=0).tolist(), strict=True))
    correlations = _correlations(model, equations, track, own["one_step"])
    return Evaluation(len(own["n_step"].rows), horizon, errors, *correlations, coverage, notes)


def misses(model: "Model", track: Track, rows: Any, states: Floats) -> Floats:
    """Predicted minus measured, with angles compared on the circle."""
    difference: Floats = states - track.states[rows]
    for column, name in enumerate(model.states):
        if name in model.periods:
            difference[:, column] = wrap(difference[:, column], model.periods[name])
    return difference


def _rmse(model: "Model", difference: Floats) -> Errors:
    with np.errstate(over="ignore"):
        errors = np.sqrt(np.mean(np.square(difference), axis=0))
    return dict(zip(model.states, np.where(np.isnan(errors), np.inf, errors).tolist(), strict=True))


def _correlations(model: "Model", equations: Equations, track: Track, one_step: Prediction) -> tuple[Errors, Errors]:
    whole = one_step.ahead == equations.stride
    rows = one_step.rows[whole]
    residuals = np.full_like(track.states, np.nan)
    residuals[rows] = misses(model, track, rows, one_step.states[whole])
    rows = rows[:: 1 + len(rows) // 50_000]
    firsts = track.extent(rows)[0]
    strongest = np.zeros((track.state_count, 2))
    for lag in equations.stride * np.arange(1, _CORRELATION_LAGS + 1):
        later = rows[rows - lag >= firsts]
        now, inputs = _standardised(residuals[later]), _standardised(track.inputs[later - lag])
        with_own = np.abs(np.sum(now * _standardised(residuals[later - lag]), axis=0))
        strongest = np.maximum(strongest, np.column_stack([with_own, np.abs(now.T @ inputs).max(axis=1, initial=0)]))
    with_past, with_inputs = (dict(zip(model.states, column, strict=True)) for column in strongest.T.tolist())
    return with_past, with_inputs


def _standardised(columns: Floats) -> Floats:
    """Centred and of unit length, with 0 for what is missing."""
    known = np.abs(columns) < 1e100
    centred = np.where(known, columns - np.where(known, columns, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1), 0)
    return np.divide(centred, np.maximum(np.linalg.norm(centred, axis=0), 1e-300))

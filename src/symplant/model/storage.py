"""Model files. docs/models.md describes the format."""

import math
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np

from symplant.base.documents import Document, check_version, stored
from symplant.base.errors import SymplantError
from symplant.base.shapes import COUNT, Between, Nullable
from symplant.estimation.noise import Noise
from symplant.estimation.precision import Precision
from symplant.expr import to_text
from symplant.identification.result import Alternative
from symplant.logs import Roles
from symplant.model.errors import Evaluation
from symplant.model.migration import upgraded
from symplant.model.record import Record
from symplant.model.uncertainty import Uncertainty
from symplant.priors.checking import HELD, PROVED, VIOLATED, PriorStatus
from symplant.priors.sources import is_path
from symplant.realtime.methods import METHODS
from symplant.statespace.numbers import numbers_of
from symplant.statespace.reading import Written, parameters_of
from symplant.statespace.schemes import MAX_HALVINGS, MAX_SUBSTEPS, Scheme
from symplant.statespace.system import Parameter, System

FORMAT = "symplant model"
VERSION = 3
SCHEME = {"method": set(METHODS), "substeps": range(1, MAX_SUBSTEPS + 1), "halvings": range(MAX_HALVINGS + 1)}

_SECONDS = Between(1e-100, 1e100)
_ERROR = Nullable(Between(0, math.inf))  # null is infinity
_VARIANCE, _VALUE = Between(0, 1e300), Between(-1e100, 1e100)
_PRIOR = {
    "statement": str,
    "outcome": {PROVED, HELD, VIOLATED},
    "is_soft": bool,
    "proof": str,
    "points": COUNT,
    "violation": Nullable(float),
    "where": {str: float},
    "is_steady": bool,
}
_MODEL = {
    "constants": dict,
    "bounds": {str: dict},
    "dt": Nullable(_SECONDS),
    "declared_continuous": bool,
    "digits": range(1, 18),
    "priors": [_PRIOR],
    "notes": [str],
    "ranges": {str: [_VALUE] * 2},
    "horizon": COUNT[1:],
    "estimate": Nullable(dict),
    "front": [dict],
    "baseline": Nullable(dict),
    "uncertainty": Nullable(dict),
    "selected": {str: [COUNT]},
    "set_aside": {str: [COUNT]},
}
_FITTED = {"noise": Nullable(dict), "warmup": range(1, 10**9), "places": {str: [COUNT]}, "precision": Nullable(dict)}


def model_to_document(model: Record) -> Document:
    band, parameters = model.uncertainty, model.equations.parameters
    own = Alternative(model.equations, {}, model.noise, model.warmup, model.places, model.precision)
    return {
        "format": FORMAT,
        "version": VERSION,
        **_equations(model.equations),
        "constants": {parameter.name: parameter.value for parameter in parameters},
        "bounds": {parameter.name: table for parameter in parameters if (table := _bounds(parameter))},
        "dt": model.dt,
        "declared_continuous": model.is_declared_continuous,
        "digits": model.digits,
        "roles": model.roles.to_dict(),
        "priors": [status.to_dict() for status in model.priors],
        "notes": list(model.notes),
        "ranges": dict(model.ranges),
        "horizon": model.horizon,
        "estimate": model.estimate and model.estimate.to_dict(),
        **_fitted(own),
        "front": [
            _alternative(point) | {"errors": _with_nulls(point.errors), "kind": point.kind} for point in model.front
        ],
        "baseline": model.baseline and _alternative(model.baseline),
        "uncertainty": band
        and {"ahead": band.ahead, "widths": band.widths, "members": list(map(_equations, band.members))},
        "selected": {state: list(map(int, rows)) for state, rows in model.selected.items()},
        "set_aside": {reason: list(map(int, rows)) for reason, rows in model.set_aside.items()},
    }


def fields_from_document(document: Document) -> dict[str, Any]:
    """Those of a `Record`."""
    check_version(document, VERSION)
    document = upgraded(document)
    roles = Roles.from_dict(stored(document, {"roles": dict})["roles"])
    entries = stored(document, _MODEL)
    if any(is_path(prior["statement"]) for prior in entries["priors"]):
        raise SymplantError("it is damaged: one of its priors is no statement")  # and would be opened as a file
    constants = {
        name: {**entries["bounds"].get(name, {}), "value": value} for name, value in entries["constants"].items()
    }
    reader = _PartReader(roles, parameters_of(constants), entries["dt"])
    own = reader.alternative(document, "", is_rival=False)
    return {
        "roles": roles,
        **{name: getattr(own, name) for name in ("equations", *_FITTED)},
        **{name: entries[name] for name in ("dt", "digits", "horizon", "selected", "set_aside")},
        "is_declared_continuous": entries["declared_continuous"],
        "ranges": reader.ranges(entries["ranges"], own.equations),
        "front": tuple(reader.point(point, f"front[{place}]") for place, point in enumerate(entries["front"])),
        "baseline": None if entries["baseline"] is None else reader.alternative(entries["baseline"], "baseline"),
        "uncertainty": None
        if entries["uncertainty"] is None
        else reader.uncertainty(entries["uncertainty"], own.equations),
        "estimate": None if entries["estimate"] is None else reader.estimate(entries["estimate"]),
        "priors": tuple(map(PriorStatus.from_dict, entries["priors"])),
        "notes": tuple(entries["notes"]),
    }


class _PartReader:
    """Reads the parts of a file whose form depends on the model's signals."""

    def __init__(self, roles: Roles, parameters: tuple[Parameter, ...], dt: float | None):
        self.roles, self.parameters, self.dt = roles, parameters, dt
        self._errors = dict.fromkeys(roles.states, _ERROR)

    def equations(self, part: Document, where: str) -> System:
        if ("next" in part) == ("rate" in part):
            raise SymplantError("it is damaged: equations stand under either 'next' or 'rate'")
        roles, form = self.roles, "rate" if "rate" in part else "next"
        shape = {form: {str: str}, "outputs": {str: str}, "parts": {str: str}, "hidden": [str], "starts": {str: _VALUE}}
        motion, outputs, parts, hidden, starts, scheme = stored(part, {**shape, "scheme": SCHEME}, where).values()
        if len(motion | outputs | parts) < len(motion) + len(outputs) + len(parts):
            raise SymplantError("it is damaged: a signal has more than one equation")
        written = Written(motion, parts | outputs, starts=starts, continuous=form == "rate")
        system = written.system(*written.states(roles.states, hidden), roles.inputs, self.parameters, self.dt)
        return replace(system, scheme=Scheme(**scheme)).with_quaternion(roles.quaternion)

    def alternative(self, part: Document, where: str, is_rival: bool = True) -> Alternative:
        """Only the model's own equations keep the names of their constants."""
        system = self.equations(part, where).literal if is_rival else self.equations(part, where)
        noise, warmup, places, precision = stored(part, _FITTED, where).values()
        numbers = [place for own in places.values() for place in own]
        is_placed = all(places.values()) and len(set(numbers)) == len(numbers) and not system.parameters
        is_placed &= places.keys().isdisjoint(system.signals + system.inputs)
        if places and not (is_placed and max(numbers) < len(numbers_of(system))):
            raise SymplantError("it is damaged: the places of its constants do not fit its equations")
        names = list(places) or [parameter.name for parameter in system.parameters]
        noise, precision = (
            None if noise is None else _noise(noise, system),
            None if precision is None else _precision(precision, names),
        )
        return Alternative(system, {}, noise, warmup, places, precision)

    def point(self, part: Document, where: str) -> Alternative:
        errors, kind = stored(part, {"errors": self._errors, "kind": str}, where).values()
        return self.alternative(part, where)._replace(errors=_with_infinities(errors), kind=kind)

    def ranges(self, ends: Document, system: System) -> dict[str, tuple[float, float]]:
        if ends and (not set(ends) >= set(self.roles.variables) or any(low > high for low, high in ends.values())):
            raise SymplantError("it is damaged: the ranges need a low and a high end for each state and input")
        return {name: tuple(ends[name]) for name in self.roles.variables + system.hidden if name in ends}

    def uncertainty(self, part: Document, own: System) -> Uncertainty:
        shape = {"ahead": [Between(1, 1e100)], "widths": [[Between(0, math.inf)]], "members": [dict]}
        ahead, widths, members = stored(part, shape, "uncertainty").values()
        is_rising = bool(ahead) and all(nearer <= further for nearer, further in pairwise(ahead))
        if not is_rising or list(map(len, widths)) != [len(self.roles.states)] * len(ahead):
            raise SymplantError(
                "it is damaged: the uncertainty needs rising horizons, each with a width for each state"
            )
        rivals = [
            self.equations(member, f"uncertainty.members[{place}]").literal for place, member in enumerate(members)
        ]
        if any((rival.signals, rival.outputs) != (own.signals, own.outputs) for rival in rivals):
            raise SymplantError("it is damaged: the members of the uncertainty have other states than the model")
        return Uncertainty(tuple(ahead), tuple(map(tuple, widths)), tuple(rivals))

    def estimate(self, part: Document) -> Evaluation:
        predictors = dict.fromkeys(("model", "linear", "no_change"), self._errors)
        shape = {
            "rows": COUNT,
            "horizon": COUNT,
            "errors": dict.fromkeys(("one_step", "n_step", "free_run"), predictors),
            "notes": [str],
        }
        by_state = dict.fromkeys(self.roles.states, float)
        shape |= dict.fromkeys(
            ("autocorrelation", "input_correlation"), by_state if part.get("autocorrelation") else {}
        )
        shape["band_coverage"] = by_state if part.get("band_coverage") else {}
        entries = stored(part, shape, "estimate")
        for rows in entries["errors"].values():
            rows.update({predictor: _with_infinities(errors) for predictor, errors in rows.items()})
        return Evaluation(**entries)


def _noise(part: Document, system: System) -> Noise:
    shape = {
        "process": dict.fromkeys(system.dynamic, _VARIANCE),
        "sensor": dict.fromkeys(system.states, _VARIANCE),
        "start": dict.fromkeys(system.dynamic, _VARIANCE),
        "usual": dict.fromkeys(system.signals + system.inputs, _VALUE),
        "settling": {str: Between(0, 1)},
    }
    return Noise(**stored(part, shape, "noise"))


def _precision(part: Document, names: list[str]) -> Precision:
    shape = {
        "errors": dict.fromkeys(names, _ERROR),
        "correlations": Nullable([[Between(-1, 1)]]),
        "undetermined": [[str]],
    }
    errors, rows, undetermined = stored(part, shape, "precision").values()
    if rows is not None and list(map(len, rows)) != [len(names)] * len(names):
        raise SymplantError("it is damaged: the correlations need a row and a column for each constant")
    correlations = None if rows is None else np.reshape(rows, (len(names), len(names)))
    return Precision(_with_infinities(errors), correlations, tuple(map(tuple, undetermined)))


def _with_nulls(errors: Any) -> Document:
    return {name: error if math.isfinite(error) else None for name, error in errors.items()}


def _with_infinities(errors: Document) -> dict[str, float]:
    return {name: math.inf if error is None else error for name, error in errors.items()}


def _bounds(parameter: Parameter) -> Document:
    ends = {key: end for key, end in (("min", parameter.low), ("max", parameter.high)) if math.isfinite(end)}
    return ends | ({"fixed": True} if parameter.is_fixed else {})


def _equations(system: System) -> Document:
    texts = {name: to_text(side) for name, side in system.definitions.items()}
    return {
        "rate" if system.continuous else "next": {name: texts.pop(name) for name in system.dynamic},
        "outputs": {name: texts.pop(name) for name in system.outputs},
        "parts": texts,
        "hidden": list(system.hidden),
        "starts": dict(system.starts),
        "scheme": system.scheme._asdict(),
    }


def _fitted(point: Alternative) -> Document:
    system, noise = point.equations, point.noise
    precision = point.precision and {
        "errors": _with_nulls(point.precision.errors),
        "correlations": None if point.precision.correlations is None else point.precision.correlations.tolist(),
        "undetermined": point.precision.undetermined,
    }
    tables = noise and {
        kind: {name: float(own) for name, own in table.items()} for kind, table in asdict(noise).items()
    }
    variances = tables and asdict(_noise(tables, system))
    return {"noise": variances, "warmup": point.warmup, "places": dict(point.places), "precision": precision}


def _alternative(point: Alternative) -> Document:
    return _equations(point.equations) | _fitted(point)

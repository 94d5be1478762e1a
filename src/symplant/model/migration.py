"""Model files of earlier format versions, as documents of the present one. Whatever is damaged is refused later."""

import math
from collections.abc import Callable
from typing import Any

from symplant.base.documents import Document, stored
from symplant.base.shapes import Between, Nullable
from symplant.statespace.schemes import MAX_SUBSTEPS, Scheme

_SECONDS = Nullable(Between(1e-100, 1e100))
_STEPS = {"stride": range(1, 100_001), "longest_step": _SECONDS}


def upgraded(document: Document) -> Document:
    if document["version"] == 1:
        document = _from_version_1(document)
    return _from_version_2(document) if document["version"] == 2 else document


def _from_version_1(document: Document) -> Document:
    """It knew no hidden states, outputs, noise or standard errors, and `fit` never chose a continuous model."""
    added: Document = {"hidden": [], "outputs": {}, "noise": None, "warmup": 1, "places": {}, "precision": None}
    document = _with_equations(document, lambda part: part | added | {"kind": ""})
    if isinstance(priors := document.get("priors"), list):
        document["priors"] = [prior | {"is_steady": False} if isinstance(prior, dict) else prior for prior in priors]
    return document | {"version": 2, "bounds": {}, "digits": 4, "declared_continuous": "rate" in document}


def _from_version_2(document: Document) -> Document:
    """It had Runge-Kutta steps of a longest length, and its step could be a `stride` of several rows of a log.

    Such a model becomes one whose rows are that far apart. Other models in its file stay if they have the same step.
    """
    stride, _, dt = stored(document, {**_STEPS, "dt": _SECONDS}).values()

    def with_scheme(part: Document) -> Document | None:
        rows, longest = stored(part, _STEPS).values()
        substeps = min(max(math.ceil(dt / longest - 0.05), 1), MAX_SUBSTEPS) if dt and longest else 1
        if rows != stride:
            return None
        if isinstance(noise := part.get("noise"), dict):
            part = part | {"noise": noise | {"settling": {}}}
        return part | {"parts": {}, "starts": {}, "scheme": Scheme(substeps=substeps)._asdict()}

    document = _with_equations(document, with_scheme) | {"version": 3}
    if stride > 1:
        horizon, roles = stored(document, {"horizon": range(1, 10**18), "roles": dict}).values()
        document |= {"dt": (dt or 1.0) * stride, "horizon": math.ceil(horizon / stride)}
        if dt is None:
            document["roles"] = roles | {"dt": 1.0}
        if band := document.get("uncertainty"):
            ahead = stored(band, {"ahead": [float]}, "uncertainty")["ahead"]
            document["uncertainty"] = band | {"ahead": [max(rows / stride, 1.0) for rows in ahead]}
    return document


def _with_equations(document: Document, change: Callable[[Document], Document | None]) -> Document:
    """With a change to each part that holds equations. One for which that gives None is left out."""

    def changed(part: Any) -> Any:
        if isinstance(part, list):
            return [new for old in part if (new := changed(old)) is not None or old is None]
        return change(part) if isinstance(part, dict) else part

    parts: Document = {key: changed(document[key]) for key in ("front", "baseline") if key in document}
    if isinstance(band := document.get("uncertainty"), dict):
        parts["uncertainty"] = band | {"members": changed(band.get("members"))}
    return dict(changed(document) | parts)

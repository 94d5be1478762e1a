"""Model files. docs/model-files.md describes the format."""

import math

from symplant.base.documents import Document, check_version, read_document, write_document
from symplant.base.errors import SymplantError, check_count
from symplant.base.files import PathLike
from symplant.dynamics import handwritten
from symplant.dynamics.equations import Equations
from symplant.dynamics.evaluation import Evaluation
from symplant.dynamics.model import Alternative, Model
from symplant.dynamics.uncertainty import Uncertainty
from symplant.expr import to_text
from symplant.logs import Roles
from symplant.logs.roles import checked_step
from symplant.priors.checking import PriorStatus

FORMAT = "symplant model"
VERSION = 1
_MAX_STRIDE = 100_000


def save_model(model: Model, path: PathLike) -> None:
    write_document(path, model_to_document(model))


def load_model(path: PathLike) -> Model:
    return read_document(path, {FORMAT: model_from_document})


def model_to_document(model: Model) -> Document:
    band = model.uncertainty
    return {
        "format": FORMAT,
        "version": VERSION,
        **_equations_to_document(model.equations),
        "constants": dict(model.constants),
        "dt": model.dt,
        "roles": model.roles.to_dict(),
        "priors": [status.to_dict() for status in model.priors],
        "notes": list(model.notes),
        "ranges": dict(model.ranges),
        "horizon": model.horizon,
        "estimate": model.estimate and model.estimate.to_dict(),
        "front": [_equations_to_document(equations) | {"errors": errors} for equations, errors in model.front],
        "baseline": model.baseline and _equations_to_document(model.baseline),
        "uncertainty": band
        and {"ahead": band.ahead, "widths": band.widths, "members": list(map(_equations_to_document, band.members))},
        "selected": {state: list(map(int, rows)) for state, rows in model.selected.items()},
        "set_aside": {reason: list(map(int, rows)) for reason, rows in model.set_aside.items()},
    }


def model_from_document(document: Document) -> Model:
    check_version(document, VERSION)
    roles = Roles.from_dict(document["roles"])
    constants = handwritten.constant_values(document["constants"])

    def equations(part: Document) -> Equations:
        if ("next" in part) == ("rate" in part):
            raise SymplantError("it is damaged; equations stand under either 'next' or 'rate'")
        texts, _ = handwritten.right_side_texts(dict(part.get("next") or part["rate"]), roles.states, False)
        check_count("stride", part["stride"], 1, _MAX_STRIDE)
        longest = None if part["longest_step"] is None else checked_step(part["longest_step"])
        sides = handwritten.parse_sides(texts, roles, constants)
        return Equations(roles.states, roles.inputs, sides, "rate" in part, part["stride"], longest)

    def by_state(errors: Document) -> dict[str, float]:
        return {state: math.inf if errors[state] is None else float(errors[state]) for state in roles.states}

    band, estimate = document["uncertainty"], document["estimate"]
    if band is not None:
        widths = tuple(tuple(by_state(dict(zip(roles.states, row, strict=True))).values()) for row in band["widths"])
        if len(widths) != len(band["ahead"]) or not widths:
            raise SymplantError("it is damaged; the uncertainty needs one row of widths for each horizon")
        band = Uncertainty(tuple(map(checked_step, band["ahead"])), widths, tuple(map(equations, band["members"])))
    if estimate is not None:
        errors = {
            kind: {name: by_state(row) for name, row in rows.items()} for kind, rows in estimate["errors"].items()
        }
        estimate = Evaluation(**estimate | {"errors": errors})
    ranges = document["ranges"]
    return Model(
        roles,
        equations(document),
        dt=None if document["dt"] is None else checked_step(document["dt"]),
        constants=constants,
        ranges={name: (float(ranges[name][0]), float(ranges[name][1])) for name in roles.variables if ranges},
        horizon=int(document["horizon"]),
        front=tuple(Alternative(equations(point), by_state(point["errors"])) for point in document["front"]),
        baseline=document["baseline"] and equations(document["baseline"]),
        uncertainty=band,
        estimate=estimate,
        priors=tuple(map(PriorStatus.from_dict, document.get("priors", ()))),
        notes=tuple(map(str, document["notes"])),
        selected={state: list(map(int, rows)) for state, rows in document["selected"].items()},
        set_aside={reason: list(map(int, rows)) for reason, rows in document["set_aside"].items()},
    )


def _equations_to_document(equations: Equations) -> Document:
    texts = dict(zip(equations.states, map(to_text, equations.right_sides), strict=True))
    return {
        "rate" if equations.continuous else "next": texts,
        "stride": equations.stride,
        "longest_step": equations.longest_step,
    }

"""Model files. docs/models.md describes the format."""

import math
from itertools import pairwise

from symplant.base.documents import Document, check_version, read_document, stored, write_document
from symplant.base.errors import SymplantError
from symplant.base.files import PathLike
from symplant.base.shapes import COUNT, Between, Nullable
from symplant.dynamics import handwritten
from symplant.dynamics.equations import Equations
from symplant.dynamics.evaluation import Evaluation
from symplant.dynamics.model import Alternative, Model
from symplant.dynamics.uncertainty import Uncertainty
from symplant.expr import to_text
from symplant.logs import Roles
from symplant.priors.checking import HELD, PROVED, VIOLATED, PriorStatus
from symplant.priors.sources import is_path

FORMAT = "symplant model"
VERSION = 1
MAX_STRIDE = 100_000

_SECONDS = Between(1e-100, 1e100)
_ERROR = Nullable(Between(0, math.inf))  # null is infinity
_PRIOR = {
    "statement": str,
    "outcome": {PROVED, HELD, VIOLATED},
    "is_soft": bool,
    "proof": str,
    "points": COUNT,
    "violation": Nullable(float),
    "where": {str: float},
}
_MODEL = {
    "constants": dict,
    "dt": Nullable(_SECONDS),
    "priors": [_PRIOR],
    "notes": [str],
    "ranges": {str: [Between(-1e100, 1e100)] * 2},
    "horizon": COUNT[1:],
    "estimate": Nullable(dict),
    "front": [dict],
    "baseline": Nullable(dict),
    "uncertainty": Nullable(dict),
    "selected": {str: [COUNT]},
    "set_aside": {str: [COUNT]},
}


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
        "front": [_equations_to_document(own) | {"errors": _with_nulls(errors)} for own, errors in model.front],
        "baseline": model.baseline and _equations_to_document(model.baseline),
        "uncertainty": band
        and {"ahead": band.ahead, "widths": band.widths, "members": list(map(_equations_to_document, band.members))},
        "selected": {state: list(map(int, rows)) for state, rows in model.selected.items()},
        "set_aside": {reason: list(map(int, rows)) for reason, rows in model.set_aside.items()},
    }


def model_from_document(document: Document) -> Model:
    check_version(document, VERSION)
    roles = Roles.from_dict(stored(document, {"roles": dict})["roles"])
    entries = stored(document, _MODEL)
    if any(is_path(prior["statement"]) for prior in entries["priors"]):
        raise SymplantError("it is damaged: one of its priors is no statement")  # and would be opened as a file
    reader = _PartReader(roles, handwritten.constant_values(entries["constants"]))
    return Model(
        roles,
        reader.equations(document, ""),
        dt=entries["dt"],
        constants=reader.constants,
        ranges=reader.ranges(entries["ranges"]),
        horizon=entries["horizon"],
        front=tuple(reader.alternative(point, f"front[{place}]") for place, point in enumerate(entries["front"])),
        baseline=None if entries["baseline"] is None else reader.rival(entries["baseline"], "baseline"),
        uncertainty=None if entries["uncertainty"] is None else reader.uncertainty(entries["uncertainty"]),
        estimate=None if entries["estimate"] is None else reader.estimate(entries["estimate"]),
        priors=tuple(map(PriorStatus.from_dict, entries["priors"])),
        notes=tuple(entries["notes"]),
        selected=entries["selected"],
        set_aside=entries["set_aside"],
    )


class _PartReader:
    """Reads the parts of a file whose form depends on the model's signals."""

    def __init__(self, roles: Roles, constants: dict[str, float]):
        self.roles, self.constants = roles, constants
        self._errors = dict.fromkeys(roles.states, _ERROR)

    def equations(self, part: Document, where: str) -> Equations:
        if ("next" in part) == ("rate" in part):
            raise SymplantError("it is damaged: equations stand under either 'next' or 'rate'")
        roles, form = self.roles, "rate" if "rate" in part else "next"
        shape = {form: {str: str}, "stride": range(1, MAX_STRIDE + 1), "longest_step": Nullable(_SECONDS)}
        written, stride, longest_step = stored(part, shape, where).values()
        texts, _ = handwritten.right_side_texts(written, roles.states, False)
        sides = handwritten.parse_sides(texts, roles, self.constants)
        return Equations(roles.states, roles.inputs, sides, form == "rate", stride, longest_step)

    def rival(self, part: Document, where: str) -> Equations:
        """Only the model's own equations keep the names of their constants."""
        return self.equations(part, where).with_constants(self.constants)

    def ranges(self, ends: Document) -> dict[str, tuple[float, float]]:
        if ends and (set(ends) != set(self.roles.variables) or any(low > high for low, high in ends.values())):
            raise SymplantError("it is damaged: the ranges need a low and a high end for each state and input")
        return {name: tuple(ends[name]) for name in self.roles.variables if ends}

    def alternative(self, part: Document, where: str) -> Alternative:
        errors = stored(part, {"errors": self._errors}, where)["errors"]
        return Alternative(self.rival(part, where), _with_infinities(errors))

    def uncertainty(self, part: Document) -> Uncertainty:
        shape = {"ahead": [Between(1, 1e100)], "widths": [[Between(0, math.inf)]], "members": [dict]}
        ahead, widths, members = stored(part, shape, "uncertainty").values()
        is_rising = bool(ahead) and all(nearer <= further for nearer, further in pairwise(ahead))
        if not is_rising or list(map(len, widths)) != [len(self.roles.states)] * len(ahead):
            raise SymplantError(
                "it is damaged: the uncertainty needs rising horizons, each with a width for each state"
            )
        rivals = (self.rival(member, f"uncertainty.members[{place}]") for place, member in enumerate(members))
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


def _with_nulls(errors: dict[str, float]) -> Document:
    return {state: error if math.isfinite(error) else None for state, error in errors.items()}


def _with_infinities(errors: Document) -> dict[str, float]:
    return {state: math.inf if error is None else error for state, error in errors.items()}


def _equations_to_document(equations: Equations) -> Document:
    texts = dict(zip(equations.states, map(to_text, equations.right_sides), strict=True))
    return {
        "rate" if equations.continuous else "next": texts,
        "stride": equations.stride,
        "longest_step": equations.longest_step,
    }

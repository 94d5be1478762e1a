"""`write_report`: findings, pictures and equations put into the page."""

import base64
import math
import os
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import numpy as np

from symplant.base.errors import SymplantError
from symplant.base.files import PathLike, check_not_an_input, check_writable, write_text
from symplant.model.model import Model
from symplant.model.operating_point import operating_point
from symplant.report import figures
from symplant.report.findings import Findings
from symplant.report.mathml import MATHML
from symplant.report.verdict import Verdict
from symplant.statespace import printing

MAX_PICTURED = 16  # states, and as many inputs; tables and equations hold them all


def write_report(
    model: Model,
    log: Any,
    path: PathLike,
    title: str | None = None,
    horizon: int | None = None,
    warmup: int | None = None,
) -> None:
    """Write one HTML file, which needs no network: the verdict on a model, and how it does on a log.

    log: a `Log`, or what `read` takes. One that the model has not seen judges it best.
    title: the heading. horizon, warmup: as for `Model.evaluate`.

    >>> import symplant
    >>> symplant.write_report(symplant.load("model.json"), "test.csv", "report.html")  # doctest: +SKIP
    """
    if not isinstance(model, Model):
        raise SymplantError(f"a report is about a Model, not {type(model).__name__}")
    files = [item for item in (log if isinstance(log, list | tuple) else [log]) if isinstance(item, str | os.PathLike)]
    check_not_an_input(path, files)
    check_writable(path)
    findings = Findings.of(model, model.read(log), horizon, warmup)
    verdict = Verdict(model)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("symplant.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {"figure": _figure, "count": _count, "embedded": _embedded}
    with matplotlib.style.context(["default", figures.STYLE]):
        page = templates.get_template("page.html.jinja").render(
            printing=printing,
            title=title or "Model of " + ", ".join(model.states[:6]) + ", …" * (len(model.states) > 6),
            files=[Path(file).name for file in files],
            model=model,
            findings=findings,
            equations=printing.typeset(model.equations, MATHML, model.digits, with_constants=not verdict.constants),
            verdict=verdict,
            of_inputs=figures.OF_INPUTS,
            **_near_rest(model),
            colours=figures.COLOURS,
            most_pictured=MAX_PICTURED,
            **_pictures(findings),
            **_front(model),
        )
    write_text(path, page)


def _pictures(findings: Findings) -> dict[str, list[tuple[str, str]]]:
    model = findings.model
    states = list(enumerate(model.states[:MAX_PICTURED]))
    inputs = list(zip(model.inputs[:MAX_PICTURED], findings.data.applied.T, strict=False))
    hidden = list(zip(model.hidden[:MAX_PICTURED], findings.hidden.T, strict=False))
    aside = [row for rows in model.set_aside.values() for row in rows]
    marked = states if model.selected or (aside and findings.is_training_log) else states[: bool(aside)]
    return {
        "simulations": [(name, figures.simulation(findings, at, at == states[-1][0])) for at, name in states],
        "attitude": [("attitude", figures.attitude(findings, True))] if model.roles.quaternion else [],
        "inputs": [(name, figures.course(findings, own, True, name == inputs[-1][0])) for name, own in inputs],
        "hidden": [(name, figures.course(findings, own, False, name == hidden[-1][0])) for name, own in hidden],
        "residuals": [(name, figures.residuals(findings, at, at == states[-1][0])) for at, name in states],
        "samples": [
            (name, figures.samples(findings, at, model.selected.get(name, ()), aside, at == marked[-1][0]))
            for at, name in marked
        ],
    }


def _near_rest(model: Model) -> dict[str, Any]:
    try:
        point = operating_point(model)
    except SymplantError as error:
        return {"point": None, "no_point": str(error)}
    if not model.inputs:
        return {"point": point, "responses": []}
    responses = point.responses()
    states = [place for place in range(len(model.states)) if responses.acting(place).any()][:MAX_PICTURED]
    pictures = [(model.states[at], figures.response(responses, at, at == states[-1])) for at in states]
    return {"point": point, "responses": pictures}


def _front(model: Model) -> dict[str, Any]:
    if len(model.front) < 2:
        return {"front": None}
    errors = np.maximum([[point.errors[state] for state in model.states] for point in model.front], 1e-300)
    with np.errstate(invalid="ignore"):
        relative = np.exp(np.log(errors).mean(axis=1) - np.log(errors).mean(axis=1).min())
    chosen = next((at for at, point in enumerate(model.front) if point.equations == model.equations), None)
    return {"front": figures.front([point.equations.size for point in model.front], relative.tolist(), chosen)}


def _figure(error: float) -> str:
    return f"{error:.3g}" if math.isfinite(error) else "diverged"


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def _embedded(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()

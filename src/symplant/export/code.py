"""`export_code`: a model or a policy as the text of a source file."""

import functools
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from symplant.base.errors import SymplantError, check_count, suggest
from symplant.base.files import PathLike, write_text
from symplant.control.policy import Policy
from symplant.dynamics.equations import MAX_SUBSTEPS, SUBSTEP_SLACK
from symplant.dynamics.model import Model
from symplant.export import names
from symplant.export.languages import CASADI, MATLAB, PYTHON, SYMPY, C, Language
from symplant.export.mapping import StepMap
from symplant.export.policies import policy_fields
from symplant.export.statements import Writer
from symplant.expr import latex, variable

LANGUAGES = {language.key: language for language in (PYTHON, C, MATLAB, CASADI, SYMPY)}
TARGETS = (*LANGUAGES, "latex")
_TARGET_OF_SUFFIX = {".py": "python", ".c": "c", ".m": "matlab", ".tex": "latex"}
_MATLAB_KEYWORDS = (
    "break case catch classdef continue do else elseif end for function global if otherwise parfor persistent "
    "return spmd switch try until while"
)


def export_code(
    subject: Model | Policy,
    to: str | None = None,
    path: PathLike | None = None,
    name: str | None = None,
    digits: int = 4,
) -> str:
    """The source code in the language `to`, which is also written to `path` if that is given.

    Without `to`, the ending of `path` decides. `name` starts the names of C's functions and is MATLAB's class;
    it defaults to the file's name. `digits` rounds the constants in LaTeX; code has them exactly.
    """
    if not isinstance(subject, Model | Policy):
        raise SymplantError(
            f"a Model or a Policy can be exported, not {type(subject).__name__}; symplant.load opens a file"
        )
    file = Path(path or "")
    to = to or _TARGET_OF_SUFFIX.get(file.suffix)
    if to is None:
        raise SymplantError(f"say which language to export to, as in --to c; choose from {', '.join(TARGETS)}")
    if to not in TARGETS:
        raise SymplantError(f"cannot export to {to!r}; {suggest(str(to), TARGETS)}")
    if isinstance(subject, Policy) and to not in ("python", "c"):
        raise SymplantError(f"a policy exports to python or c, not to {to}")
    if isinstance(subject, Model) and to == "latex":
        check_count("digits", digits, 1, 17)
        text = f"\\[\n{latex.aligned(subject.typeset(digits=digits), subject.remark)}\n\\]\n"
    else:
        text = _source(subject, LANGUAGES[to], _checked_name(name, file, to))
    if path is not None:
        write_text(path, text)
    return text


def _checked_name(name: str | None, file: Path, to: str) -> str | None:
    stem = file.stem if file.suffix else None
    if to == "matlab" and stem:
        if name not in (None, stem):
            raise SymplantError(f"MATLAB needs the class {name!r} to be in a file named {name}.m")
        name = stem
    if name is not None and not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise SymplantError(
            f"{name!r} cannot be a name in {to}; use up to 40 letters, digits and underscores, as in {names.slug(name)}"
        )
    return name or (stem and names.slug(stem))


def _source(subject: Model | Policy, language: Language, name: str | None) -> str:
    kind = "model" if isinstance(subject, Model) else "policy"
    name = name or kind
    writer = Writer(language, name if language is C else "strict")
    fields = _model_fields(subject, writer) if isinstance(subject, Model) else policy_fields(subject, writer)
    template = _templates().get_template(f"{kind}_{language.key}.jinja")
    fields["needed"] = writer.needed
    if language is MATLAB:
        # A method, a variable or a function of the class's own name would hide the class, or be hidden by it.
        code = re.sub(r"%.*|'.*'", "", template.render(fields, name=""))
        if name in {*re.findall(r"\w+", code), *_MATLAB_KEYWORDS.split()}:
            raise SymplantError(f"{name!r} already has a meaning in the MATLAB code; name the file {name}_model.m")
    return template.render(fields, name=name, NAME=name.upper())


def _model_fields(model: Model, writer: Writer) -> dict[str, Any]:
    step, equations = StepMap(model), model.equations
    writer.constants = model.constants
    leaves = [leaf for leaves in step.arguments.values() for leaf in leaves]
    constants = [variable(name) for name in model.constants]
    identifiers, labels = names.identifiers(leaves + constants, model.constants), names.labels(leaves + constants)
    used = {leaf for side in step.right_sides for leaf in side.variables()}
    if writer.language is SYMPY:
        body = writer.assignments(identifiers, {"right_sides": step.right_sides})
    else:
        is_named_by_c = writer.language is C and not equations.continuous
        result = ("next" if step.is_plain else "history") if is_named_by_c else "result"
        body = writer.body(step.arguments, {result: step.right_sides})
    return {
        "model": model,
        "step": step,
        "body": body,
        "unused": [argument for argument, vector in step.arguments.items() if used.isdisjoint(vector)],
        "identifiers": identifiers,
        "labels": labels,
        "constants": constants,
        "states": model.states,
        "inputs": model.inputs,
        "history": tuple(labels[leaf] for leaf in step.history),
        "plain": step.is_plain,
        "continuous": equations.continuous,
        "feedthrough": equations.has_feedthrough,
        "stride": equations.stride,
        "warmup": equations.history_rows,
        "can_step": not equations.continuous or model.dt is not None,
        "longest_step": equations.longest_step,
        "max_substeps": MAX_SUBSTEPS,
        "substep_slack": SUBSTEP_SLACK,
        # A simulation that starts from one row has only its inputs to unwrap.
        "unwraps": any(step.periods[len(model.states) * step.is_plain :]),
    }


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("symplant.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # Users' names reach a file through these filters alone.
    templates.filters |= {"python": repr, "quoted": _quoted, "matlab": _matlab_cell, "numbers": _numbers}
    return templates


def _quoted(name: str) -> str:
    """For a comment that runs to the end of its line. The last quote keeps a backslash from joining the next."""
    return f'"{names.printable(name)}"'


def _matlab_cell(texts: Iterable[str]) -> str:
    return "{" + ", ".join("'" + names.printable(text).replace("'", "''") + "'" for text in texts) + "}"


def _numbers(values: ArrayLike, between: str = "\n    ") -> str:
    """Exact, with commas, over as many lines as they need."""
    return between.join(textwrap.wrap(", ".join(map(repr, np.ravel(values).tolist())), 110, break_on_hyphens=False))

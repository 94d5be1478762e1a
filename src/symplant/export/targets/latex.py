"""The equations for amsmath, with `--digits` significant digits."""

from symplant.base.errors import check_count
from symplant.export.targets import Request
from symplant.expr import latex
from symplant.model.model import Model

SUFFIX = ".tex"


def write_model(model: Model, request: Request) -> str:
    check_count("digits", request.digits, 1, 17)
    return f"\\[\n{latex.aligned(model.typeset(digits=request.digits))}\n\\]\n"

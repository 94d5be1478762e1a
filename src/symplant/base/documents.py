"""JSON and TOML files: read within limits and refused clearly, and JSON written atomically."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from symplant.base.errors import SymplantError, about
from symplant.base.files import PathLike, read_text, write_text
from symplant.base.shapes import COUNT, shaped

MAX_JSON_BYTES = 500_000_000
MAX_TOML_BYTES = 1_000_000
MAX_NESTING = 50
Document = dict[str, Any]
Loaded = TypeVar("Loaded")

_LARGEST_WHOLE_NUMBER = 10**300  # so that each one converts to a float
_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"
# tomllib's time and memory grow with the square of the number of parts in a key such as a.b.c.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}""")


def write_document(path: PathLike, document: Document) -> None:
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_document(path: PathLike, readers: Mapping[str, Callable[[Document], Loaded]]) -> Loaded:
    """Build what a JSON file holds, with the reader for its `format`."""
    wanted, text = " or ".join(readers), read_text(path, MAX_JSON_BYTES)
    with about(f"cannot load {path}"):
        document = parse_json(text, wanted)
        if str(document.get("format")) not in readers:
            raise SymplantError(f"it is not a {wanted}")
        return readers[document["format"]](document)


def parse_json(text: str | bytes, wanted: str) -> Document:
    document = _parsed(json.loads, text, f"it is cut short, or is not a {wanted}")
    if not isinstance(document, dict):
        raise SymplantError(f"it is not a {wanted}")
    return document


def read_toml(path: PathLike) -> Document:
    text = read_text(path, MAX_TOML_BYTES)
    with about(str(path)):
        if _DEEP_KEY.search(text):
            raise SymplantError(_TOO_DEEP)
        return _parsed(tomllib.loads, text, "it is not valid TOML")


def check_version(document: Document, newest: int) -> None:
    if (version := stored(document, {"version": COUNT[1:]})["version"]) > newest:
        raise SymplantError(
            f"it has format version {version}, and this symplant reads up to {newest}; upgrade symplant"
        )


def stored(value: Any, shape: Any, where: str = "") -> Any:
    """`shaped`, for a file that symplant wrote."""
    with about("it is damaged"):
        return shaped(value, shape, where)


def _parsed(parse: Callable[[Any], Any], text: str | bytes, complaint: str) -> Any:
    try:
        document = parse(text)
    except RecursionError:
        raise SymplantError(_TOO_DEEP) from None
    except ValueError as error:
        raise SymplantError(f"{complaint} ({error})") from None
    level = [document]
    for _ in range(MAX_NESTING + 1):
        if any(isinstance(part, int) and abs(part) > _LARGEST_WHOLE_NUMBER for part in level):
            raise SymplantError("it has a number of more than 300 digits")
        groups = [part.values() if isinstance(part, dict) else part for part in level if isinstance(part, dict | list)]
        if not groups:
            return document
        level = [part for group in groups for part in group if type(part) is not float]
    raise SymplantError(_TOO_DEEP)

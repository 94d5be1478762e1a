"""Versioned JSON files, written atomically and refused clearly."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from symplant.base.errors import SymplantError
from symplant.base.files import PathLike, write_text

MAX_BYTES = 500_000_000
Document = dict[str, Any]
Loaded = TypeVar("Loaded")


def write_document(path: PathLike, document: Document) -> None:
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_document(path: PathLike, readers: Mapping[str, Callable[[Document], Loaded]]) -> Loaded:
    """Build what the file holds, with the reader for its `format`."""
    wanted = " or ".join(readers)
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise SymplantError(f"it is over the limit of {MAX_BYTES // 10**6} MB")
        document = json.loads(Path(path).read_bytes())
        if not isinstance(document, dict) or str(document.get("format")) not in readers:
            raise SymplantError(f"it is not a {wanted}")
        return readers[document["format"]](document)
    except OSError as error:
        raise SymplantError(f"cannot read {path}: {error.strerror}") from None
    except SymplantError as error:
        raise SymplantError(f"cannot load {path}: {error}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SymplantError(f"cannot load {path}: it is cut short, or is not a {wanted} ({error})") from None
    except KeyError as error:
        raise SymplantError(f"cannot load {path}: it is damaged; the entry {error} is missing") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise SymplantError(f"cannot load {path}: it is damaged ({error})") from None


def check_version(document: Document, newest: int) -> None:
    if not 1 <= document["version"] <= newest:
        raise SymplantError(
            f"it has format version {document['version']}, and this symplant reads up to {newest}; upgrade symplant"
        )

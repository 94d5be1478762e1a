"""All that a learner needs to go on after its process was killed, in one file of plain arrays."""

import json
import zipfile
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from symplant.base.documents import check_version
from symplant.base.errors import SymplantError
from symplant.base.files import PathLike, replacing
from symplant.dynamics.model import Model
from symplant.dynamics.storage import model_from_document, model_to_document
from symplant.dynamics.streaming.buffer import PIECE, Buffer, Stretch
from symplant.logs import Roles

VERSION = 1
_PARTS, _ARRAYS = ("older", "latest"), ("values", "follows", "numbers")


@dataclass
class Tally:
    """Counts of rows are places in the stream."""

    rows: int = 0
    tried_at: int = 0  # when the last search began
    tried_on: int = 0  # how many rows that search had
    trusted_until: int = 0  # up to here the rows are known to be of the system that the model describes
    searches: int = 0
    is_stale: bool = False  # the model is of the system before its last change
    unread: list[str] = field(default_factory=list)  # states that did not matter before that change
    unread_until: int = 0  # how many rows had shown that
    changes: list[int] = field(default_factory=list)
    form: str = ""  # the options under which the model was learnt
    bookmark: Any = None


@dataclass
class Checkpoint:
    roles: Roles
    buffer: Buffer
    tally: Tally
    model: Model | None

    def save(self, path: PathLike) -> None:
        header = {
            "version": VERSION,
            "roles": self.roles.to_dict(),
            "tally": asdict(self.tally),
            "set_aside": self.buffer.set_aside,
            "model": self.model and model_to_document(self.model),
        }
        arrays = {f"{part} {name}": getattr(getattr(self.buffer, part), name) for part in _PARTS for name in _ARRAYS}
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: PathLike, roles: Roles, capacity: int) -> "Checkpoint":
        advice = "delete it to start afresh, or name another checkpoint"
        try:
            with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as stored:
                header = json.loads(stored["header"].tobytes())
                check_version(header, VERSION)
                older, latest = (Stretch(*(stored[f"{part} {name}"] for name in _ARRAYS)) for part in _PARTS)
            saved = Roles.from_dict(header["roles"])
            if (saved.states, saved.inputs, saved.dt) != (roles.states, roles.inputs, roles.dt):
                raise SymplantError(f"it is for the states {saved.states}, the inputs {saved.inputs} and dt={saved.dt}")
            shapes = [(part.values.shape, len(part.follows)) for part in (older, latest)]
            if len(older) % PIECE or shapes != [((len(p), len(roles.variables) + 1), len(p)) for p in (older, latest)]:
                raise SymplantError("its arrays do not fit together")
            buffer = Buffer(capacity, older, latest, Counter(header["set_aside"]))
            return cls(
                saved, buffer, Tally(**header["tally"]), header["model"] and model_from_document(header["model"])
            )
        except SymplantError as error:
            raise SymplantError(f"cannot resume from {path}: {error}; {advice}") from None
        except (OSError, EOFError, zipfile.BadZipFile, KeyError, TypeError, ValueError, AttributeError):
            raise SymplantError(f"cannot resume from {path}: it is damaged, or is no checkpoint; {advice}") from None

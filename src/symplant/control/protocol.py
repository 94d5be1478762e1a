"""What value policies, MPC, LQR and PID have in common. Evaluation, storage and export take any of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.documents import Document, write_document
from symplant.base.errors import about
from symplant.base.files import PathLike
from symplant.model.model import Model
from symplant.model.storage import model_to_document

FORMAT = "symplant policy"
VERSION = 3
Plant = Model | Callable[[Floats, Floats], ArrayLike]


class Runs(Protocol):
    """The figures of some closed-loop runs."""

    @property
    def shortfall(self) -> str | None:
        """What to tell the user if they fell short of the task."""

    def titled(self, plant: str) -> str: ...

    def to_dict(self) -> Document: ...


class Design(ABC):
    """A finished design. It never changes: all that a run remembers is in the function that `controller` makes."""

    method: str

    @property
    @abstractmethod
    def model(self) -> Model:
        """The one that it was designed on."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.model.inputs

    @property
    def dt(self) -> float | None:
        """Seconds between calls."""
        return self.model.dt

    @abstractmethod
    def controller(self) -> Callable[..., Floats]:
        """A function for one run, from the measured states to the inputs."""

    @abstractmethod
    def evaluate(self, plant: Plant | None = None, starts: ArrayLike | None = None, steps: int | None = None) -> Runs:
        """Run in closed loop on its own model, on another `Model`, or on a function `plant(state, inputs)`."""

    @abstractmethod
    def plot(self, path: PathLike | None = None, outcome: Any = None) -> Any:
        """A Matplotlib figure of closed-loop runs."""

    @abstractmethod
    def parts(self) -> Document:
        """What its file holds beside the model: the task with everything filled in, and the result of the design."""

    def save(self, path: PathLike) -> None:
        """Write it to `path` as JSON, which `symplant.load` opens and `symplant export` turns into code.

        >>> policy.save("policy.json")  # doctest: +SKIP
        """
        with about(f"cannot write {path}, since it would not load again"):
            parts = self.parts()
        model = replace(self.model, front=(), baseline=None, uncertainty=None, estimate=None, selected={}, set_aside={})
        head = {"format": FORMAT, "version": VERSION, "method": self.method, "model": model_to_document(model)}
        write_document(path, head | parts)

    def __repr__(self) -> str:
        return str(self)

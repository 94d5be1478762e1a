"""What a search method has to offer."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from symplant.search.layout import Workspace
from symplant.search.problem import Problem

if TYPE_CHECKING:
    from symplant.search.formula import Formula

# Plain arrays, which `numpy.savez` stores without pickle. Every method's state includes `Formula.state()` of
# its best model, and every method can start from that alone.
State = dict[str, NDArray[Any]]


class Run(Protocol):
    def advance(self, until_work: int) -> None:
        """Search until the ledger's work reaches this count, offering models to the workspace's front.

        Where the calls stop must not change the course of the run.
        """

    def state(self, best: "Formula") -> State: ...


Method = Callable[[Problem, Workspace, State | None], Run]

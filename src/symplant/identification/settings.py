"""The options of `fit`, checked once."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from symplant.base.errors import SymplantError, check_count, check_positive, suggest
from symplant.base.workers import check_jobs
from symplant.logs import Roles
from symplant.priors.sources import Sources
from symplant.search import Grammar
from symplant.search.runner import method_named
from symplant.selection.loop import Schedule
from symplant.selection.methods import SELECTIONS

MAX_ORDER = 50
MAX_DELAY = 5_000
MAX_SIGNALS = 100
MAX_HIDDEN = 12
Counts = Mapping[str, int] | str | int | None


@dataclass(frozen=True)
class Settings:
    """docs/fitting.md and docs/selection.md say what each one does."""

    order: Counts = None
    delay: Counts = None
    continuous: bool = False
    discrete: bool = False
    hidden: int | str | None = None
    select: str = "auto"
    samples: int | None = None
    method: str = "sngp"
    functions: str | Iterable[str] | None = None
    terms: int | None = None
    depth: int | None = None
    effort: float = 1.0
    seconds: float | None = None
    seed: int = 0
    jobs: int | None = None
    cluster: str | None = None
    n0: int | None = None
    ns: int | None = None
    nr: int | None = None
    ni: int | None = None
    initial: str = "first"
    holdout: str = "periodic"
    holdout_ratio: float = 1 / 3
    threshold: float | Mapping[str, float] | None = None
    stop: Callable[[Any], bool] | None = field(default=None, compare=False)
    prior: Sources = field(default=None, compare=False)
    priors: Sources = field(default=None, compare=False)
    start: Any = field(default=None, compare=False)  # a model, or the path of one

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """From keywords, in which None stands for the default."""
        known = [option.name for option in fields(cls)]
        for name in options:
            if name not in known:
                raise SymplantError(f"there is no option {name!r}; {suggest(name, known)}")
        return cls(**{name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        method_named(self.method)
        check_positive("effort", self.effort)
        check_count("seed", self.seed, 0, 2**63)
        if self.seconds is not None:
            check_positive("seconds", self.seconds)
            if self.effort != 1:
                raise SymplantError("give effort or seconds, not both")
        check_jobs(self.jobs)
        if self.samples is not None:
            check_count("samples", self.samples, 2, 10**9)
        if self.select not in (choices := ["auto", "all", *SELECTIONS]):
            raise SymplantError(f"select: there is no method {self.select!r}; {suggest(str(self.select), choices)}")
        if self.select == "all" and self.samples is not None:
            raise SymplantError("select='all' uses every sample; leave out samples, or choose a selection method")
        if self.continuous and self.discrete:
            raise SymplantError("give continuous or discrete, not both")
        _ = self.grammar, self.schedule, self.hidden_count

    @cached_property
    def grammar(self) -> Grammar:
        return Grammar.of(self.functions, self.terms, self.depth)

    @cached_property
    def schedule(self) -> Schedule:
        given = {name: value for name in ("n0", "ns", "nr", "ni") if (value := getattr(self, name)) is not None}
        return Schedule(**given, initial=self.initial)

    @property
    def is_form_open(self) -> bool:
        return not (self.continuous or self.discrete) and self.order in (None, "auto")

    @cached_property
    def hidden_count(self) -> int | None:
        """None if it is to be found, which it is by default where the form is."""
        if self.hidden == "auto" or (self.hidden is None and self.is_form_open and not self.is_selective):
            return None
        return _counts("hidden", self.hidden or 0, ("",), 0, MAX_HIDDEN)[""]

    @property
    def is_selective(self) -> bool:
        """Whether the equations are to be learnt from a few selected samples alone."""
        loop_options = (self.samples, self.n0, self.ns, self.nr, self.ni, self.threshold, self.stop)
        return self.select in SELECTIONS or (self.select == "auto" and any(value is not None for value in loop_options))

    def orders(self, roles: Roles) -> dict[str, int]:
        """The order of each state that the user has set; the others are to be found."""
        orders = _counts("order", self.order, roles.states, 1, MAX_ORDER)
        if self.continuous and (max(orders.values(), default=1) > 1 or min(self.delays(roles).values(), default=0) < 0):
            raise SymplantError(
                "a continuous model has no history but for dead times; leave out order, or fit a discrete model"
            )
        return dict.fromkeys(roles.states, 1) if self.continuous else orders

    def delays(self, roles: Roles) -> dict[str, int]:
        return _counts("delay", self.delay, roles.inputs, -1, MAX_DELAY)


def _counts(option: str, given: Counts, names: tuple[str, ...], low: int, high: int) -> dict[str, int]:
    """From `auto`, `N`, `name=N,...` or a dict."""
    if given is None or given == "auto":
        return {}
    values: Mapping[str, object]
    if isinstance(given, str) and "=" in given:
        values = {name.strip(): count for name, _, count in (part.rpartition("=") for part in given.split(","))}
    else:
        values = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    counts: dict[str, Any] = {}
    for name, value in values.items():
        if name not in names:
            kind = "state" if option == "order" else "input"
            raise SymplantError(f"{option}: there is no {kind} {name!r}; {suggest(name, names)}")
        is_digits = isinstance(value, str) and re.fullmatch(r"\s*-?\d{1,18}\s*", value)
        counts[name] = int(str(value)) if is_digits else value
        check_count(option, counts[name], low, high)
    return counts

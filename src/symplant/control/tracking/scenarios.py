"""What happens in one closed-loop run of the verdict."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from symplant.base.errors import SymplantError, check_count, shown
from symplant.control.closed_loop import MAX_STEPS
from symplant.control.entries import check_keys, is_list, number_of

MAX_SCENARIOS = 100


@dataclass(frozen=True)
class Scenario:
    """A run from rest to some goals. What it leaves out is as at the operating point."""

    name: str
    start: Mapping[str, float] = field(default_factory=dict)  # by measured state; or the whole rest, with its inputs
    goal: Mapping[str, float] = field(default_factory=dict)
    load: Mapping[str, float] = field(default_factory=dict)  # by input: what is added to it from halfway on
    given: Mapping[str, float] = field(default_factory=dict)  # by measured input: its value from halfway on
    dropout: int = 0  # samples without any reading, soon after the start

    @property
    def is_disturbed(self) -> bool:
        return bool(self.load or self.given)


def scenarios_of(entries: Any, names: Mapping[str, Collection[str]]) -> tuple[Scenario, ...]:
    """`names` has those that each table of a scenario may have."""
    if not is_list(entries):
        raise SymplantError(
            f"scenarios must be a list of tables, such as [{{ start = {{ x = 0 }} }}], not {shown(entries)}"
        )
    check_count("the number of scenarios", len(entries), 0, MAX_SCENARIOS)
    found = []
    for place, entry in enumerate(entries, 1):
        where, tables = f"scenario {place}", {}
        check_keys(entry, [key.name for key in fields(Scenario)], where)
        for key, known in names.items():
            check_keys(table := entry.get(key, {}), known, f"the {key} of {where}")
            tables[key] = {name: number_of(value, f"{name} in the {key} of {where}") for name, value in table.items()}
        check_count(f"the dropout of {where}", dropout := entry.get("dropout", 0), 0, MAX_STEPS)
        if not isinstance(name := entry.get("name", where), str):
            raise SymplantError(f"the name of {where} must be text, not {shown(name)}")
        found.append(Scenario(name, dropout=int(dropout), **tables))
    return tuple(found)

"""`symplant compare`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from symplant.base.errors import SymplantError
from symplant.cli.listing import NamingSelections
from symplant.cli.options import (
    cluster_option,
    form_options,
    loop_options,
    protect_inputs,
    role_options,
    search_options,
    take_roles,
)

if TYPE_CHECKING:
    from symplant.logs import Log
    from symplant.model.model import Model


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@role_options
@form_options
@click.option("--methods", cls=NamingSelections, metavar="LIST", help="Those to compare. Default: {}.")
@click.option("--samples", type=int, metavar="N", help="Go on up to this many samples.")
@search_options
@loop_options
@click.option("--test", metavar="LOG", help="A log that picks nothing, to score the best models on.")
@click.option("--task", metavar="TASK.toml", help="Also score the models by the controllers that they give.")
@click.option("--plant", metavar="MODEL", help="What those control. Default: a model fitted to all rows.")
@click.option("--score-every", type=int, default=10, metavar="N", help="Iterations between such scores. Default: 10.")
@cluster_option
@click.option("-o", "--output", metavar="DIR", default="symplant-compare", help="Where the curves and plots go.")
def compare(logs: tuple[str, ...], output: str, **options: Any) -> None:
    """Compare the ways of selecting samples."""
    from symplant.logs import read_with
    from symplant.workflows import comparison, curves

    roles, test, task, plant = take_roles(options), *map(options.pop, ("test", "task", "plant"))
    if plant and not task:
        raise SymplantError("--plant is what the controllers of --task are tried on; give --task too")
    for path in curves.output_paths(output):
        protect_inputs(path, *logs, test, task, plant)
    log = read_with(list(logs), roles)
    score = task and _mean_return(task, plant, log, options)
    result = comparison.compare(log, test=test and read_with(test, log.roles), score=score, **options)
    saved = result.save(output)
    click.echo(f"{result}\n\nSaved {', '.join(map(str, saved))}")


def _mean_return(task: str, plant: str | None, log: "Log", options: dict[str, Any]) -> Callable[["Model"], float]:
    from symplant.control.design import control_score
    from symplant.control.value.probing import prepare
    from symplant.control.value.task import Task
    from symplant.model.fitting import fit
    from symplant.model.model import load_model

    checked = Task.of(task)
    shared = {name: options[name] for name in ("order", "delay", "continuous", "seed", "jobs")}
    model = load_model(plant) if plant else fit(log, **shared)
    if plant is None:
        prepare(model, checked)  # a task that does not suit the log is refused now, rather than after the study
    outcome_of = control_score(checked, model, jobs=options["jobs"])
    return lambda learnt: outcome_of(learnt).mean_return

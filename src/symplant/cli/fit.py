"""Commands that make a model."""

from typing import Any

import click

from symplant.base.errors import SymplantError
from symplant.base.files import check_writable
from symplant.cli.options import (
    cluster_option,
    form_options,
    loop_options,
    optional_role_options,
    prior_options,
    protect_inputs,
    role_options,
    search_options,
    selection_options,
    start_option,
    take_roles,
)
from symplant.cli.using import model_argument

_logs = click.argument("logs", metavar="LOG...", nargs=-1, required=True)


@click.command()
@_logs
@role_options
@form_options
@selection_options
@search_options
@prior_options
@start_option
@click.option("--seconds", type=float, metavar="S", help="Search for this long instead of a set effort.")
@loop_options
@cluster_option
@click.option("-o", "--output", metavar="FILE", help="Where to save the model.")
def fit(logs: tuple[str, ...], output: str | None, **options: Any) -> None:
    """Learn equations from logs."""
    roles = take_roles(options)
    if output:
        protect_inputs(output, *logs, options["priors"], options["start"])
        check_writable(output)

    from symplant.identification.settings import Settings
    from symplant.logs import read_with
    from symplant.model import fitting
    from symplant.model.summary import summary

    Settings.of(options)
    model = fitting.fit(read_with(list(logs), roles), **options)
    # Saved first, since the model is worth more than its printout, which a closed pipe can refuse.
    if output:
        model.save(output)
    click.echo(summary(model))


@click.command()
@model_argument
@_logs
@optional_role_options
@prior_options
@click.option("-o", "--output", metavar="FILE", required=True, help="Where to save the refitted model.")
@click.option("--jobs", type=int, metavar="N", help="Cores to use. Default: all.")
def refit(
    model_path: str,
    logs: tuple[str, ...],
    output: str,
    prior: tuple[str, ...],
    priors: Any,
    jobs: int | None,
    **options: Any,
) -> None:
    """Fit the constants of a model to logs.

    MODEL is a model file, or a text file of equations. For a text file, --states and the other options name the
    log's columns.
    """
    from symplant.model.model import is_model_file, load_for, load_model
    from symplant.model.summary import summary

    is_saved = is_model_file(model_path)
    protect_inputs(output, *logs, priors, None if is_saved else model_path)
    check_writable(output)
    if is_saved and (given := [name for name, value in options.items() if value is not None]):
        raise SymplantError(f"{model_path} names its own columns; leave out --{given[0]}")
    if not is_saved and options["states"] is None:
        raise SymplantError(
            f"{model_path} is read as a text of equations; say with --states which signals the log measures"
        )
    guess = load_model(model_path) if is_saved else load_for(model_path, take_roles(options))
    model = guess.refit(list(logs), [priors, prior], jobs)
    model.save(output)
    click.echo(summary(model))

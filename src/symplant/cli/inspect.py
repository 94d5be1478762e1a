"""`symplant inspect`."""

import click


@click.command()
@click.argument("log", type=click.Path())
def inspect(log: str) -> None:
    """Show the signals of LOG, with their rates, gaps and likely angles, and a fit command to start from."""
    from symplant.logs import inspect_log

    click.echo(str(inspect_log(log)))

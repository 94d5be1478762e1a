"""`symplant demo`."""

import click


@click.command()
@click.argument("system", type=click.Choice(["robot", "pendulum", "drone"]), default="robot")
@click.option("--control", is_flag=True, help="Go on to a controller, and run it on the true machine.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For the log and for the search.")
@click.option("-o", "--output", metavar="DIR", default="symplant-demo", help="Where the log, model and plot go.")
def demo(system: str, control: bool, seed: int, output: str) -> None:
    """Learn a simulated machine; no files needed."""
    from symplant.workflows.demos import run_demo

    for text in run_demo(system, output, seed, control):
        click.echo(text)

"""Pictures of a value function, a policy and closed-loop runs."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, suggest
from symplant.base.files import PathLike, replacing
from symplant.control.value.axes import Axis, mesh
from symplant.control.value.outcome import Outcome
from symplant.control.value.process import Process

_PIXELS = 121  # along each side of a map
_MAX_RUNS = 16
MAX_SIGNALS = 12
_COLUMNS = 3
_REACHED, _MISSED = "tab:blue", "tab:red"


def picture_format(path: PathLike) -> str:
    kind, known = Path(path).suffix.removeprefix(".").lower(), FigureCanvasBase.get_supported_filetypes()
    if kind not in known:
        raise SymplantError(f"cannot tell the picture format of {path}; end its name in .png, .svg or .pdf")
    return kind


def plot_policy(
    process: Process,
    maps_at: Callable[[Floats], list[tuple[str, Floats]]],
    outcome: Outcome,
    over: Sequence[str],
    path: PathLike | None,
) -> Figure:
    """Maps are slices with the other states at their goals. Runs that miss the goal are red, and drawn first."""
    axes, names = process.state_axes, process.model.states
    for name in over:
        if name not in names:
            raise SymplantError(f"over: {name!r} is not a state; {suggest(name, names)}")
    if len(set(over)) != len(over) or len(over) > 2:
        raise SymplantError(f"over takes one or two different states, not {list(over)}")
    shown = [names.index(name) for name in over or names[:2]]
    lines = [np.linspace(axes[i].low, axes[i].high, _PIXELS, endpoint=not axes[i].is_circle) for i in shown]
    states = np.tile([axis.focus for axis in axes], (_PIXELS ** len(shown), 1))
    states[:, shown] = mesh(lines)
    maps = maps_at(process.sampled.at_rest(states, process.actions[0]))[: MAX_SIGNALS + 1]
    inputs = process.model.inputs[:MAX_SIGNALS]
    figure, panels = new_figure(len(maps) + len(shown) // 2 + len(inputs) + len(axes[:MAX_SIGNALS]))
    for title, values in maps:
        colours = "viridis" if title == "value" else "coolwarm"
        panel = labelled(next(panels), title, *(names[i] for i in shown))
        if len(shown) == 1:
            panel.plot(lines[0], values)
        else:
            picture = panel.pcolormesh(*lines, values.reshape(_PIXELS, _PIXELS).T, cmap=colours, rasterized=True)
            figure.colorbar(picture, ax=panel)

    runs = _runs_to_show(outcome)
    if len(shown) == 2:
        panel = labelled(next(panels), "runs", *(names[i] for i in shown))
        for run, colour in runs:
            across, up = (_unbroken(axes[i], outcome.states[run, :, i]) for i in shown)
            panel.plot(across, up, color=colour, linewidth=0.8, marker="o", markevery=[0], markersize=3)
        panel.plot(*(axes[i].focus for i in shown), "k+", visible=outcome.has_goal)
    # Once all runs have settled, the rest would squeeze what matters into a corner.
    settled = outcome.steps_to_goal.max() if outcome.has_goal else np.inf
    steps = int(min(outcome.inputs.shape[1], 1.5 * settled + 5))
    time, unit = np.arange(steps + 1) * (outcome.dt or 1), "time (s)" if outcome.dt else "step"
    for i, axis in enumerate(axes[:MAX_SIGNALS]):
        panel = labelled(next(panels), axis.name, unit)
        for run, colour in runs:
            panel.plot(time, _unbroken(axis, outcome.states[run, : steps + 1, i]), color=colour, linewidth=0.8)
        if axis.goal is not None:
            panel.axhspan(axis.goal - axis.tolerance, axis.goal + axis.tolerance, color="0.85")
    for i, name in enumerate(inputs):
        panel = labelled(next(panels), name, unit)
        for run, colour in runs:
            panel.step(time[:-1], outcome.inputs[run, :steps, i], where="post", color=colour, linewidth=0.8, alpha=0.6)
    return saved(figure, path)


def new_figure(count: int) -> tuple[Figure, Iterator[Axes]]:
    rows = -(-count // _COLUMNS)
    figure = Figure(figsize=(4.2 * min(count, _COLUMNS), 3.2 * rows), layout="constrained")
    return figure, (figure.add_subplot(rows, min(count, _COLUMNS), place + 1) for place in range(count))


def saved(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        kind = picture_format(path)
        with replacing(path) as scratch:
            figure.savefig(scratch, format=kind, dpi=90)
    return figure


def labelled(panel: Axes, title: str, across: str, up: str = "") -> Axes:
    """Names are users' text, so a dollar sign in one starts no mathematics."""
    panel.set_title(title, parse_math=False)
    panel.set_xlabel(across, parse_math=False)
    panel.set_ylabel(up, parse_math=False)
    return panel


def _runs_to_show(outcome: Outcome) -> list[tuple[int, str]]:
    mixed = np.random.default_rng(0).permutation(len(outcome.returns))
    runs = mixed[np.argsort(outcome.reached[mixed], kind="stable")][:_MAX_RUNS]
    return [(run, _REACHED if outcome.reached[run] else _MISSED) for run in runs]


def _unbroken(axis: Axis, values: Floats) -> Floats:
    """Wrapped, with a gap where a line would otherwise cross the whole picture."""
    wrapped = axis.wrapped(values)
    jumps = np.abs(np.diff(wrapped, prepend=wrapped[:1])) > (axis.period / 2 or np.inf)
    return np.where(jumps, np.nan, wrapped)

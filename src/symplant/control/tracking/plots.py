"""Pictures of a tracking controller's closed-loop runs."""

import numpy as np
from matplotlib.figure import Figure

from symplant.base.files import PathLike
from symplant.control.entries import LARGEST_END
from symplant.control.plots import MAX_SIGNALS, labelled, new_figure, saved
from symplant.control.tracking.verdict import Verdict

_MAX_RUNS = 24


def plot_runs(verdict: Verdict, path: PathLike | None) -> Figure:
    """A grey band is a tolerance, a red line a limit, and the dotted line the load. Runs on drawn models are pale.

    The worst run is black.
    """
    task, steps = verdict.task, verdict.inputs.shape[1]
    # States that the task speaks of come first.
    names = sorted(verdict.names, key=lambda name: name not in task.states)[:MAX_SIGNALS]
    series = [(name, verdict.states[..., verdict.names.index(name)]) for name in names]
    series += list(zip(task.inputs, np.moveaxis(verdict.inputs, 2, 0), strict=True))[:MAX_SIGNALS]
    figure, panels = new_figure(len(series))
    time = np.arange(steps + 1) * (verdict.dt or 1)
    for name, values in series:
        panel, is_input = labelled(next(panels), name, "time (s)" if verdict.dt else "step"), name in task.inputs
        for place in [*reversed(range(min(len(values), _MAX_RUNS))), verdict.worst_run]:
            colour = "lightsteelblue" if verdict.runs[place].is_drawn else "tab:blue"
            panel.plot(
                time[: values.shape[1]],
                values[place],
                color="black" if place == verdict.worst_run else colour,
                linewidth=0.8,
                drawstyle="steps-post" if is_input else "default",
            )
        state = task.states.get(name)
        if state and state.goal is not None and state.tolerance:
            panel.axhspan(state.goal - state.tolerance, state.goal + state.tolerance, color="0.85")
        for end in task.inputs[name].range if is_input else (state and state.limits) or ():
            if abs(end) < LARGEST_END:
                panel.axhline(end, color="tab:red", linewidth=0.8)
        panel.axvline(time[verdict.load_step], color="0.4", linestyle=":")
    return saved(figure, path)

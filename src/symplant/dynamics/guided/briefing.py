"""From the options `prior`, `priors` and `start` to the guide of a fit."""

import os
from dataclasses import replace

from symplant.base.errors import SymplantError
from symplant.dynamics.data.preparation import Prepared
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.equations import Equations
from symplant.dynamics.guided.guidance import Guide
from symplant.dynamics.knowledge import Knowledge
from symplant.dynamics.model import Model
from symplant.dynamics.settings import Settings
from symplant.dynamics.storage import load_model
from symplant.logs import Roles
from symplant.priors.sources import read_lines


def with_knowledge_read(settings: Settings) -> Settings:
    """With the files that the options name read once. A continuous start makes the fit continuous."""
    start = load_model(settings.start) if isinstance(settings.start, str | os.PathLike) else settings.start
    if start is not None and not isinstance(start, Model):
        raise SymplantError(f"start must be a model or the path of one, not {start!r}")
    continuous = settings.continuous or (start is not None and start.equations.continuous)
    lines = read_lines([settings.priors, settings.prior])
    return replace(settings, prior=None, priors=lines, start=start, continuous=continuous)


def guided(settings: Settings, prepared: Prepared, recording: Recording) -> Settings:
    """`settings` have had their knowledge read."""
    start = settings.start if isinstance(settings.start, Model) else None
    return replace(settings, guide=Guide.of(settings.priors, recording, prepared.ranges, start, prepared.log.dt))


def check_statements(settings: Settings, roles: Roles) -> None:
    """Refuse a mistake in a prior before any data has come."""
    Knowledge.of(settings.priors, Equations(roles.states, roles.inputs, (), settings.continuous), {})

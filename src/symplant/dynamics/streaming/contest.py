"""A new search on the buffer, whose model has to beat the one in use."""

from dataclasses import replace

import numpy as np

from symplant.base.errors import warn
from symplant.dynamics.fitting import fit_prepared
from symplant.dynamics.model import Model
from symplant.dynamics.preparation import Prepared, TooFewSamples
from symplant.dynamics.settings import Settings
from symplant.dynamics.streaming.buffer import PIECE
from symplant.dynamics.streaming.change import Errors
from symplant.priors.region import OpenRange
from symplant.priors.sources import read_lines

_UNSEEN_EVERY = 6  # pieces
_LEAST_GAIN = 0.02  # in the logarithm of the RMSE, on all rows
_MOST_LOSS = 0.05  # the same on the rows that the search did not see, which are few


def challenge(
    holder: Model | None, prepared: Prepared, settings: Settings, attempt: int, is_stale: bool
) -> Model | None:
    """A better model than the holder, if a search from its equations finds one. A stale holder has only to be beaten
    on the few rows there are, none of which can be spared."""
    recording, settings = prepared.recording, replace(settings, seed=settings.seed + attempt)
    rows = np.arange(len(recording.track))
    can_spare = holder is not None and not is_stale and len(rows) >= _UNSEEN_EVERY * PIECE
    unseen = can_spare & ((rows // PIECE + attempt) % _UNSEEN_EVERY == 0)
    seen = replace(prepared, recording=replace(recording, track=recording.track.within(~unseen)))
    # Row numbers of the buffer would mean nothing to a user.
    try:
        model = replace(fit_prepared(seen, settings, holder.numeric if holder else None), selected={}, set_aside={})
    except OpenRange as error:
        warn(f"waiting for more rows; {error}")
        raise TooFewSamples(str(error)) from None
    # The ranges that priors leave open grow with the stream, and the holder has to hold them there too.
    if holder is None or any(
        status.is_broken for status in replace(holder, ranges=model.ranges).check(settings.priors)
    ):
        return model
    lead = max(model.equations.history_rows, holder.equations.history_rows)
    if len(recording.rows(lead)) == 0:
        return model
    new, old = (Errors.of(each, recording, lead) for each in (model, holder))
    is_fresh = unseen[new.rows]
    if is_fresh.any() and new.take(is_fresh).level > old.take(is_fresh).level + _MOST_LOSS:
        return None
    return model if new.level < old.level - _LEAST_GAIN else None


def form_of(settings: Settings) -> str:
    """The options that say what a model may look like. One that was learnt under others cannot stay in use."""
    known = [line.text for line in read_lines(settings.priors)] + [str(settings.start)] * (settings.start is not None)
    return repr([settings.order, settings.delay, settings.continuous, settings.grammar, *known])


def suits(model: Model, settings: Settings) -> bool:
    """Whether a model of unknown origin has the form that is asked for, as far as that can be seen."""
    orders = settings.orders(model.roles)
    is_open = settings.grammar == Settings().grammar and not settings.delays(model.roles)
    is_open &= not (settings.priors or settings.start)
    is_short = model.order <= min(orders.values(), default=model.order) and not (orders and model.equations.stride > 1)
    return is_open and is_short and model.equations.continuous == settings.continuous

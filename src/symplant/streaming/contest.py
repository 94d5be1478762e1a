"""A new search on the buffer, whose model has to beat the one in use."""

from dataclasses import replace

import numpy as np

from symplant.base.errors import warn
from symplant.expr import simplify
from symplant.identification.cleaning.preparation import Prepared, TooFewSamples
from symplant.identification.settings import Settings
from symplant.model.fitting import fit_prepared
from symplant.model.model import Model
from symplant.priors.region import OpenRange
from symplant.priors.sources import read_lines
from symplant.streaming.buffer import PIECE
from symplant.streaming.change import Errors, lead_of
from symplant.streaming.checkpoints import Tally

_UNSEEN_EVERY = 6  # pieces
_LEAST_GAIN = 0.02  # in the logarithm of the RMSE, on all rows
_MOST_LOSS = 0.05  # the same on the rows that the search did not see, which are few


def challenge(holder: Model | None, prepared: Prepared, settings: Settings, tally: Tally) -> Model | None:
    """A better model than the holder, if a search from its equations finds one.

    After a change there are few rows. None can be spared to judge by, and they are too few to show that a state
    such as a position has begun to matter.
    """
    attempt, is_stale = tally.searches - 1, tally.is_stale
    data, settings = prepared.data, replace(settings, seed=settings.seed + attempt)
    unread = tally.unread if len(data) < tally.unread_until and not (settings.priors or settings.start) else []
    rows = np.arange(len(data))
    can_spare = holder is not None and not is_stale and len(rows) >= _UNSEEN_EVERY * PIECE
    unseen = can_spare & ((rows // PIECE + attempt) % _UNSEEN_EVERY == 0)
    seen = replace(prepared, data=data.within(~unseen))
    try:
        found = fit_prepared(seen, settings, holder.equations.literal if holder else None, unread)
    except OpenRange as error:
        warn(f"waiting for more rows; {error}")
        raise TooFewSamples(str(error)) from None
    # Row numbers of the buffer would mean nothing to a user.
    model = replace(found, selected={}, set_aside={})
    # The ranges that priors leave open grow with the stream, and the holder has to hold them there too.
    if holder is None or any(
        status.is_broken for status in replace(holder, ranges=model.ranges).check(settings.priors)
    ):
        return model
    lead = max(lead_of(model), lead_of(holder))
    if len(data.rows_with(lead)) == 0:
        return model
    new, old = (Errors.of(each, data, lead) for each in (model, holder))
    is_fresh = unseen[new.rows]
    if is_fresh.any() and new.take(is_fresh).level > old.take(is_fresh).level + _MOST_LOSS:
        return None
    return model if new.level < old.level - _LEAST_GAIN else None


def unread_states(model: Model) -> list[str]:
    """The states that no increment depends on. An angle may always come to matter."""
    read = {leaf.name for name in model.equations.signals for leaf in simplify(model.numeric.change(name)).variables()}
    return [state for state in model.states if state not in read | set(model.periods)] if read else []


def form_of(settings: Settings) -> str:
    """The options that say what a model may look like. One that was learnt under others cannot stay in use."""
    known = [line.text for line in read_lines(settings.priors)] + [str(settings.start)] * (settings.start is not None)
    known += ["discrete"] * settings.discrete + [f"hidden={settings.hidden}"] * (settings.hidden is not None)
    return repr([settings.order, settings.delay, settings.continuous, settings.grammar, *known])


def suits(model: Model, settings: Settings) -> bool:
    """Whether a model of unknown origin has the form that is asked for, as far as that can be seen."""
    orders = settings.orders(model.roles)
    is_open = settings.grammar == Settings().grammar and not settings.delays(model.roles)
    is_open &= not (settings.priors or settings.start)
    is_short = model.order <= min(orders.values(), default=model.order)
    is_of_form = settings.is_form_open or model.equations.continuous == settings.continuous
    return is_open and is_short and is_of_form and settings.hidden_count in (None, len(model.hidden))

"""Which template writes which kind of controller."""

from symplant.control.protocol import Design
from symplant.control.tracking.controller import TrackingController
from symplant.control.value.feedback import StateFeedback
from symplant.export.dialects import Dialect
from symplant.export.policies import policy_fields
from symplant.export.statements import Writer
from symplant.export.templating import render
from symplant.export.trackers import tracker_fields


def controller_code(design: Design, writer: Writer, dialect: Dialect, name: str = "") -> str:
    language = writer.language.key
    if isinstance(design, TrackingController):
        return render(f"tracker_{language}", tracker_fields(design, writer, dialect), name)
    assert isinstance(design, StateFeedback)
    return render(f"policy_{language}", policy_fields(design, writer, dialect), name)

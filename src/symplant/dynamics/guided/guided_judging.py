"""A judge that scores equations only after they have been made to hold the priors."""

from typing import Any

from symplant.base.arrays import Floats
from symplant.dynamics.guided.guidance import Guide
from symplant.dynamics.guided.obedience import obedient
from symplant.dynamics.multistep.course import Course
from symplant.dynamics.multistep.judging import Judge, Verdict, ranked
from symplant.dynamics.multistep.sketch import Sketch, Term
from symplant.priors.settling import no_model

_WORTH_MEETING = 0.5  # nats that the soft priors have to cost before meeting them is tried


class GuidedJudge(Judge):
    def __init__(self, guide: Guide, *arguments: Any):
        super().__init__(*arguments)
        self.guide = guide

    def judge(self, sketch: Sketch, evaluations: int, only_state: int | None = None) -> Verdict | None:
        course = self.course(sketch.frame.stride)
        if (held := obedient(self.guide, sketch, course, evaluations)) is None:
            return None
        verdicts = [super().judge(held, 0, only_state)]
        if self.guide.charges(held.equations).sum() > _WORTH_MEETING:
            softer = obedient(self.guide, held, course, min(evaluations, 3), with_soft=True)
            verdicts.append(super().judge(softer, 0, only_state) if softer else None)
        return next(iter(ranked(verdicts)), None)

    def refined(self, sketch: Sketch, course: Course, evaluations: int) -> Sketch | None:
        """Soft priors that the sketch meets stay met."""
        meets_soft = self.guide.charges(sketch.equations).sum() <= _WORTH_MEETING
        return obedient(self.guide, sketch, course, evaluations, meets_soft)

    def admissible(self, terms: list[Term]) -> list[Term]:
        return self.guide.admissible(terms)

    def calibrate(self) -> list[Verdict]:
        if not self.verdicts:
            raise no_model(self.guide.hard_statements)
        return super().calibrate()

    def _state_scores(self, sketch: Sketch, log_errors: Floats) -> Floats:
        return super()._state_scores(sketch, log_errors) + self.guide.charges(sketch.equations)

"""Needed: does erasing a step spoil the answers, more than erasing a random subspace does?"""

from arithlens.stats.metrics import Estimate
from arithlens.studies.algorithm.erasures import Erased
from arithlens.studies.algorithm.verdicts import (
    MARGIN,
    NO,
    NOT_TESTABLE,
    PARTLY,
    YES,
    Judgement,
    Verdict,
)


def judge_need(erased: Erased | None, held: Verdict) -> Judgement:
    """`erased` is None for a step that has no digit to erase."""
    if erased is None:
        return Judgement(Verdict(NOT_TESTABLE, "it never varies here"))
    return Judgement(_verdict(erased.damage, held), erased.metrics)


def _verdict(damage: Estimate, held: Verdict) -> Verdict:
    is_large = damage.low > MARGIN
    if not is_large:
        return Verdict(PARTLY if damage.low > 0 else NO)
    # An erasure removes only what is there, so it cannot show a need for more than is held.
    if held.verdict == YES:
        return Verdict(YES)
    if held.verdict == PARTLY:
        return Verdict(PARTLY, held.reason)
    return Verdict(PARTLY, "it cannot be read, so the harm may be to whatever goes with it")

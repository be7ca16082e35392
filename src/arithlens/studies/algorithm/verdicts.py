"""The verdicts on a step, and the lines that a score must cross for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from arithlens.stats.metrics import Estimate, Metric

YES = "yes"
PARTLY = "partly"
NO = "no"
NOT_TESTABLE = "not testable"

ENOUGH = 0.7
"""The score for a yes."""
MARGIN = 0.2
"""How far an intervention must lead its controls, beyond the intervals."""

# The metrics of an interchange, and their series.
WHOLE_ANSWER = "best_interchange_accuracy"
FIRST_TOKEN = "first_token_accuracy"
LEARNED = "learned"
RANDOM = "random"
WHOLE_VECTOR = "whole"
ARBITRARY = "arbitrary"
CONTROLS = RANDOM, ARBITRARY, "random_weights"
Scores = Mapping[object, Estimate]
"""By series."""


@dataclass(frozen=True)
class Verdict:
    verdict: str
    reason: str = ""
    """Why, where the scores alone do not show it."""


@dataclass(frozen=True)
class Judgement:
    """A verdict, with the metrics that it rests on."""

    verdict: Verdict
    metrics: Sequence[Metric] = ()


def judge_need(damage: Estimate) -> Verdict:
    """`damage` is the accuracy that an erasure costs, beyond what a random one does."""
    if damage.low > MARGIN:
        return Verdict(YES)
    return Verdict(PARTLY if damage.low > 0 else NO)


def given_what_is_held(needed: Verdict, held: Verdict) -> Verdict:
    """An erasure removes only what is there, so it cannot show a need for more than is held."""
    if needed.verdict != YES or held.verdict == YES:
        return needed
    if held.verdict == PARTLY:
        return Verdict(PARTLY, held.reason)
    return Verdict(PARTLY, "it cannot be read, so the harm may be to whatever goes with it")


def judge_use(
    whole: Scores, first_token: Scores, is_held_there: bool, rival: str, deciding_digit: str
) -> Verdict:
    """`rival` is a step that explains the outputs better, if there is one."""
    if not _beats_controls(whole):
        if first_token[LEARNED].value < ENOUGH or not _beats_controls(first_token):
            return Verdict(NO)
        if deciding_digit:
            return Verdict(PARTLY, f"only its {deciding_digit} digit follows")
        return Verdict(PARTLY, "only the first changed token of the answer follows")
    if whole[LEARNED].value < ENOUGH:
        return Verdict(PARTLY, f"the whole answer follows in under {ENOUGH:.0%} of pairs")
    if rival:
        return Verdict(PARTLY, f"{rival} explains that subspace better")
    if not is_held_there:
        return Verdict(PARTLY, "its value cannot be read at that site, which may hold its inputs")
    return Verdict(YES)


def _beats_controls(scores: Scores) -> bool:
    return scores[LEARNED].low - max(scores[series].high for series in CONTROLS) > MARGIN

"""Used: when a step's subspaces take another problem's value, does the whole answer follow?

A yes needs all of these:

1. The whole answer follows far more often than under any control.
2. It follows in most of the test pairs.
3. No other step explains those answers better, which `rivals.py` tests.
4. A probe reads the step's value where the subspaces are.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from arithlens.stats.metrics import Estimate, Metric
from arithlens.studies.algorithm.counterfactuals import FEWEST_PAIRS, USABLE
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.interchanges import Interchanges
from arithlens.studies.algorithm.rivals import deciding_digit, strongest_rival
from arithlens.studies.algorithm.verdicts import (
    CONTROLS,
    ENOUGH,
    FIRST_TOKEN,
    LEARNED,
    MARGIN,
    NO,
    NOT_TESTABLE,
    PARTLY,
    WHOLE_ANSWER,
    YES,
    Judgement,
    Verdict,
)

Scores = Mapping[object, Estimate]
"""By series."""

_FAULTS = {
    "unchanged": "the source's value leaves the answer as it is",
    "impossible_answer": "the algorithm's answer is none that the rule can give",
    "unlike_answers": "the two problems' answers differ in length or sign",
    "as_the_source": "every changed digit is the source's own, so copying that would pass",
}


def judge_use(interchanges: Interchanges, hypothesis: Hypothesis, is_held_there: bool) -> Judgement:
    """`is_held_there` says whether a digit of the step is held at the sites of its subspaces."""
    fates = interchanges.fates[hypothesis.key]
    metrics = [Estimate(count).named("pairs", fate=fate) for fate, count in fates.items()]
    if not hypothesis.feeds_the_answer:
        return Judgement(Verdict(NOT_TESTABLE, "the answer does not depend on it"), metrics)
    if hypothesis.key not in interchanges.tested:
        return Judgement(Verdict(NOT_TESTABLE, _why_too_few(fates)), metrics)

    tested = interchanges.tested[hypothesis.key]
    pairs = tested.trial.test
    rival = strongest_rival(hypothesis, pairs, tested.written, interchanges.counterfactuals)
    verdict = verdict_on_use(
        whole=_by_series(tested.metrics, WHOLE_ANSWER),
        first_token=_by_series(tested.metrics, FIRST_TOKEN),
        is_held_there=is_held_there,
        rival=rival.name if rival and rival.is_clearly_better else "",
        deciding_digit=deciding_digit(hypothesis, pairs, interchanges.counterfactuals),
    )
    metrics += tested.metrics
    if rival:
        metrics += rival.metrics()
    return Judgement(verdict, metrics)


def verdict_on_use(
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
    best_control = max(scores[series].high for series in CONTROLS)
    return scores[LEARNED].low - best_control > MARGIN


def _by_series(metrics: Sequence[Metric], name: str) -> Scores:
    return {
        metric.conditions["series"]: metric.estimate for metric in metrics if metric.name == name
    }


def _why_too_few(fates: Counter[str]) -> str:
    if fates[USABLE] >= FEWEST_PAIRS:
        return "too few pairs remain to learn it or its relabelled control"
    reason = f"fewer than {FEWEST_PAIRS} pairs can test it"
    faults = Counter({fate: count for fate, count in fates.items() if fate != USABLE})
    if not faults:
        return reason
    # Any step of few values leaves many answers unchanged, and can be tested all the same.
    if faults.total() - faults["unchanged"] >= FEWEST_PAIRS:
        del faults["unchanged"]
    fate, count = faults.most_common(1)[0]
    return f"{reason}: in {count / fates.total():.0%} of pairs, {_FAULTS[fate]}"

"""What training changed: the gain, where it lies, and what probes read before and after."""

from collections import defaultdict
from collections.abc import Iterator

from arithlens.datasets.subtraction import A_LARGER
from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.report.caveats import rounding_caveat
from arithlens.report.style import shorten
from arithlens.report.summary import (
    Named,
    Report,
    Summary,
    decimal,
    listed,
    one,
    percent,
    select,
    share,
)
from arithlens.runs.stored import StoredRun
from arithlens.stats.metrics import Estimate
from arithlens.studies.common.task_settings import SIGN, TABLE
from arithlens.studies.diff import verdicts
from arithlens.studies.diff.figures import draw
from arithlens.studies.diff.lookup import (
    best_probe,
    main_row,
    names_of,
    of_part,
    part_name,
    readout_name,
    variables_of,
    verdict_on,
)
from arithlens.studies.diff.names import BASE, FROM, OPERANDS, RANDOM, TOP, TUNED, UP_TO
from arithlens.studies.diff.settings import SETS
from arithlens.studies.diff.tables import tables_of

_NAMED_PARTS = 8
# Where the minus gains this much as well on answers that must not have one, it is mostly a lean.
_MOSTLY_A_LEAN = 0.5
_OF_VARIABLES = {
    verdicts.MADE: "Training made {} readable: a probe reads {it} far better in the tuned model "
    "than in the base, and better than the controls.",
    verdicts.ALREADY_THERE: "Training did not have to make {} readable: a probe reads {it} in the "
    "base too, and better than the controls.",
    verdicts.AS_IN_CONTROLS: "A probe reads {} in both models, but in the base not clearly better "
    "than a control does, so that does not show that the base had learnt {it}.",
    verdicts.LOST: "Training made {} harder to read: a probe reads {it} far better in the base "
    "than in the tuned model.",
    verdicts.UNCLEAR: "The probes of {} are too close to each other, or to a control, to say what "
    "training did to {it}.",
    verdicts.UNREAD: "No probe reads {} well, in either model.",
}


def summarise(run: StoredRun) -> Summary:
    findings = [_gain(run), *_crossing(run)]
    if run.info["has_shares"]:
        findings += [_largest_part(run), *_most_missed(run), *_ranges(run), *_best_set(run)]
    findings += _probes(run)
    names = names_of(run)
    return Summary(
        f"What training changed from {names[BASE]} to {names[TUNED]}",
        findings,
        list(tables_of(run)),
        [*run.info["warnings"], *_caveats(run)],
    )


def _gain(run: StoredRun) -> str:
    """The first sentence, which holds the strongest doubt."""
    names = {series: shorten(name, 40) for series, name in names_of(run).items()}
    gain = main_row(run, "gain")
    before = main_row(run, "answer_accuracy", series=BASE)
    after = main_row(run, "answer_accuracy", series=TUNED)
    on = _asked(run)
    readout = readout_name(run)
    accuracy = f"right answers go from {share(before.value)} to {share(after.value)}"
    if not run.info["has_shares"]:
        return (
            f"{on}, there is no clear gain from {names[BASE]} to {names[TUNED]}, so no part is "
            f"given a share: {readout} moves by {decimal(gain)} nats, and {accuracy}."
        )
    moves = "rises" if gain.value > 0 else "falls"
    size = gain if gain.value > 0 else Estimate(-gain.value, -gain.high, -gain.low)
    return (
        f"{on}, {readout} {moves} from {names[BASE]} to {names[TUNED]}, by {decimal(size)} nats, "
        f"and {accuracy}{_where_no_minus_belongs(run)}."
    )


def _asked(run: StoredRun) -> str:
    task = run.info["settings"]["task"]
    if run.info["kind"] == SIGN:
        problems = "subtractions with a negative answer"
    elif run.info["kind"] == TABLE:
        problems = f"the prompts of {shorten(task, 32)}"
    else:
        problems = task
    if len(select(run.metrics, "template_effect")):
        problems += ", asked in a chat" if run.info["asked"] == "chat" else ", asked with no chat"
    return f"On {problems}"


def _where_no_minus_belongs(run: StoredRun) -> str:
    if run.info["kind"] != SIGN:
        return ""
    other = main_row(run, "gain", case=A_LARGER)
    clause = f"where the answer is positive, those odds move by {decimal(other)}"
    if _is_a_lean(run):
        return f"; but {clause}, so this is mostly a lean on every problem"
    return f"; {clause}"


def _is_a_lean(run: StoredRun) -> bool:
    """For a run with a clear gain or loss."""
    if run.info["kind"] != SIGN:
        return False
    other = main_row(run, "gain", case=A_LARGER)
    return other.value / main_row(run, "gain").value > _MOSTLY_A_LEAN


def _crossing(run: StoredRun) -> Iterator[str]:
    """For a chat model, what its weights do and what its template does."""
    case = run.info["case"]
    in_base = one(run.metrics, "template_effect", series=BASE, case=case)
    if in_base is None:
        return
    in_tuned = one(run.metrics, "template_effect", series=TUNED, case=case)
    plain = main_row(run, "gain", asked="plain")
    chat = main_row(run, "gain", asked="chat")
    yield (
        f"The tuned weights move {readout_name(run)} by {decimal(plain)} nats on plain prompts, "
        f"and by {decimal(chat)} in the chat. The chat template moves it by {decimal(in_base)} in "
        f"the base, and by {decimal(in_tuned)} in the tuned model."
    )


def _change(run: StoredRun) -> str:
    return "gain" if main_row(run, "gain").value > 0 else "loss"


def _largest_part(run: StoredRun) -> str:
    grafts = select(run.metrics, "graft_share")
    top = grafts.loc[grafts.value.idxmax()]
    if not (grafts.low > 0).any():
        return f"No one part's weights clearly bring any of the {_change(run)} alone."
    text = (
        f"Of the {len(grafts)} parts, {part_name(top)} brings the most when its weights alone are "
        f"grafted into the base: {percent(top)} of the {_change(run)}."
    )
    reverted = of_part(run, "revert_share", top)
    if reverted is not None:
        text += f" Reverting it in the tuned model takes away {percent(reverted)}."
    return text


def _most_missed(run: StoredRun) -> Iterator[str]:
    """The part that the tuned model can least do without, if it is not the one that brings most."""
    reverts = select(run.metrics, "revert_share")
    if not len(reverts):
        return
    top = reverts.loc[reverts.value.idxmax()]
    grafted = of_part(run, "graft_share", top)
    if top.low > 0 and grafted.value < select(run.metrics, "graft_share").value.max():
        yield (
            f"Reverting {part_name(top)} takes away the most, {percent(top)}, though alone it "
            f"brings {percent(grafted)}."
        )


def _ranges(run: StoredRun) -> Iterator[str]:
    """At the cut that is nearest to the middle, which no result has chosen."""
    later = select(run.metrics, "range_share", series=FROM)
    later = later[later.block > 0] if len(later) else later
    if not len(later):
        return
    last = run.info["blocks"] - 1
    second = later.loc[(later.block - run.info["blocks"] / 2).abs().idxmin()]
    first = one(run.metrics, "range_share", series=UP_TO, block=second.block - 1)
    yield (
        f"Grafting {_blocks(0, first.block)} brings {percent(first)} of the {_change(run)}, and "
        f"grafting {_blocks(second.block, last)} brings {percent(second)}."
    )


def _blocks(first: int, last: int) -> str:
    return f"block {first}" if first == last else f"blocks {first}–{last}"


def _best_set(run: StoredRun) -> Iterator[str]:
    parts = run.info["best_set"]
    if not parts:
        return
    count = len(select(run.metrics, "graft_share"))
    most = share(verdicts.MOST, 0)
    if len(parts) == count:
        yield f"No smaller set of the top parts that was tried brings {most} of the {_change(run)}."
        return
    top = one(run.metrics, "set_share", series=TOP, size=len(parts))
    random = one(run.metrics, "set_share", series=RANDOM, size=len(parts))
    which = f" ({listed(parts)})" if len(parts) <= _NAMED_PARTS else ""
    lead = "against" if top.low > random.high else "which is not clearly more than"
    bring = "brings" if len(parts) == 1 else "bring"
    yield (
        f"The best {len(parts)} of the {count} parts{which}, chosen on other problems, {bring} "
        f"{percent(top)} of the {_change(run)}, {lead} {percent(random)} for as many random parts."
    )


def _probes(run: StoredRun) -> Iterator[str]:
    by_verdict = defaultdict(list)
    for variable in variables_of(run):
        by_verdict[verdict_on(run, variable)].append(variable)

    for verdict, sentence in _OF_VARIABLES.items():
        variables = by_verdict[verdict]
        if not variables:
            continue
        names = ["the sign" if variable == "sign" else variable for variable in variables]
        text = sentence.format(listed(names), it="it" if len(names) == 1 else "them")
        if len(variables) == 1:
            before, after, untrained, digits = (
                share(best_probe(run, variables[0], series).value)
                for series in (BASE, TUNED, RANDOM_WEIGHTS, OPERANDS)
            )
            text += (
                f" It scores {before} before training and {after} after it; the controls score "
                f"{untrained} (random weights) and {digits} (the operands' digits)."
            )
        has_gained = run.info["has_shares"] and _change(run) == "gain" and not _is_a_lean(run)
        if verdict == verdicts.ALREADY_THERE and has_gained:
            text += (
                " That suggests that training began to use what was there, which probe circuit or "
                "probe algorithm can test."
            )
        yield text


def _caveats(run: StoredRun) -> Iterator[str]:
    skipped = run.info["settings"]["skip"]
    yield from rounding_caveat(run, {"the gain": main_row(run, "gain").value})
    if not len(select(run.metrics, "weight_change")):
        yield "Quantised weights are not compared, so there is no figure for how far they moved."
    if not run.info["has_shares"]:
        return
    yield (
        "Parts work together, so their shares need not add up to 100%, and can be negative. The "
        "largest was picked on these problems, which flatters it."
    )
    if run.info["tied_head"]:
        yield "The output head shares its matrix with the embedding, and is grafted with it."
    if skipped:
        yield f"Not measured: {', '.join(skipped)}."
    if SETS not in skipped and not run.info["best_set"]:
        yield "There are too few problems to choose a set of parts on half of them. Raise --pairs."


def scores(run: StoredRun) -> Named:
    main = {"asked": run.info["asked"], "case": run.info["case"]}
    yield (
        "Right answers after training",
        select(run.metrics, "answer_accuracy", series=TUNED, **main),
    )
    yield (
        "Right answers before training",
        select(run.metrics, "answer_accuracy", series=BASE, **main),
    )


REPORT = Report(
    summarise,
    draw,
    scores=scores,
    controls=("Right answers before",),
    question="Two models, one trained from the other, are given the same prompts. How much better "
    "is the tuned one, and which of its weights make it so?",
)

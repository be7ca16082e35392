"""A circuit in words: whether the model does the task, then what carries it."""

from collections.abc import Iterator

import pandas as pd

from arithlens.datasets.rules import Rule
from arithlens.errors import ArithlensError
from arithlens.report.answer_order import are_reversed
from arithlens.report.caveats import rounding_caveat
from arithlens.report.introduction import quoted
from arithlens.report.style import shorten
from arithlens.report.summary import (
    Named,
    Report,
    Summary,
    listed,
    one,
    percent,
    select,
    share,
    significant,
)
from arithlens.runs.stored import StoredRun
from arithlens.studies.circuit.comparison import compare
from arithlens.studies.circuit.figures import draw
from arithlens.studies.circuit.settings import GREATER_THAN, SIGN
from arithlens.studies.circuit.shown import (
    NAMES,
    Circuit,
    circuits_of,
    judges_whole_answers,
    pooled,
)
from arithlens.studies.circuit.tables import tables_of
from arithlens.studies.circuit.verdicts import DOES, LEANS, LEAST_ACCURACY, NO, PARTLY

_NAMED, _ENOUGH, _FAR_OFF = 5, 0.8, 0.25
_VERDICTS = {
    DOES: "The model does the task",
    PARTLY: "The model does the task only in part",
    LEANS: "The model does not clearly do the task, though its logits lean the right way",
    NO: "The model does not do the task",
}
_TASKS = {
    SIGN: "The task is to start a − b with a minus when a < b.",
    GREATER_THAN: "The task, greater-than, is to end a span of years with a later year than it "
    "began with. A source begins in the year 01, so nearly any end would do for it.",
}
_BY = {"source": "the source's", "zero": "zeros", "mean": "its mean over the sources"}


def summarise(run: StoredRun) -> Summary:
    settings = run.info["settings"]
    circuits = circuits_of(run)
    opening = [_behaviour(run), *map(_largest, circuits)]
    findings = [*opening, _terms(run)]
    for circuit in circuits:
        findings += [
            _about(circuit, text) for text in (*_faithfulness(circuit), *_agreement(circuit))
        ]
    subject = f"{shorten(settings['task'])} in {settings['model']}"
    plural = "s" if len(circuits) > 1 else ""
    title = f"The circuit{plural} for {subject} ({run.info['pairs']:,} pairs)"
    return Summary(
        title,
        findings,
        list(tables_of(run)),
        list(_caveats(run)),
        " ".join(opening),
        about_prompts="Output is only the model's likeliest token where the two answers part.",
        about_task=_task(run),
        writes_reversed=_writes_reversed(run),
    )


def _rule(run: StoredRun) -> str | None:
    """That of the answers, unless the pairs are greater-than's or the user's own."""
    task = run.info["settings"]["task"]
    try:
        return Rule.parse("a-b" if task == SIGN else task).text
    except ArithlensError:
        return None


def _task(run: StoredRun) -> str:
    task = run.info["settings"]["task"]
    if task in _TASKS:
        text = _TASKS[task]
    elif _rule(run):
        text = f"The task is to answer with {task}."
    else:
        text = "The pairs of prompts are the user's own."
    pair = run.predictions.iloc[0]
    return f"{text} One base is {quoted(pair.prompt)}, and its source is {quoted(pair.source)}."


def _writes_reversed(run: StoredRun) -> bool:
    rule = _rule(run)
    pairs = run.predictions.dropna(subset="expected")
    return rule is not None and are_reversed(pairs.prompt, pairs.expected, rule)


def _about(circuit: Circuit, text: str) -> str:
    return f"For the {circuit.name}, {text}" if circuit.name else text[0].upper() + text[1:]


def _behaviour(run: StoredRun) -> str:
    metrics = pooled(run)
    verdict = run.info["verdict"]
    gap, preference, accuracy = (one(metrics, m) for m in ("gap", "preference", "answer_accuracy"))
    if "places" in run.info:
        text = f"{_VERDICTS[verdict]}: {percent(accuracy)} of its own whole answers are right"
        if verdict == NO and accuracy.value >= LEAST_ACCURACY:
            text += ", which is not clearly above always giving the commonest one"
        return f"{text}."
    measured = [f"the source moves the readout by {significant(gap)}"]
    if accuracy is not None:
        measured.insert(0, f"it writes the whole answer on {percent(accuracy)} of the bases")
    if preference is not None:
        measured.insert(0, f"it prefers the right answer on {percent(preference)} of prompts")
    if pd.isna(gap.low):
        claim = "One group of pairs cannot show whether the model does the task"
    elif preference is None:
        claim = "This readout does not clearly tell the base from the source"
        if verdict == DOES:
            claim = "This readout tells the base from the source"
    elif not judges_whole_answers(run):
        claim = "This run tested one token's choice between two answers, and no whole answers"
    elif verdict in (DOES, PARTLY):
        claim = f"{_VERDICTS[verdict]}, as a choice between two answers"
    else:
        claim = _VERDICTS[verdict]
    return f"{claim}: {listed(measured)}."


def _largest(circuit: Circuit) -> str:
    if not circuit.has_shares:
        right = one(circuit.metrics, "top_token_accuracy")
        if circuit.name and right.value < LEAST_ACCURACY:
            return _about(circuit, f"there is no circuit: it is right in only {percent(right)}.")
        return _about(circuit, "the gap is too small or too unsure to share out as a circuit.")
    rows = circuit.effects
    # The stream carries whatever the rest wrote into it.
    rows = rows[rows.component != "resid"]
    if rows.empty:
        return _about(circuit, _arrival(circuit))
    named = [
        f"{circuit.site_name(row)} ({'' if row.is_exact else 'about '}{share(row.value)})"
        for _, row in rows[rows.is_clear][: 3 if circuit.name else _NAMED].iterrows()
    ]
    if not named:
        return _about(circuit, "no single site has a clear effect.")
    return _about(circuit, f"the largest shares of the gap go through {', '.join(named)}.")


def _arrival(circuit: Circuit) -> str:
    """The last token's stream ends with all of the gap in any model, so this says how early."""
    settings = circuit.run.info["settings"]
    if settings["tokens"] == "all" and settings["effect"] != "direct":
        return "the stream at all tokens is the whole source in any model: use --tokens each."
    rows = circuit.effects
    if "position" in rows:
        rows = rows[rows.position == rows.position.max()]
    last = rows.block.max()
    reached = rows[(rows.value >= 0.5) & (rows.block < last)]
    if reached.empty:
        return "under half of the gap reaches the last token's stream before the last block."
    first = reached.loc[reached.block.idxmin()]
    return (
        f"the last token's stream first carries half of the gap at layer {first.block} of {last} "
        f"({share(first.value)})."
    )


def _terms(run: StoredRun) -> str:
    settings = run.info["settings"]
    readout = {
        SIGN: "the log odds of a minus sign, in nats",
        GREATER_THAN: "the probability of a later year, less that of any other",
    }.get(settings["task"], "the logit of the base's answer less that of the source's, in nats")
    where = {"all": "all tokens", "last": "the last token", "each": "one token"}[settings["tokens"]]
    onwards = ""
    if settings["effect"] == "direct":
        where, onwards = "the last token", " Later blocks do not see the change."
    if "places" in run.info:
        onwards += " Each digit has its own pairs, and the right digits before it are fed in."
    return (
        f"The readout is {'your own function' if settings['readout'] else readout}. A site's "
        "effect is how far the base's readout moves when that site is replaced by "
        f"{_BY[settings['ablation']]} at {where}.{onwards}"
    )


def _faithfulness(circuit: Circuit) -> Iterator[str]:
    top = select(circuit.metrics, "faithfulness", series="top")
    if not (circuit.has_shares and len(top)):
        return
    info = circuit.run.info
    empty = one(top, "faithfulness", size=0)
    # All the sites keep all of the gap in any model, so that is never the finding.
    fewer = top[top["size"] < top["size"].max()]
    enough = fewer[fewer.value >= _ENOUGH]
    best = enough.iloc[0] if len(enough) else fewer.iloc[-1]
    units = " and ".join(f"{NAMES[name]}s" for name in info["units"])
    units = units.replace("attentions", "attention layers")
    if not best["size"]:
        yield f"{percent(empty)} of the gap remains with all {units} taken from the source."
        return
    chance = one(circuit.metrics, "faithfulness", series="random", size=best["size"])
    drawn = "random ones from the same blocks" if info.get("matched_by_block") else "random ones"
    yield (
        f"with all other {units} taken from the source, the top {best['size']:,} of "
        f"{top['size'].max():,} keep {'' if len(enough) else 'only '}{percent(best)} of the gap. "
        f"As many {drawn} keep "
        f"{percent(chance)}, and the empty set {percent(empty)}."
    )


def _agreement(circuit: Circuit) -> Iterator[str]:
    for _, row in select(circuit.metrics, "attribution_error").iterrows():
        text = f"the {NAMES[row.component]} effects are estimates from gradients."
        if not _was_checked(circuit, row):
            yield f"{text} Their exact effects are within rounding, and cannot check them."
        elif not pd.isna(row.value):
            yield (
                f"{text} The top {row.n} were also measured exactly: the estimates are off by "
                f"{share(row.value, 0)} of their size."
            )


def _was_checked(circuit: Circuit, error: pd.Series) -> bool:
    exact = select(circuit.metrics, "checked_effect", component=error.component)
    return bool(len(exact) and exact.value.abs().min() >= circuit.rounding)


def _caveats(run: StoredRun) -> Iterator[str]:
    info, settings = run.info, run.info["settings"]
    circuits = circuits_of(run)
    yield from info["warnings"]
    gaps = {f"the gap{c.subject}": one(c.metrics, "gap").value for c in circuits}
    yield from rounding_caveat(run, gaps)
    answers = run.predictions.dropna(subset="expected")
    if len(answers) and (answers.output == " " + answers.expected.astype(str)).mean() > 0.5:
        yield "The model writes a space before these answers. Start each of yours with one."
    if any(
        row.value > _FAR_OFF and _was_checked(circuit, row)
        for circuit in circuits
        for _, row in select(circuit.metrics, "attribution_error").iterrows()
    ):
        yield "Gradients estimate these effects poorly. Trust the exact ones over their sizes."
    if settings["ablation"] != "source":
        yield f"Ablation by {settings['ablation']} is like no real prompt, and can mislead."
    if "resid" in info["sites"] and settings["tokens"] == "all" and settings["effect"] != "direct":
        yield "The whole stream is the whole source, at any block. Map it with --tokens each."
    if not (circuits := [circuit for circuit in circuits if circuit.has_shares]):
        return
    for circuit in circuits:
        if not len(select(circuit.metrics, "faithfulness")):
            reason = "half of these pairs are too few" if info["units"] else "a stream is no set"
            yield _about(circuit, f"faithfulness was not tested: {reason}.")
    if not judges_whole_answers(run):
        yield "Intervals for random sets leave out their choice. Repeat the run with --overwrite."
    yield (
        "Sites are replaced one at a time, so shares need not add up to 100%. The largest were "
        "picked on these pairs, which flatters them."
    )


def scores(run: StoredRun) -> Named:
    metrics = pooled(run)
    yield "Answers correct", select(metrics, "answer_accuracy")
    yield "Right answer preferred", select(metrics, "preference")
    yield "Likeliest next token right", select(metrics, "top_token_accuracy")


REPORT = Report(
    summarise,
    draw,
    scores,
    compare=compare,
    question="Which parts of the model carry the difference between its answers to two similar "
    "prompts?",
)

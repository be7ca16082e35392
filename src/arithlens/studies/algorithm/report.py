"""An algorithm's steps in words: which are held, which needed and which used."""

from collections.abc import Iterator, Mapping

import pandas as pd

from arithlens.files import Record
from arithlens.report.answer_order import are_reversed
from arithlens.report.style import shorten
from arithlens.report.summary import (
    Comparison,
    Named,
    Report,
    Summary,
    listed,
    one,
    percent,
    select,
    share,
)
from arithlens.runs.stored import StoredRun
from arithlens.stats.metrics import Conditions
from arithlens.studies.algorithm.figures import draw
from arithlens.studies.algorithm.lookup import (
    algorithms_of,
    distinct,
    first_token,
    interchange,
    judges_whole_answers,
    score_name,
    with_verdict,
)
from arithlens.studies.algorithm.ranking import Fit, rank, ranking_findings, ranking_table
from arithlens.studies.algorithm.tables import tables_of, tested_steps
from arithlens.studies.algorithm.verdicts import CONTROLS, NO, NOT_TESTABLE, PARTLY, YES


def summarise(run: StoredRun) -> Summary:
    info = run.info
    algorithms = algorithms_of(run)
    tables = tables_of(run)
    accuracy = percent(one(run.metrics, "answer_accuracy"))
    findings: list[str] = []
    if not info["does_task"]:
        opening = [
            f"The model cannot do the task as it was asked, with {accuracy} of test answers right, "
            "so its use of these steps is not testable."
        ]
    elif len(algorithms) == 1:
        opening = [*_use(run), f"It answers {accuracy} of test problems rightly."]
    else:
        ranked = rank([Fit(each["name"], each, info["digits"]) for each in algorithms])
        opening = list(ranking_findings(ranked))
        findings = [f"It answers {accuracy} of test problems rightly.", *_use(run)]
        tables.insert(0, ranking_table(ranked))
    name = shorten(info["algorithm"] or "An algorithm")
    title = f"{name} in {info['settings']['model']} ({info['rule']}, {info['digits']} digits)"
    findings = [*opening, *findings, _counts(run)]
    return Summary(
        title,
        findings,
        tables,
        list(_caveats(run)),
        " ".join(opening),
        about_prompts="Each prompt is run with one step taken from its source. Expected is the "
        "answer that the algorithm then gives.",
        about_task=f"The task is to answer with {info['rule']}, for operands a and b of "
        f"{info['digits']} digit{'s' if info['digits'] > 1 else ''}.",
        writes_reversed=_writes_reversed(run),
    )


def _writes_reversed(run: StoredRun) -> bool:
    pairs = run.predictions
    if pairs.empty:
        return False
    return are_reversed(pairs.prompt, [base for base, _ in pairs.answers], run.info["rule"])


def _use(run: StoredRun) -> Iterator[str]:
    steps = distinct(run.info["steps"])
    used = with_verdict(steps, "used", YES)
    partly = with_verdict(steps, "used", PARTLY)
    if len(with_verdict(steps, "used", NOT_TESTABLE)) == len(steps):
        yield "The use of these steps is not testable, for the reasons in the table."
    elif not judges_whole_answers(run):
        yield (
            "This run scored only the first changed token of an answer, which a wrong step can "
            f"pass too: that token follows {_scored(run, used + partly) or 'no step'}."
        )
    else:
        if used:
            yield f"By interchange accuracy on whole answers, the model uses {_scored(run, used)}."
        else:
            yield "The model is not shown to use any of these steps for its whole answer."
        for step in partly:
            whole, first = interchange(run, step["name"]), first_token(run, step["name"])
            yield (
                f"{step['name']} passes only in part: {step['used']['reason']} (whole answers "
                f"{share(whole.value, 0)}, first changed tokens {share(first.value, 0)})."
            )
        yield from _other_steps(steps, are_any_used=bool(used))


def _other_steps(steps: list[Record], are_any_used: bool) -> Iterator[str]:
    clauses = []
    unused = [step["name"] for step in with_verdict(steps, "used", NO)]
    if unused and are_any_used:
        clauses.append(f"it is not shown to use {listed(unused)}")
    if untested := [step["name"] for step in with_verdict(steps, "used", NOT_TESTABLE)]:
        clauses.append(f"the use of {listed(untested)} is not testable")
    if text := ", and ".join(clauses):
        yield f"{text[0].upper()}{text[1:]}."


def _scored(run: StoredRun, steps: list[Record]) -> str:
    names = [step["name"] for step in steps]
    return listed([f"{name} ({share(interchange(run, name).value, 0)})" for name in names])


def _counts(run: StoredRun) -> str:
    steps = distinct(run.info["steps"])
    held, needed = (len(with_verdict(steps, test, YES)) for test in ("held", "needed"))
    plural = "" if len(steps) == 1 else "s"
    text = f"Of {len(steps)} distinct step{plural}, it holds {held}"
    if not judges_whole_answers(run):
        text = f"Of {len(steps)} step{plural}, it holds the lowest digit of {held}"
    return f"{text} and needs {needed}." if run.info["does_task"] else f"{text}."


def _caveats(run: StoredRun) -> Iterator[str]:
    yield from run.info["warnings"]
    if not run.info["does_task"]:
        yield "A step can be held in a model that does nothing with it. Try --shots or --template."
        return
    yield "Erasing a step also harms whatever goes with it, so needed alone proves little."
    if not judges_whole_answers(run):
        yield "Repeat the run with --overwrite to have whole answers judged."
    elif with_verdict(run.info["steps"], "used", YES):
        yield (
            "Used means that the answer follows the step's value. The model may keep that value "
            "in parts, and not as one number."
        )
    if with_verdict(run.info["steps"], "used", NO):
        yield (
            "A no means that this search found no linear subspace within one layer that carries "
            "the step. The model may spread it over layers, or compute it within a block."
        )


def scores(run: StoredRun) -> Named:
    yield "Answers correct", select(run.metrics, "answer_accuracy")
    for step, best in tested_steps(run):
        name = step["name"]
        yield f"{score_name(run)}: {name}", pd.DataFrame([best])
        if judges_whole_answers(run):
            yield f"First-token accuracy: {name}", pd.DataFrame([first_token(run, name)])
            controls = (interchange(run, name, series) for series in CONTROLS)
            strongest = max(controls, key=lambda row: row.value)
            yield f"Strongest control: {name}", pd.DataFrame([strongest])


def tested_with(run: StoredRun) -> Conditions:
    return {"rule": run.info["rule"], "digits": run.info["digits"]}


def compare(runs: Mapping[str, StoredRun]) -> Comparison:
    """Runs of different algorithms on one model are ranked, as one run of them all would be."""
    subjects = {
        (run.info["model"]["fingerprint"], *tested_with(run).values()) for run in runs.values()
    }
    hypotheses = {run.info["inputs"]["STEPS"] for run in runs.values()}
    if len(subjects) > 1 or len(hypotheses) == 1:
        return Comparison()
    if not all(run.info["does_task"] for run in runs.values()):
        return Comparison(["These algorithms cannot be ranked: too few answers were right."])
    if old := [name for name, run in runs.items() if not judges_whole_answers(run)]:
        return Comparison(
            [
                f"These algorithms cannot be ranked, since only a first token was scored in "
                f"{listed(old)}. Repeat that with --overwrite."
            ]
        )
    described = [(name, each) for name, run in runs.items() for each in algorithms_of(run)]
    labels = [algorithm["name"] for _, algorithm in described]
    fits = []
    for name, algorithm in described:
        label = algorithm["name"]
        if labels.count(label) > 1:
            label = f"{label} of {name}"
        fits.append(Fit(label, algorithm, runs[name].info["digits"]))
    ranked = rank(fits)
    return Comparison([" ".join(ranking_findings(ranked))], [ranking_table(ranked)])


REPORT = Report(
    summarise,
    draw,
    scores,
    controls=("Strongest control",),
    tested_with=tested_with,
    compare=compare,
    question="Does the model work out its answers by the steps of this algorithm?",
)

"""The tables of an algorithm's report."""

from typing import Any

from arithlens.files import Record
from arithlens.report.style import shorten
from arithlens.report.summary import GAP, Table, one, percent, select, share
from arithlens.runs.stored import StoredRun
from arithlens.studies.algorithm.lookup import (
    SERIES,
    criterion_of,
    first_token_row,
    interchange_row,
    name_in_formulas,
    site_name,
    subspace_ranks,
    tested_steps,
    token_name,
)

_TESTS = ("held", "needed", "used")
_EXAMPLES = 3
_PROBES = {
    "probe": "Probe",
    "random_weights": "Random weights",
    "operands": "Operands only",
    "digit_sizes": "Digit sizes",
    "shuffled": "Shuffled labels",
    "majority": "Commonest digit",
}
_FATES = {
    "kept": "Usable",
    "unchanged": "Answer unchanged",
    "as_the_source": "A copy of the source's",
    "impossible_answer": "Impossible answer",
    "unlike_answers": "Answers unlike in form",
    "no_deciding_token": "No deciding token",
    "small_group": "Group too small",
}


def tables_of(run: StoredRun) -> list[Table]:
    """The tables that have any rows, in the page's order."""
    has_whole_answers = criterion_of(run).is_whole_answer
    tables = [_verdicts(run)]
    if has_whole_answers:
        tables.append(_whole_answers(run))
    tables += [
        _first_tokens(run, brief=not has_whole_answers),
        _checks(run),
        _probes(run),
        _erasures(run),
        _examples(run),
        _fates(run),
    ]
    return [table for table in tables if table.rows]


def _verdicts(run: StoredRun) -> Table:
    rows = []
    for step in run.info["steps"]:
        label = step["name"]
        if name_in_formulas(step) != step["formula"].replace(" ", ""):
            label += f" = {step['formula']}"
        verdicts = [step[test]["verdict"] for test in _TESTS]
        rows.append([label, *verdicts, _reasons(step)])
    header = ["Step", "Held", "Needed", criterion_of(run).verdict_name, "Why"]
    return Table("Verdicts", header, rows)


def _reasons(step: Record) -> str:
    """Why the step got its verdicts. A reason that several tests share is given once."""
    if step["same_as"]:
        return f"The same step as {step['same_as']}."
    tests_by_reason: dict[str, list[str]] = {}
    for test in _TESTS:
        reason = step[test]["reason"]
        if reason:
            tests_by_reason.setdefault(reason, []).append(test)
    return " ".join(
        f"{', '.join(tests).capitalize()}: {reason}." for reason, tests in tests_by_reason.items()
    )


def _whole_answers(run: StoredRun) -> Table:
    rows = []
    for step in tested_steps(run):
        name = step["name"]
        scores = [percent(interchange_row(run, name, series)) for series in SERIES]
        rows.append([name, *scores, percent(first_token_row(run, name))])
    header = ["Step", *SERIES.values(), "First token alone"]
    return Table("Used: how often the whole answer follows (95% intervals)", header, rows)


def _first_tokens(run: StoredRun, brief: bool) -> Table:
    rows = []
    for step in tested_steps(run):
        name = step["name"]
        scores = [percent(first_token_row(run, name, series)) for series in SERIES]
        rows.append([name, *scores])
    title = "How often the first changed token follows (95% intervals)"
    return Table(title, ["Step", *SERIES.values()], rows, brief)


def _checks(run: StoredRun) -> Table:
    rows = []
    for step in tested_steps(run):
        name = step["name"]
        score = interchange_row(run, name)
        ranks = [
            f"{rank} at {token_name(run, position)}"
            for position, rank in subspace_ranks(run, name).items()
        ]
        rows.append(
            [
                name,
                f"layer {score.layer}: {', '.join(ranks)}",
                f"{score.n:,}",
                ", ".join(step["held_there"]) or "none",
                percent(one(run.metrics, "same_value_accuracy", variable=name)),
                *_contest(run, name),
            ]
        )
    header = [
        "Step",
        "Directions",
        "Test pairs",
        "Digits held there",
        "Answer kept under an equal value",
        "A rival step",
        "Where they differ, this step is right",
        "The rival is right",
    ]
    return Table("Used: each subspace, and checks on it", header, rows, brief=False)


def _contest(run: StoredRun, name: str) -> list[str]:
    """Three cells: the step's rival, and how often each is right where the two differ."""
    rival = one(run.metrics, "contested_accuracy", variable=name, series="rival")
    if rival is None:
        return [GAP, GAP, GAP]
    step = one(run.metrics, "contested_accuracy", variable=name, series="learned")
    return [rival.rival, share(step.value, 0), share(rival.value, 0)]


def _probes(run: StoredRun) -> Table:
    rows = []
    best = select(run.metrics, "best_probe_accuracy")
    for (name, digit), of_digit in best.groupby(["variable", "digit"], sort=False):
        scores = {series: one(of_digit, "best_probe_accuracy", series=series) for series in _PROBES}
        rows.append([name, digit, site_name(run, scores["probe"]), *map(percent, scores.values())])
    header = ["Step", "Digit", "Site", *_PROBES.values()]
    return Table("Held: probe accuracy (95% intervals)", header, rows, brief=False)


def _erasures(run: StoredRun) -> Table:
    rows = []
    for _, erased in select(run.metrics, "accuracy_after_erasure", series="erased").iterrows():
        name = erased.variable
        control = one(run.metrics, "accuracy_after_erasure", variable=name, series="random")
        subspace = f"{site_name(run, erased)}, rank {erased['rank']}"
        rows.append([name, subspace, percent(erased), percent(control)])
    header = ["Step", "Erased", "Still right", "Still right without a random subspace"]
    return Table("Needed: answers after erasure (95% intervals)", header, rows, brief=False)


def _examples(run: StoredRun) -> Table:
    rows = []
    if len(run.predictions):
        examples = run.predictions.groupby("variable", sort=False).head(_EXAMPLES)
        rows = [_example(example) for _, example in examples.iterrows()]
    header = ["Step", "Base", "Source", "The step's value", "Expected", "Actual"]
    return Table("Random examples, with answers as they are written", header, rows, brief=False)


def _example(example: Any) -> list[str]:
    base_answer, source_answer = example.answers
    base_value, source_value = example["values"]
    return [
        example.variable,
        _answered(example.prompt, base_answer),
        _answered(example.source, source_answer),
        f"{base_value} → {source_value}",
        example.expected,
        example.output,
    ]


def _answered(prompt: str, answer: str) -> str:
    on_one_line = " ".join(prompt.split())
    return f"{shorten(on_one_line, 24)} {answer}"


def _fates(run: StoredRun) -> Table:
    title = "Test pairs of rightly answered problems, and why some are left out"
    counts = select(run.metrics, "pairs")
    if counts.empty:
        return Table(title, [], [])
    fates = [fate for fate in _FATES if fate in set(counts.fate)]
    rows = []
    for name, of_step in counts.groupby("variable", sort=False):
        totals = [of_step.value[of_step.fate == fate].sum() for fate in fates]
        rows.append([name, *(f"{total:,.0f}" for total in totals)])
    header = ["Step", *(_FATES[fate] for fate in fates)]
    return Table(title, header, rows, brief=False)

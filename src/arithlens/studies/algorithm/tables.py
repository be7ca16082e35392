"""The tables of an algorithm's report."""

from collections.abc import Iterator
from typing import Any

from arithlens.report.style import shorten
from arithlens.report.summary import GAP, Table, one, percent, select, share
from arithlens.runs.stored import StoredRun
from arithlens.studies.algorithm.lookup import (
    SERIES,
    distinct,
    first_token,
    interchange,
    judges_whole_answers,
    own_name,
    site_name,
    subspace_ranks,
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
    tables = [_verdicts(run), *_interchanges(run), _checks(run), _probes(run), _erasures(run)]
    return [table for table in (*tables, _examples(run), _fates(run)) if table.rows]


def _verdicts(run: StoredRun) -> Table:
    rows = []
    for step in run.info["steps"]:
        reasons: dict[str, list[str]] = {}
        for test in (test for test in _TESTS if step[test]["reason"]):
            reasons.setdefault(step[test]["reason"], []).append(test)
        why = " ".join(f"{', '.join(t).capitalize()}: {reason}." for reason, t in reasons.items())
        if twin := step.get("same_as"):
            why = f"The same step as {twin}."
        named = step["name"]
        if own_name(step) != step["formula"].replace(" ", ""):
            named += f" = {step['formula']}"
        rows.append([named, *(step[test]["verdict"] for test in _TESTS), why])
    used = "Used" if judges_whole_answers(run) else "First token follows"
    return Table("Verdicts", ["Step", "Held", "Needed", used, "Why"], rows)


def tested_steps(run: StoredRun) -> Iterator[tuple[Any, Any]]:
    found = ((step, interchange(run, step["name"])) for step in distinct(run.info["steps"]))
    return ((step, best) for step, best in found if best is not None)


def _interchanges(run: StoredRun) -> Iterator[Table]:
    names = [step["name"] for step, _ in tested_steps(run)]
    header = ["Step", *SERIES.values()]
    is_whole = judges_whole_answers(run)
    if is_whole:
        rows = [
            [
                name,
                *(percent(interchange(run, name, series)) for series in SERIES),
                percent(first_token(run, name)),
            ]
            for name in names
        ]
        title = "Used: how often the whole answer follows (95% intervals)"
        yield Table(title, [*header, "First token alone"], rows)
    rows = [[name, *(percent(first_token(run, name, s)) for s in SERIES)] for name in names]
    title = "How often the first changed token follows (95% intervals)"
    yield Table(title, header, rows, brief=not is_whole)


def _checks(run: StoredRun) -> Table:
    rows = []
    for step, best in tested_steps(run):
        own = run.metrics[run.metrics.variable == step["name"]]
        mine, rival = (one(own, "contested_accuracy", series=s) for s in ("learned", "rival"))
        by_position = subspace_ranks(run, step["name"])
        ranks = [f"{rank} at {token_name(run, at)}" for at, rank in by_position.items()]
        contest = [GAP] * 3
        if rival is not None:
            contest = [rival.rival, share(mine.value, 0), share(rival.value, 0)]
        rows.append(
            [
                step["name"],
                f"layer {best.layer}: {', '.join(ranks)}",
                f"{best.n:,}",
                ", ".join(step["held_there"]) or "none",
                percent(one(own, "same_value_accuracy")),
                *contest,
            ]
        )
    header = ["Step", "Directions", "Test pairs", "Digits held there"]
    header += ["Answer kept under an equal value", "A rival step"]
    header += ["Where they differ, this step is right", "The rival is right"]
    return Table("Used: each subspace, and checks on it", header, rows, brief=False)


def _probes(run: StoredRun) -> Table:
    rows = []
    best = select(run.metrics, "best_probe_accuracy")
    for (name, digit), own in best.groupby(["variable", "digit"], sort=False):
        scores = [one(own, "best_probe_accuracy", series=series) for series in _PROBES]
        rows.append([name, digit, site_name(run, scores[0]), *map(percent, scores)])
    header = ["Step", "Digit", "Site", *_PROBES.values()]
    return Table("Held: probe accuracy (95% intervals)", header, rows, brief=False)


def _erasures(run: StoredRun) -> Table:
    rows = [
        [
            row.variable,
            f"{site_name(run, row)}, rank {row['rank']}",
            percent(row),
            percent(one(run.metrics, row.metric, variable=row.variable, series="random")),
        ]
        for _, row in select(run.metrics, "accuracy_after_erasure", series="erased").iterrows()
    ]
    header = ["Step", "Erased", "Still right", "Still right without a random subspace"]
    return Table("Needed: answers after erasure (95% intervals)", header, rows, brief=False)


def _examples(run: StoredRun) -> Table:
    shown = run.predictions
    shown = shown.groupby("variable", sort=False).head(_EXAMPLES) if len(shown) else shown
    rows = [
        [
            row.variable,
            *(
                f"{shorten(' '.join(text.split()), 24)} {answer}"
                for text, answer in zip((row.prompt, row.source), row.answers, strict=True)
            ),
            "{} → {}".format(*row["values"]),
            row.expected,
            row.output,
        ]
        for _, row in shown.iterrows()
    ]
    header = ["Step", "Base", "Source", "The step's value", "Expected", "Actual"]
    return Table("Random examples, with answers as they are written", header, rows, brief=False)


def _fates(run: StoredRun) -> Table:
    counts = select(run.metrics, "pairs")
    fates = [fate for fate in _FATES if fate in set(counts.get("fate", ()))]
    rows = [
        [name, *(f"{own.value[own.fate == fate].sum():,.0f}" for fate in fates)]
        for name, own in (counts.groupby("variable", sort=False) if len(counts) else ())
    ]
    header = ["Step", *(_FATES[fate] for fate in fates)]
    return Table(
        "Test pairs of rightly answered problems, and why some are left out",
        header,
        rows,
        brief=False,
    )

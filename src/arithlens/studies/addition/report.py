"""The addition study in words and tables."""

from collections.abc import Iterator

import pandas as pd

from arithlens.answers.traces import STEPS
from arithlens.datasets.styles import FAILURES
from arithlens.datasets.sums import BEYOND
from arithlens.report.summary import GAP, Named, Report, Summary, Table, one, percent, select, share
from arithlens.runs.stored import StoredRun
from arithlens.studies.addition.figures import draw
from arithlens.studies.addition.lookup import STYLE_NAMES, SUBSET_NAMES, figures_of, styles_of
from arithlens.studies.common.grids import report as grids

# "Small LLMs Can't Add—But They Can Learn to Ask": SmolLM2-135M, trained on 1–7 digits.
_PUBLISHED_TOOL = {"in_range": 100.0, "both_large": 99.3, "small_large": 99.6, "large_small": 99.8}
_EXAMPLES = 2


def summarise(run: StoredRun) -> Summary:
    metrics = figures_of(run)
    arms = run.info["arms"]
    styles = styles_of(run)
    tables = [_accuracy(run, metrics, styles), _arms(arms)]
    tables += [_failures(metrics, style) for style in styles]
    if "cot" in styles:
        tables.append(_steps(metrics))
    tables += [_runs(metrics), _examples(run.predictions)]
    return Summary(
        title=f"Addition in {run.info['settings']['model']}",
        findings=[_finding(metrics, style, arms[style]) for style in styles],
        tables=tables,
        caveats=list(_caveats(run)),
        headline=_headline(metrics) if len(styles) > 1 else "",
    )


def _caveats(run: StoredRun) -> Iterator[str]:
    if "seeds" in run.info:
        yield from grids.caveats(run)
    budgets = {
        (*arm["train_digits"], arm["train_size"], arm["steps"], arm["wording"])
        for arm in run.info["arms"].values()
    }
    if len(budgets) > 1:
        yield "The styles differ in data and steps. To compare them, use --preset matched."
    if _is_published(run):
        yield (
            "The published tool figures are for training on 1–7 digits, perhaps with 18,340 sums, "
            "and testing on 8–11."
        )


def _headline(metrics: pd.DataFrame) -> str:
    sentences = []
    for subset, lead in (("in_range", "Within the training range"), ("beyond", "Beyond it")):
        rows = select(metrics, "accuracy", subset=subset).itertuples()
        scores = [f"{share(row.value)} ({STYLE_NAMES[row.style].lower()})" for row in rows]
        if scores:
            sentences.append(f"{lead}, accuracy is {', '.join(scores)}.")
    return " ".join(sentences)


def _is_published(run: StoredRun) -> bool:
    return (
        "tool" in styles_of(run) and run.info["model"]["location"] == "HuggingFaceTB/SmolLM2-135M"
    )


def span(lengths: list[int]) -> str:
    return "–".join(map(str, dict.fromkeys(lengths)))


def _finding(metrics: pd.DataFrame, style: str, arm: dict) -> str:
    within = one(metrics, "accuracy", style=style, subset="in_range")
    shorter = one(metrics, "accuracy", style=style, subset="shorter")
    beyond = one(metrics, "accuracy", style=style, subset="beyond")
    text = f"{STYLE_NAMES[style]}: {percent(within)} on {span(arm['train_digits'])}-digit operands"
    if shorter is not None:
        text += f", {percent(shorter)} with a shorter one"
    if beyond is None:
        return text + "."
    longer = [max(arm["train_digits"][1] + 1, arm["test_digits"][0]), arm["test_digits"][1]]
    text += f", and {percent(beyond)} with an operand of {span(longer)}."
    failures = select(metrics, "outcome_share", style=style, subset="beyond")
    if failures.value.max():
        worst = failures.loc[failures.value.idxmax()]
        text += f" The commonest failure there is {worst.outcome} ({share(worst.value)})."
    return text


def _accuracy(run: StoredRun, metrics: pd.DataFrame, styles: list[str]) -> Table:
    columns = {STYLE_NAMES[style]: ("accuracy", style) for style in styles}
    if "tool" in styles:
        columns["Tool, call right"] = ("call_accuracy", "tool")
    is_published = _is_published(run)
    rows = []
    for subset, name in SUBSET_NAMES.items():
        scores = [
            one(metrics, metric, style=style, subset=subset) for metric, style in columns.values()
        ]
        sizes = dict.fromkeys(f"{score.n:,}" for score in scores if score is not None)
        if not sizes:
            continue
        row = [name, "/".join(sizes), *map(percent, scores)]
        if is_published:
            row.append(f"{_PUBLISHED_TOOL[subset]}%" if subset in _PUBLISHED_TOOL else GAP)
        rows.append(row)
    header = ["Test set", "n", *columns]
    if is_published:
        header.append("Published tool")
    return Table("Final answer right (95% intervals)", header, rows)


def _arms(arms: dict[str, dict]) -> Table:
    rows = []
    for style, arm in arms.items():
        digits = [span(arm["train_digits"]), span(arm["test_digits"])]
        counts = [f"{arm[name]:,}" for name in ("train_size", "steps", "token_limit")]
        rows.append([STYLE_NAMES[style], *digits, arm["wording"], *counts])
    header = ["Style", "Trained digits", "Tested digits", "Wording", "Sums", "Steps", "Token limit"]
    return Table("Training", header, rows, brief=False)


def _failures(metrics: pd.DataFrame, style: str) -> Table:
    rows = []
    for subset, name in SUBSET_NAMES.items():
        shares = select(metrics, "outcome_share", style=style, subset=subset)
        if len(shares):
            failures = [one(shares, "outcome_share", outcome=kind) for kind in FAILURES[style]]
            rows.append([name, *(share(failure.value) for failure in failures)])
    return Table(
        f"Failures: {STYLE_NAMES[style]}", ["Test set", *FAILURES[style]], rows, brief=False
    )


def _steps(metrics: pd.DataFrame) -> Table:
    rows = []
    for part in (*STEPS, "trace"):
        within = one(metrics, "step_accuracy", part=part, subset="in_range")
        beyond = one(metrics, "step_accuracy", part=part, subset="beyond")
        rows.append([part, percent(within), percent(beyond)])
    title = "Trace steps that follow from what the model wrote before them"
    return Table(title, ["Step", "In range", "Beyond"], rows)


def _runs(metrics: pd.DataFrame) -> Table:
    names = {"in_range": "In range", "beyond": "Beyond", "repeats": "Made to repeat"}
    rates = select(metrics, "error_rate")
    rows = []
    for subset, name in names.items():
        of_subset = rates[rates.subset == subset].sort_values(["style", "trailing_run"])
        for rate in of_subset.itertuples():
            cells = [str(rate.trailing_run), f"{rate.n:,}", percent(rate)]
            rows.append([STYLE_NAMES[rate.style], name, *cells])
    header = ["Style", "Test set", "Run", "n", "Error rate"]
    return Table("Errors by the run of one digit that ends an operand", header, rows, brief=False)


def _examples(predictions: pd.DataFrame) -> Table:
    wrong = predictions[(predictions.outcome != "correct") & (predictions.subset != "repeats")]
    # Faults on the study's main sets come first.
    is_main = wrong.subset.isin(("in_range", *BEYOND))
    wrong = pd.concat([wrong[is_main], wrong[~is_main]])
    shown = wrong.groupby(["style", "outcome"]).head(_EXAMPLES).sort_values(["style", "outcome"])
    rows = [
        [
            STYLE_NAMES[row.style],
            row.outcome,
            row.prompt.strip(),
            row.output.strip(),
            str(row.expected),
        ]
        for row in shown.itertuples()
    ]
    header = ["Style", "Failure", "Question", "Output", "Expected"]
    return Table("Examples of each failure", header, rows, brief=False)


def scores(run: StoredRun) -> Named:
    for style, name in STYLE_NAMES.items():
        for subset, label in SUBSET_NAMES.items():
            rows = select(figures_of(run), "accuracy", style=style, subset=subset)
            yield f"{name}: {label.lower()}", rows


REPORT = Report(
    summarise,
    draw,
    scores,
    question="Trained on short sums, can a model add longer numbers: directly, step by step, or "
    "with a calculator?",
)

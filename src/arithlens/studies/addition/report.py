"""The addition study in words and tables."""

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
    metrics, arms, styles = figures_of(run), run.info["arms"], styles_of(run)
    tables = [_accuracy(run, metrics, styles), _arms(arms)]
    tables += [_failures(metrics, style) for style in styles]
    if "cot" in styles:
        tables.append(_steps(metrics))
    tables += [_runs(metrics), _examples(run.predictions)]
    caveats = grids.caveats(run) if "seeds" in run.info else []
    budgets = {
        (*a["train_digits"], a["train_size"], a["steps"], a["wording"]) for a in arms.values()
    }
    if len(budgets) > 1:
        caveats.append(
            "The styles differ in data and steps. To compare them, use --preset matched."
        )
    if _is_published(run):
        caveats.append(
            "The published tool figures are for training on 1–7 digits, perhaps with 18,340 sums, "
            "and testing on 8–11."
        )
    findings = [_finding(metrics, style, arms[style]) for style in styles]
    return Summary(
        f"Addition in {run.info['settings']['model']}",
        findings,
        tables,
        caveats,
        _headline(metrics, styles),
    )


def _headline(metrics: pd.DataFrame, styles: list[str]) -> str:
    if len(styles) == 1:
        return ""
    sentences = [
        f"{lead}, accuracy is "
        + ", ".join(
            f"{share(row.value)} ({STYLE_NAMES[row.style].lower()})" for row in rows.itertuples()
        )
        for subset, lead in (("in_range", "Within the training range"), ("beyond", "Beyond it"))
        if len(rows := select(metrics, "accuracy", subset=subset))
    ]
    return ". ".join(sentences) + "."


def _is_published(run: StoredRun) -> bool:
    return (
        "tool" in styles_of(run) and run.info["model"]["location"] == "HuggingFaceTB/SmolLM2-135M"
    )


def span(lengths: list[int]) -> str:
    return "–".join(map(str, dict.fromkeys(lengths)))


def _finding(metrics: pd.DataFrame, style: str, arm: dict) -> str:
    within, beyond = (
        one(metrics, "accuracy", style=style, subset=s) for s in ("in_range", "beyond")
    )
    text = f"{STYLE_NAMES[style]}: {percent(within)} on {span(arm['train_digits'])}-digit operands"
    if (shorter := one(metrics, "accuracy", style=style, subset="shorter")) is not None:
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
    columns = [(STYLE_NAMES[style], "accuracy", style) for style in styles]
    columns += [("Tool, call right", "call_accuracy", "tool")] * ("tool" in styles)
    is_published = _is_published(run)
    rows = []
    for subset, name in SUBSET_NAMES.items():
        found = [one(metrics, metric, style=style, subset=subset) for _, metric, style in columns]
        if sizes := [f"{row.n:,}" for row in found if row is not None]:
            paper = f"{_PUBLISHED_TOOL[subset]}%" if subset in _PUBLISHED_TOOL else GAP
            rows.append(
                [
                    name,
                    "/".join(dict.fromkeys(sizes)),
                    *map(percent, found),
                    *[paper] * is_published,
                ]
            )
    header = ["Test set", "n", *(name for name, *_ in columns), *["Published tool"] * is_published]
    return Table("Final answer right (95% intervals)", header, rows)


def _arms(arms: dict[str, dict]) -> Table:
    rows = [
        [STYLE_NAMES[style], span(arm["train_digits"]), span(arm["test_digits"]), arm["wording"]]
        + [f"{arm[name]:,}" for name in ("train_size", "steps", "token_limit")]
        for style, arm in arms.items()
    ]
    header = ["Style", "Trained digits", "Tested digits", "Wording", "Sums", "Steps", "Token limit"]
    return Table("Training", header, rows, brief=False)


def _failures(metrics: pd.DataFrame, style: str) -> Table:
    shares = select(metrics, "outcome_share", style=style)
    rows = [
        [name, *(f"{share(one(some, 'outcome_share', outcome=o).value)}" for o in FAILURES[style])]
        for subset, name in SUBSET_NAMES.items()
        if len(some := shares[shares.subset == subset])
    ]
    return Table(
        f"Failures: {STYLE_NAMES[style]}", ["Test set", *FAILURES[style]], rows, brief=False
    )


def _steps(metrics: pd.DataFrame) -> Table:
    rows = [
        [
            part,
            *(
                percent(one(metrics, "step_accuracy", part=part, subset=s))
                for s in ("in_range", "beyond")
            ),
        ]
        for part in (*STEPS, "trace")
    ]
    title = "Trace steps that follow from what the model wrote before them"
    return Table(title, ["Step", "In range", "Beyond"], rows)


def _runs(metrics: pd.DataFrame) -> Table:
    rates = select(metrics, "error_rate")
    rows = [
        [STYLE_NAMES[row.style], name, str(row.trailing_run), f"{row.n:,}", percent(row)]
        for subset, name in (
            ("in_range", "In range"),
            ("beyond", "Beyond"),
            ("repeats", "Made to repeat"),
        )
        for row in rates[rates.subset == subset].sort_values(["style", "trailing_run"]).itertuples()
    ]
    header = ["Style", "Test set", "Run", "n", "Error rate"]
    return Table("Errors by the run of one digit that ends an operand", header, rows, brief=False)


def _examples(predictions: pd.DataFrame) -> Table:
    wrong = predictions[(predictions.outcome != "correct") & (predictions.subset != "repeats")]
    # Faults on the study's main sets come first.
    wrong = wrong.sort_values("subset", key=lambda s: ~s.isin(("in_range", *BEYOND)), kind="stable")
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

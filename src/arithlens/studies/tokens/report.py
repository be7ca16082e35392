"""How a tokenizer splits text, in words and tables."""

import pandas as pd

from arithlens.report.summary import Report, Summary, Table, one, visible
from arithlens.runs.stored import StoredRun

_SHOWN = 3
# A longer name is a template's own text, and is quoted.
_LONGEST_NAME = 5


def summarise(run: StoredRun) -> Summary:
    rows = run.predictions
    endings = rows[rows.kind == "template"]
    largest = int(one(run.metrics, "largest_single_token").value)
    if largest >= 0:
        numbers = f"Every number from 0 to {largest:,} is one token."
    else:
        numbers = "Not even 0 is one token."
    boundaries = _boundaries(endings)
    return Summary(
        title=f"Tokens of {run.info['settings']['model']}",
        findings=[numbers, *boundaries],
        tables=[_texts_table(rows[rows.kind != "template"]), _endings_table(endings)],
        headline=f"{numbers} {boundaries[0]}",
    )


def _boundaries(endings: pd.DataFrame) -> list[str]:
    """Findings on which templates end inside their answer's first token."""
    findings = []
    merging = endings[endings.merges.astype(bool)]
    for sign, rows in merging.groupby("sign"):
        names = [repr(name) if len(name) > _LONGEST_NAME else name for name in rows.template]
        findings.append(
            f"These templates end in the middle of a {sign} answer's token: "
            f"{', '.join(names)} (so use --boundary both with probe eval or probe sign)."
        )
    return findings or ["Every template ends where its answer's first token begins."]


def _texts_table(texts: pd.DataFrame) -> Table:
    rows = [[row.prompt, str(len(row.tokens)), _joined(row.tokens)] for row in texts.itertuples()]
    return Table("Texts", ["Text", "Tokens", "Split"], rows)


def _endings_table(endings: pd.DataFrame) -> Table:
    rows = []
    for ending in endings.itertuples():
        start = max(0, len(ending.tokens) - _SHOWN)
        alone = _joined(ending.tokens[start:])
        with_answer = _joined(ending.with_answer[start:])
        boundary = "merges" if ending.merges else "clean"
        rows.append([ending.template, ending.sign, alone, with_answer, boundary])
    header = ["Template", "Answer", "Prompt ends", "With the answer", "Boundary"]
    return Table("Prompt endings", header, rows)


def _joined(pieces: list[str]) -> str:
    return "│".join(map(visible, pieces))


REPORT = Report(
    summarise,
    question="How does the tokenizer split numbers, and does any prompt end inside its answer's "
    "first token?",
)

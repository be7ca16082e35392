"""How a tokenizer splits text, in words and tables."""

from arithlens.report.summary import Report, Summary, Table, one, visible
from arithlens.runs.stored import StoredRun

_SHOWN = 3


def summarise(run: StoredRun) -> Summary:
    rows, largest = run.predictions, int(one(run.metrics, "largest_single_token").value)
    findings = [
        f"Every number from 0 to {largest:,} is one token."
        if largest >= 0
        else "Not even 0 is one token."
    ]
    endings = rows[rows.kind == "template"]
    for sign, some in endings.groupby("sign"):
        if merged := [
            repr(name) if len(name) > 5 else name
            for name in some.template[some.merges.astype(bool)]
        ]:
            findings.append(
                f"These templates end in the middle of a {sign} answer's token: "
                f"{', '.join(merged)} (so use --boundary both with probe eval or probe sign)."
            )
    if len(findings) == 1:
        findings.append("Every template ends where its answer's first token begins.")
    texts = [
        [row.prompt, str(len(row.tokens)), _joined(row.tokens)]
        for row in rows[rows.kind != "template"].itertuples()
    ]
    ends = [
        [
            row.template,
            row.sign,
            _joined(row.tokens[start:]),
            _joined(row.with_answer[start:]),
            "merges" if row.merges else "clean",
        ]
        for row in endings.itertuples()
        for start in [max(0, len(row.tokens) - _SHOWN)]
    ]
    tables = [
        Table("Texts", ["Text", "Tokens", "Split"], texts),
        Table(
            "Prompt endings",
            ["Template", "Answer", "Prompt ends", "With the answer", "Boundary"],
            ends,
        ),
    ]
    return Summary(
        f"Tokens of {run.info['settings']['model']}",
        findings,
        tables,
        headline=" ".join(findings[:2]),
    )


def _joined(pieces: list[str]) -> str:
    return "│".join(map(visible, pieces))


REPORT = Report(
    summarise,
    question="How does the tokenizer split numbers, and does any prompt end inside its answer's "
    "first token?",
)

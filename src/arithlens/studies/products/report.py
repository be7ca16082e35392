"""The product study in words and tables."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from arithlens.datasets.product_steps import formula
from arithlens.report.caveats import ROW_SPLIT
from arithlens.report.summary import (
    GAP,
    Named,
    Report,
    Summary,
    Table,
    decimal,
    extremes,
    listed,
    one,
    percent,
    select,
    share,
)
from arithlens.report.wording import plural
from arithlens.runs.stored import StoredRun
from arithlens.studies.products.figures import draw
from arithlens.studies.products.lookup import best, digit_name, targets_of, with_formulas

_MOST_COMPARED = 6
# The share of the way from the strongest control to 100% that a digit probe must go.
_CLOSES = 0.7


def summarise(run: StoredRun) -> Summary:
    info = run.info
    metrics = with_formulas(run)
    # The scores at the places chosen on training pairs, and those that have no place.
    chosen = metrics[metrics.metric.str.startswith("best_") | metrics.layer.isna()]
    said = one(chosen, "answer_accuracy")
    # The scores on the model's own answers, with the probes of the final layer.
    is_final = metrics.layer.fillna(metrics.layer.max()) == metrics.layer.max()
    link = metrics[metrics.target.isna() & is_final]
    first, *others = _gain_findings(chosen)
    findings = [
        f"The model answers {percent(said)} of {said.n:,} {info['rule']} prompts rightly, and "
        f"{_units_digits(chosen)}.",
        " ".join([first, *_sizes_finding(chosen)]),
        *others,
        *_link_findings(link),
        "Targets are worked out from the operands a and b, whatever the model is asked, and named "
        "ones are steps of a × b. A target's own digits count from the left.",
        "The site operand is the last operand's last token, and equals is the prompt's last token.",
    ]
    tables = [_gains(chosen), _raw(metrics, chosen), _digits(chosen), _link(link)]
    caveats = list(info["warnings"])
    if info["row_split"]:
        caveats.append(ROW_SPLIT)
    if not len(select(link, "emitted_accuracy")):
        caveats.append("The model wrote too few digits to link probes to its own answers.")
    caveats += [
        "Random features also gain on held-out pairs, so read the gain over random weights. No "
        "gain on held-out facts means no linear code of the value, not that it is absent.",
        "Decodable does not mean used: models that cannot multiply gain too. probe algorithm "
        "tests whether the model uses these steps.",
    ]
    title = (
        f"Partial products in {info['settings']['model']} ({info['rule']}, {said.digits} digits)"
    )
    tables = [table for table in tables if table.rows]
    return Summary(title, findings, tables, caveats, about_prompts=_unscored(run, said.n))


def _unscored(run: StoredRun, scored: int) -> str:
    others = len(run.predictions) - scored
    if not others:
        return ""
    return (
        f"Scores are for the {scored:,} shaded prompts, which the model never trained on. It did "
        f"train on the other {others:,}, and they only serve to fit the probes."
    )


def _units_digits(chosen: pd.DataFrame) -> str:
    """Models that never multiply gain too, but a units digit is not smooth in the operands."""
    digits = select(chosen, "best_digit_accuracy", series="probe")
    steps = digits[digits.method != "answer"]
    units = (steps if len(steps) else digits).drop_duplicates("target", keep="last")
    read = []
    for score in units.itertuples():
        control = max(row.value for row in _digit_controls(chosen, score) if row is not None)
        if score.low - control > _CLOSES * (1 - control):
            read.append(f"{score.target} ({share(score.value, 0)} against {share(control, 0)})")
    count = f"{len(read) or 'none'} of {len(units)} {plural('target', len(units))}"
    text = f"a probe reads the units digit of {count} far better than any control does"
    return f"{text}: {listed(read)}" if read else text


def _digit_controls(chosen: pd.DataFrame, score: Any) -> list[Any]:
    """Random weights, digit sizes, the operands and the majority, for one digit of a target."""
    where = {"target": score.target, "position": score.position}
    return [
        best(chosen, "digit_accuracy", "random_weights", **where),
        one(chosen, "sizes_digit_accuracy", **where),
        *(one(chosen, "digit_accuracy", series=s, **where) for s in ("operands", "majority")),
    ]


def _gain_findings(chosen: pd.DataFrame) -> Iterator[str]:
    for split, held_out in (("pair", "operand pairs"), ("fact", "digit facts")):
        leads = select(chosen, "best_gain_over_random", series="probe", split=split)
        if leads.empty:
            continue
        clear = []
        for lead in leads.sort_values("value", ascending=False).itertuples():
            if lead.low > 0 and best(chosen, "gain", target=lead.target, split=split).low > 0:
                clear.append(f"{lead.target} ({lead.value:+z.2f})")
        text = (
            f"On held-out {held_out}, {len(clear)} of {len(leads)} targets clearly gain over "
            "both the baseline and random weights"
        )
        yield f"{text}: {', '.join(clear)}." if clear else f"{text}."
    for target in targets_of(chosen, identifiable=False):
        leads = select(chosen, "best_digit_accuracy_over_random", series="probe", target=target)
        clear = [
            f"{digit_name(row.position)} ({row.value * 100:+z.0f} points)"
            for row in leads.itertuples()
            if row.low > 0
        ]
        yield (
            f"{target} is not identifiable by value, which operand and answer digits already give. "
            f"Of its digits, clearly above random weights: {', '.join(clear) or 'none'}."
        )


def _sizes_finding(chosen: pd.DataFrame) -> list[str]:
    gains = select(chosen, "sizes_gain", split="pair")
    if gains.empty:
        return []
    leads = select(chosen, "best_gain_over_sizes", series="probe", split="pair")
    span = " to ".join(dict.fromkeys(f"{row.value:z.2f}" for row in extremes(gains)))
    above = ", ".join(f"{r.target} ({r.value:+z.2f})" for r in leads[leads.low > 0].itertuples())
    # Where the control is near 1, even the product itself cannot beat it.
    reading = (
        f"; the model clearly gains more on {above}."
        if above
        else ", so gains here cannot show whether the model multiplies."
    )
    return [f"A random layer on the digits' sizes multiplies nothing and gains {span}{reading}"]


def _link_findings(link: pd.DataFrame) -> list[str]:
    rows = select(link, "decodable_when_wrong", series="probe").dropna(subset="value")
    if rows.empty:
        return []
    worst = rows.loc[rows.n.idxmax()]
    control = one(link, "decodable_when_wrong", series="random_weights", position=worst.position)
    return [
        f"The answer digit that the model most often writes wrong is {worst.position} ({worst.n:,} "
        f"times). In those answers, the final layer gives a probe the true digit in "
        f"{percent(worst)}, against {percent(control)} with random weights."
    ]


def _place(row: Any) -> str:
    return f"{row.layer}, {row.site}"


def _bare(row: Any) -> str:
    """A share, without its interval."""
    return GAP if row is None else share(row.value)


def _bare_gain(row: Any) -> str:
    return GAP if row is None else f"{row.value:z.2f}"


def _gains(chosen: pd.DataFrame) -> Table:
    header = ["Target", "Split", "Layer, site", "Gain", "Digit sizes", "Random weights"]
    header.append("Over random")
    has_before = len(select(chosen, "best_gain", series="before")) > 0
    if has_before:
        header += ["Over random, before training", "Its own layer, site"]
    rows = []
    for target in targets_of(chosen):
        if target in targets_of(chosen, identifiable=False):
            row = [target, GAP, "not identifiable"]
            rows.append(row + [GAP] * (len(header) - len(row)))
        for split in ("pair", "fact"):
            where = {"target": target, "split": split}
            gain = best(chosen, "gain", **where)
            if gain is None:
                continue
            row = [
                target,
                split,
                _place(gain),
                decimal(gain),
                _bare_gain(one(chosen, "sizes_gain", **where)),
                _bare_gain(best(chosen, "gain", "random_weights", **where)),
                decimal(best(chosen, "gain_over_random", **where)),
            ]
            if has_before:
                before = best(chosen, "gain_over_random", "before", **where)
                row += [decimal(before), _place(before)]
            rows.append(row)
    return Table("Gain at the place chosen on training pairs (95% intervals)", header, rows)


def _raw(metrics: pd.DataFrame, chosen: pd.DataFrame) -> Table:
    last = metrics[(metrics.layer == metrics.layer.max()) & (metrics.site == "equals")]
    rows = []
    for target in targets_of(chosen):
        scores = [
            one(last, "r2", target=target, series="probe"),
            one(last, "r2", target=target, series="random_weights"),
            one(chosen, "baseline_r2", target=target),
            one(last, "mae", target=target, series="probe"),
        ]
        rows.append([target, *map(decimal, scores)])
    header = ["Target", "R²", "R², random weights", "R², baseline alone", "MAE"]
    return Table("Raw fit at the final layer, at the equals sign", header, rows, brief=False)


def _digits(chosen: pd.DataFrame) -> Table:
    rows = []
    for score in select(chosen, "best_digit_accuracy", series="probe").itertuples():
        others = _digit_controls(chosen, score)
        digit = digit_name(score.position)
        rows.append([score.target, digit, _place(score), percent(score), *map(_bare, others)])
    header = ["Target", "Its digit", "Layer, site", "Probe", "Random weights"]
    header += ["Digit sizes", "Operands only", "Majority"]
    return Table("Digit accuracy at the place chosen on training pairs", header, rows, brief=False)


def _link(link: pd.DataFrame) -> Table:
    rows = []
    for said in select(link, "emitted_accuracy").itertuples():
        digit = link[link.position == said.position]
        rows.append(
            [
                said.position,
                share(said.value),
                percent(one(digit, "decodable_when_wrong", series="probe")),
                _bare(one(digit, "decodable_when_wrong", series="random_weights")),
                _bare(one(digit, "decodable_when_wrong", series="operands")),
                decimal(one(digit, "error_auroc", series="probe")),
                decimal(one(digit, "error_auroc", series="model")),
            ]
        )
    header = [
        "Answer digit",
        "Written right",
        "Decodable when wrong",
        "Random weights",
        "Operands only",
        "Error AUROC: probe",
        "Error AUROC: confidence",
    ]
    return Table("The final layer on the model's own answers", header, rows)


def scores(run: StoredRun) -> Named:
    yield "Answers correct", select(run.metrics, "answer_accuracy")


def answers(run: StoredRun) -> Named:
    yield "Answers correct", run.predictions[run.predictions.scored]


def curves(run: StoredRun) -> Named:
    gains = select(run.metrics, "gain_over_random", series="probe", split="pair", site="equals")
    if gains.empty:
        return
    for target in gains.target.unique()[:_MOST_COMPARED]:
        rows = gains[gains.target == target]
        spelt = formula(target, int(rows.digits.iloc[0]))
        yield f"{target} at =: gain over random weights", rows.assign(formula=spelt)


REPORT = Report(
    summarise,
    draw,
    scores,
    curves,
    answers=answers,
    question="When a model is asked a × b, can the steps of the multiplication be read from its "
    "activations?",
)

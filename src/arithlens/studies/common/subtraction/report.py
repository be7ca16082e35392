"""What the reports of the subtraction studies share."""

import pandas as pd

from arithlens.report import style
from arithlens.report.layers import CONTROL_NAMES, LOOKS
from arithlens.report.style import Look
from arithlens.report.summary import listed, one, percent, share
from arithlens.runs.stored import StoredRun

SIGN_LOOKS = LOOKS | {
    "transfer": Look("Transfer to −b + a", style.RED, "^", markersize=3),
    "both_forms": Look("Fitted on both forms", style.PURPLE, linestyle="-."),
}
SIGN_CONTROLS = (*CONTROL_NAMES, SIGN_LOOKS["transfer"].label)
_RIVALS = {
    "operands": "the operands alone",
    "random_weights": "random weights",
    "shuffled": "shuffled labels",
}


def on_one_form(metrics: pd.DataFrame) -> pd.DataFrame:
    return metrics[metrics.series != "both_forms"]


def shots_in_title(run: StoredRun) -> str:
    shots = len(run.info.get("examples", ()))
    return f", {shots}-shot" if shots else ""


def prompt_caveats(run: StoredRun) -> list[str]:
    """The warnings of the run, and the examples that its prompts start with."""
    caveats = list(run.info["warnings"])
    if examples := run.info.get("examples"):
        operands = ", ".join(f"({a}, {b})" for a, b in examples)
        caveats.append(
            f"Every prompt starts with solved examples on the operands {operands}, which are not "
            "tested. Results can depend on them: another --seed draws others."
        )
    return caveats


def decodable(run: StoredRun, last: pd.DataFrame) -> str:
    """One sentence, which calls the sign decodable only if the probe beats every control."""
    probe = one(last, "accuracy", series="probe")
    score = f"{percent(probe)} of prompts"
    if run.info["settings"].get("split") == "row":
        score += ", on a split that leaks"
    if probe.low <= 0.5:
        return (
            f"The sign is not clearly decodable from the final layer: a probe reads it in {score}."
        )
    beaten: list[str] = []
    unbeaten: list[str] = []
    for series, name in _RIVALS.items():
        control = one(last, "accuracy", series=series)
        if control is None:
            continue
        lead = one(last, "probe_advantage", series=series)
        beats = probe.low > control.value if lead is None else lead.low > 0
        rival = f"{name} ({share(control.value)})"
        if beats:
            beaten.append(rival)
        else:
            unbeaten.append(rival)
    if unbeaten:
        return (
            f"A probe reads the sign from the final layer in {score}, which does not clearly beat "
            f"{listed(unbeaten)}."
        )
    if not beaten:
        return f"A probe reads the sign from the final layer in {score}, with no control run."
    return (
        f"The sign is decodable from the final layer: a probe reads it in {score}, which beats "
        f"{listed(beaten)}."
    )

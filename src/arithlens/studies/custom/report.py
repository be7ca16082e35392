"""Probes on the user's own labels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from arithlens.report.layers import (
    CONTROL_NAMES,
    LOOKS,
    last_layer,
    probe_curves,
    series_table,
    skipped_controls,
    sweep_picture,
)
from arithlens.report.summary import (
    Picture,
    Report,
    Summary,
    decimal,
    listed,
    one,
    percent,
    points,
    select,
    share,
    verdict,
)
from arithlens.runs.stored import StoredRun
from arithlens.stats.intervals import least_if_best_of
from arithlens.studies.custom.sites import (
    best_site,
    depth_of,
    is_usual,
    maps,
    probe_scores,
    site_name,
    through_best,
)


def _subject(run: StoredRun) -> str:
    settings = run.info["settings"]
    return f"Column “{settings['label']}” of {Path(settings['file']).name}"


def summarise(run: StoredRun) -> Summary:
    info, classes = run.info, run.info["classes"]
    if is_usual(run):
        last, where, sites = last_layer(run.metrics), "the final layer", 1
    else:
        best, rows = best_site(run), through_best(run)
        last, sites = rows[rows.layer == best[depth_of(run)]], len(probe_scores(run))
        where = site_name(best)
    score = one(last, "accuracy" if classes else "r2", series="probe")
    chance = run.predictions.label.astype(str).value_counts(normalize=True).max() if classes else 0
    place = f"{where} (the best of {sites:,} sites)" if sites > 1 else where
    findings = [_claim(run, last, place, chance, sites)]
    controls = select(last, score.metric).query("series != 'probe'").itertuples()
    beside = ", ".join(f"{LOOKS[c.series].label.lower()} {_bare(run, c.value)}" for c in controls)
    headline = f"{findings[0]} Its controls: {beside}."
    if _is_above(score, chance, sites):
        for lead in select(last, "probe_advantage").itertuples():
            by = f"{points(lead)} points" if classes else f"{decimal(lead)} of R²"
            compared = verdict(lead, sites)
            findings.append(f'The probe {compared} "{LOOKS[lead.series].label}" ({by}).')
    picked = [f"That site is the best of {sites:,}, which flatters its score."] if sites > 1 else []
    names = ", ".join(classes[:10]) + ", …" * (len(classes) > 10) if classes else ""
    kind = f"{len(classes)} classes ({names})" if classes else "a number"
    findings.append(f"The labels were read as {kind}; --kind changes that.")
    caveats = [*picked, *info["warnings"], *skipped_controls(run)]
    if not info["has_groups"]:
        caveats.append(
            "There is no group column, so only identical prompts were kept in one fold. If rows "
            "are variants of one item, scores leak: name the item with --group."
        )
    caveats.append("Decodable does not mean used: nothing here intervenes on the model.")
    title = f"{_subject(run)} in {info['settings']['model']} ({info['groups']:,} groups)"
    return Summary(
        title,
        findings,
        [series_table(last, at=None if is_usual(run) else where)],
        caveats,
        headline,
    )


def _claim(run: StoredRun, at_site: pd.DataFrame, place: str, chance: float, sites: int) -> str:
    """The label is called decodable only if the probe beats chance and every control."""
    metric = "accuracy" if run.info["classes"] else "r2"
    score = one(at_site, metric, series="probe")
    shown = f"accuracy {percent(score)}" if run.info["classes"] else f"R² {decimal(score)}"
    if trained := run.info["trained_rows"]:
        shown += f", with {trained:,} of {len(run.predictions):,} rows in the model's own training"
    if not _is_above(score, chance, sites):
        return (
            f"The label is not clearly decodable from {place}: {shown}, where guessing gives "
            f"{_bare(run, chance)}."
        )
    unbeaten = []
    for control in select(at_site, metric).query("series != 'probe'").itertuples():
        lead = one(at_site, "probe_advantage", series=control.series)
        # Shuffled labels are other labels, so no lead over them is paired.
        beats = (
            _is_above(score, control.value, sites) if lead is None else _is_above(lead, 0, sites)
        )
        if not beats:
            unbeaten.append(f"“{LOOKS[control.series].label}” ({_bare(run, control.value)})")
    if unbeaten:
        return (
            f"A probe on {place} has {shown}, which does not clearly beat {listed(unbeaten)}, so "
            "it does not show that the model has worked the label out."
        )
    skipped = run.info["settings"]["skip_controls"]
    which = f"the controls that were run, without {listed(skipped)}" if skipped else "every control"
    return f"The label is decodable from {place}, beyond {which}: {shown}."


def _is_above(row: Any, level: float, sites: int) -> bool:
    return least_if_best_of(sites, row.value, row.low) > level


def _bare(run: StoredRun, value: float) -> str:
    return share(value) if run.info["classes"] else f"{value:z.2f}"


def draw(run: StoredRun) -> Iterator[Picture]:
    if is_usual(run):
        yield sweep_picture(run, _subject(run))
        return
    where = f"through {site_name(best_site(run))},"
    picture = sweep_picture(run, _subject(run), through_best(run), where)
    if depth_of(run) == "block":
        picture.figure.axes[0].set_xlabel("Block")
    yield picture
    yield from maps(run)


REPORT = Report(
    summarise,
    draw,
    curves=lambda run: probe_curves(through_best(run)),
    controls=CONTROL_NAMES,
    question="Can these labels be read from the model's activations, and at which layers?",
)

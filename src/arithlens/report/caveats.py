"""Caveats that several studies need: on training, unread answers, rounding and older versions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from arithlens.files import Record
from arithlens.report.introduction import about_models, example_prompt
from arithlens.report.summary import Report, Summary, listed, one, share
from arithlens.runs.stored import StoredRun

_LAST_UNCORRECTED = (0, 3)
FROM_SCRATCH = (
    'The model starts from random weights, so "before" means nothing here: it had learnt no '
    "arithmetic to keep, lose or transfer."
)
ROW_SPLIT = "The split is by row, so most test pairs (a, b) had their swap (b, a) in training."


def with_shared_caveats(run: StoredRun, report: Report) -> Summary:
    """The study's own summary, with the opening and the caveats that any study has."""
    own = report.summarise(run)
    headline = own.headline or own.findings[0]
    supervision = list(_supervision(run))
    if supervision:
        headline += " These are results on a model that was trained to hold an algorithm's steps."
    return replace(
        own,
        question=own.question or report.question,
        about_models=own.about_models or list(about_models(run, own.writes_reversed)),
        about_task=own.about_task or example_prompt(run),
        headline=headline,
        caveats=[*supervision, *own.caveats, *_shared_caveats(run)],
    )


def trained_to(supervised: Record) -> str:
    """What --supervise asked of a model."""
    text = f"trained to hold {listed(list(supervised))}"
    if used := [name for name, site in supervised.items() if site.get("interchanged")]:
        text += f", and by interchanges to use {listed(used)}"
    return text


def _supervision(run: StoredRun) -> Iterator[str]:
    for model in run.models:
        if "supervised" in model:
            who = model["name"] if len(run.models) > 1 else "This model"
            yield f"{who} was {trained_to(model['supervised'])}."


def _shared_caveats(run: StoredRun) -> Iterator[str]:
    # A comparison repeats the caveats of its runs, and the rest run no model.
    if not any("dtype" in model for model in run.models):
        return
    yield from _unparsed(run)
    version = run.info["versions"]["arithlens"]
    if tuple(map(int, version.split(".")[:2])) <= _LAST_UNCORRECTED:
        yield (
            f"arithlens {version} made this run. Later versions correct how some answers are read "
            "and some scores are computed: repeat it with --overwrite before you publish it."
        )


def _unparsed(run: StoredRun) -> Iterator[str]:
    rows = run.predictions
    if "outcome" not in rows:
        return
    rows = rows[rows.stage == "after"] if "stage" in rows else rows
    apart = [name for name in ("model", "boundary") if name in rows and rows[name].nunique() > 1]
    for names, some in rows.groupby(apart, sort=False) if apart else [((), rows)]:
        if count := int((some.outcome == "unparsed").sum()):
            whose = f"{', '.join(names)}: " * bool(names)
            unread = share(count / len(some)).capitalize()
            yield (
                f"{whose}{unread} of the answers ({count:,} of {len(some):,}) are unparsed: they "
                "give no integer, or leave doubt about which. They count as wrong."
            )


def rounding_caveat(run: StoredRun, effects: Mapping[str, float]) -> list[str]:
    """For a half-precision run. `effects` are logit differences in nats, by description."""
    if (noise := one(run.metrics, "rounding_noise")) is None:
        return []
    dtype = run.info["model"]["dtype"]
    text = f"In {dtype}, rounding alone can move a readout by {noise.value:.2g} nats"
    lost = [f"{name} ({size:+.2g})" for name, size in effects.items() if abs(size) <= noise.value]
    if not lost:
        return [f"{text}, so smaller changes may be noise."]
    return [f"{text}. Within that noise: {'; '.join(lost)}. Check with --dtype float32."]

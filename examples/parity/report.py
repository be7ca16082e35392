"""The parity study in words and a figure."""

from arithlens.report.layers import last_layer, series_table, sweep_picture
from arithlens.report.summary import Report, Summary, one, percent
from arithlens.runs.stored import StoredRun


def summarise(run: StoredRun) -> Summary:
    odd, control = (percent(one(run.metrics, "odd", series=s)) for s in ("direction", "random"))
    finding = f"Steered, {odd} of answers lean odd; with a random direction, {control}."
    return Summary("The parity of a + b", [finding], [series_table(last_layer(run.metrics))])


REPORT = Report(summarise, lambda run: [sweep_picture(run, "Parity")])

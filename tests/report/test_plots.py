import pandas as pd
import pytest
from matplotlib.figure import Figure

from arithlens.report import plots
from arithlens.report.layers import plot_series
from arithlens.report.plotted import values_in
from arithlens.stats.metrics import Estimate, as_table


def test_a_series_with_no_look_is_drawn_under_its_own_name():
    rows = as_table(
        Estimate(0.5, 0.4, 0.6).named("accuracy", series=series, layer=layer)
        for series in ("new_control", "probe")
        for layer in (0, 1)
    )
    axes = Figure().subplots()
    plot_series(axes, rows)
    assert [line.get_label() for line in axes.lines] == ["Probe", "New control"]
    assert len({line.get_color() for line in axes.lines}) == 2


@pytest.mark.parametrize(
    ("ticks", "cell"),
    [("{x}", "0.25"), ("{x:.0%}", "25%"), (lambda value, _: f"{100 * value:.0f}", "25")],
    ids=["plain", "percent", "points"],
)
def test_values_are_tabled_in_the_unit_of_their_axis(ticks, cell):
    axes = Figure().subplots()
    plots.line(axes, [3], pd.DataFrame({"value": [0.25]}))
    axes.yaxis.set_major_formatter(ticks)
    assert [table.rows for table in values_in(axes.figure)] == [[["3", cell]]]

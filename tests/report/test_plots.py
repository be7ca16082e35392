from matplotlib.figure import Figure

from arithlens.report.layers import plot_series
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

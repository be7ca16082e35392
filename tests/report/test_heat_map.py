import layout
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from arithlens.report.heat_map import Scale, heat_map
from arithlens.report.plotted import values_in
from arithlens.report.style import our_style

SHARE = Scale.share("Accuracy")


def table_of(rows, columns, value=0.5):
    return pd.DataFrame(value, pd.Index(rows, name="Row"), pd.Index(columns, name="Column"))


def drawn(table, scale=SHARE, **options):
    with our_style():
        figure = Figure(figsize=(5, 3))
        axes = figure.subplots()
        heat_map({axes: table}, scale, **options)
        assert not list(layout.faults(figure))
    return axes


def ticks(axis):
    texts = [label.get_text() for label in axis.get_ticklabels()]
    return dict(zip(texts, axis.get_ticklocs(), strict=True))


def test_ticks_are_the_tables_labels_and_numbers_run_upwards():
    axes = drawn(table_of([16, 22, 28], ["a", "b"]))
    assert ticks(axes.yaxis) == {"16": 0, "22": 1, "28": 2}
    assert ticks(axes.xaxis) == {"a": 0, "b": 1}
    assert (axes.get_ylabel(), axes.get_xlabel()) == ("Row", "Column")
    assert not axes.yaxis_inverted()
    assert drawn(table_of(["first", "second"], [0])).yaxis_inverted()


def test_crowded_counts_keep_round_numbers_and_crowded_names_keep_the_last():
    names = [f"a long token, number {index}" for index in range(201)]
    axes = drawn(table_of(range(13, 100), names))
    assert ticks(axes.yaxis) == {"20": 7, "40": 27, "60": 47, "80": 67}
    assert ticks(axes.xaxis)["… number 200"] == 200


def test_marks_fall_between_the_columns():
    axes = drawn(table_of([0], [8.0, 4.0, 2.0]), column_marks=[2, 6])
    assert ticks(axes.xaxis) == {"2": 2, "6": 0.5}


def test_values_are_written_where_there_is_room_in_a_colour_that_shows():
    axes = drawn(table_of([0], ["a", "b", "c"], [[0, np.nan, 1]]), values_as="{:.0f}%")
    written = {text.get_text(): text.get_color() for text in axes.texts if text.get_visible()}
    assert written == {"0%": "white", "100%": "black"}
    crowded = drawn(table_of([0], range(40)), values_as="{:.0f}%")
    assert not any(text.get_visible() for text in crowded.texts)


@pytest.mark.parametrize(("values", "reach"), [([-3, 1], 3), ([0, 0], 1), ([np.nan, np.nan], 1)])
def test_a_signed_scale_is_even_about_zero_and_missing_is_not_its_white(values, reach):
    table = table_of([0], ["a", "b"], [values])
    (image,) = drawn(table, Scale.signed("Change", table)).images
    assert image.get_clim() == (-reach, reach)
    assert max(image.cmap.get_bad()[:3]) < 0.8 < min(image.to_rgba(0.0)[:3])


def test_each_panel_is_tabled_on_its_own_scale():
    figure = Figure()
    first, second, third = figure.subplots(1, 3)
    heat_map({first: table_of([1], ["x"]), second: table_of([1], ["x"], np.nan)}, SHARE)
    heat_map({third: table_of([1], ["x"], 8)}, Scale("Directions", 0, 8))
    assert len(figure.axes) == 5
    tables = [(table.title.split(",")[0], *table.rows[0]) for table in values_in(figure)]
    assert tables == [("Accuracy", "1", "50%"), ("Accuracy", "1", "–"), ("Directions", "1", "8")]


def test_dollars_stay_text_when_a_user_enlarges_the_figure():
    axes = drawn(table_of([0], [r"$\frac{$"] * 80))
    shown = len(axes.get_xticks())
    with mpl.rc_context({"text.parse_math": True}):
        axes.figure.set_figwidth(15)
        axes.figure.draw_without_rendering()
    assert len(axes.get_xticks()) > shown

import pytest

from arithlens.report.summary import plain_number, points, share, significant, verdict
from arithlens.stats.metrics import Estimate


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0.0%"), (0.0003, "under 0.1%"), (0.001, "0.1%"), (0.9997, "over 99.9%"), (1, "100.0%")],
)
def test_only_none_is_0_percent_and_only_all_is_100(value, text):
    assert share(value) == text


@pytest.mark.parametrize(
    ("value", "largest", "text"),
    [
        (-1.43e-17, 0, "0"),
        (-2e-8, 0.5, "0"),
        (2.341e-5, 0, "0.0000234"),
        (-18.74, 20, "-18.7"),
        (99.97, 0, "100"),
        (12345.6, 0, "12346"),
    ],
)
def test_numbers_have_no_exponent_and_rounding_error_is_0(value, largest, text):
    assert plain_number(value, largest) == text


def test_zero_is_never_negative():
    slight = Estimate(-1e-17, -2e-17, 0.5)
    assert (significant(slight), points(slight)) == ("0 [0, 0.5]", "+0.0 [+0.0, +50.0]")


def test_the_best_of_many_sites_must_lead_by_more():
    slight, large = Estimate(0.1, 0.02, 0.18), Estimate(0.4, 0.32, 0.48)
    assert verdict(slight) == verdict(large, best_of=100) == "beats"
    assert verdict(slight, best_of=100) == "does not clearly beat"

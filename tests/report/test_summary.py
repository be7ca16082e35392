import pytest

from arithlens.evaluation.metrics import Estimate
from arithlens.report.summary import share, verdict


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0.0%"), (0.0003, "under 0.1%"), (0.001, "0.1%"), (0.9997, "over 99.9%"), (1, "100.0%")],
)
def test_only_none_is_0_percent_and_only_all_is_100(value, text):
    assert share(value) == text


def test_the_best_of_many_sites_must_lead_by_more():
    slight, large = Estimate(0.1, 0.02, 0.18), Estimate(0.4, 0.32, 0.48)
    assert verdict(slight) == verdict(large, best_of=100) == "beats"
    assert verdict(slight, best_of=100) == "does not clearly beat"

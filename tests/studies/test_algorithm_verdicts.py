"""The rules for "used" and for ranking algorithms, on scores that are given."""

import pytest

from arithlens.datasets.algorithms import Algorithm
from arithlens.datasets.built_in_algorithms import built_in_text
from arithlens.stats.metrics import Estimate
from arithlens.studies.algorithm.ranking import Fit, rank, ranking_findings
from arithlens.studies.algorithm.used import verdict_on_use
from arithlens.studies.algorithm.verdicts import CONTROLS, Verdict


def scores(learnt, control=0.05):
    values = {"learned": learnt} | dict.fromkeys(CONTROLS, control)
    return {name: Estimate(value, value - 0.03, value + 0.03) for name, value in values.items()}


@pytest.mark.parametrize(
    ("whole", "first_token", "expected"),
    [
        (scores(0.98), scores(0.99), Verdict("yes")),
        (scores(0.02), scores(0.1), Verdict("no")),
        (scores(0.1), scores(0.98), Verdict("partly", "only its units digit follows")),
        (scores(0.9, control=0.8), scores(0.9, control=0.8), Verdict("no")),
        (
            scores(0.6),
            scores(0.98),
            Verdict("partly", "the whole answer follows in under 70% of pairs"),
        ),
    ],
)
def test_a_step_is_used_only_if_the_whole_answer_follows(whole, first_token, expected):
    assert verdict_on_use(whole, first_token, True, "", "units") == expected


def fit(name, is_used=lambda step: True):
    algorithm = Algorithm.parse(built_in_text(name, 2), 2)
    steps = [
        {
            "name": step.name,
            "formula": step.formula,
            "same_as": None,
            "used": {"verdict": "yes" if is_used(step.name) else "no"},
        }
        for step in algorithm.steps
    ]
    return Fit(name, {"steps": steps, "formula": algorithm.answer.formula}, 2)


def findings(*fits):
    return list(ranking_findings(rank(fits)))


def test_the_finest_algorithm_that_passes_is_the_best():
    rows = fit("standard", lambda step: step != "a*B2")
    best, coarser, failed = findings(fit("egyptian", lambda _: False), rows, fit("lattice"))
    assert best.startswith("Of lattice, standard and egyptian, lattice fits this model best")
    assert coarser.startswith("standard passes only as a coarser description of lattice")
    assert "swapping its A1*b is swapping A1*B" in coarser
    assert failed.startswith("egyptian does not fit")


def test_rows_are_no_coarser_description_of_cells_that_are_not_used():
    best, other = findings(fit("lattice", lambda step: step == "A1*B1"), fit("standard"))
    assert "standard fits this model best" in best
    assert other.startswith("lattice does not fit")


def test_no_best_is_named_if_none_passes_or_two_are_equal():
    unused = (fit(name, lambda _: False) for name in ("lattice", "standard"))
    assert findings(*unused)[0].startswith("None of lattice and standard fits")
    assert "cannot choose between" in findings(fit("standard"), fit("standard"))[0]

"""A number that the limit on tokens may have cut is no answer, in any study."""

import pandas as pd
import pytest
from families import scripted, tokenizer_with

import arithlens
from arithlens.datasets.digit_format import DigitFormat
from arithlens.datasets.formats import prediction
from arithlens.datasets.rules import Rule
from arithlens.report.summary import one

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def endless():
    return scripted("model", tokenizer_with(), {"=": "1", "1": "1"})


@pytest.mark.parametrize(
    ("spacing", "output"), [("none", "111"), ("operators", " 111"), ("digits", " 1 1 1 ")]
)
def test_the_right_digits_are_not_correct_if_more_may_have_followed(spacing, output):
    form, problem = DigitFormat("plain", 3, spacing), Rule.parse("a+b").problem(50, 61)
    assert prediction(form, problem, output, cut_off=True)["outcome"] == "unparsed"
    assert prediction(form, problem, output, cut_off=False)["outcome"] == "correct"


def test_endless_digits_are_unparsed_in_fine_tuning(endless):
    sizes = {"test_size": 4, "train_size": 8, "steps": 1}
    run = arithlens.finetune(model=endless, method="full", learning_rate=1e-9, **sizes)
    assert run.predictions["output"].str.fullmatch("1+").all()
    assert set(run.predictions.outcome) == {"unparsed"}


def test_endless_digits_are_unparsed_in_products(endless):
    run = arithlens.products(model=endless, targets="A2*B2", pairs=160, folds=2)
    assert run.predictions["output"].str.fullmatch("1+").all()
    assert set(run.predictions.outcome) == {"unparsed"}


@pytest.mark.parametrize(
    ("script", "accuracy"), [({"=": "2", "2": "3", "3": "1"}, 0), ({"=": "23", "23": "<eos>"}, 1)]
)
def test_a_tables_answer_is_right_only_once_the_number_has_ended(script, accuracy):
    # The answer is one token, so a model that spells it with two has no room left.
    tokenizer = tokenizer_with(("2", "3"), ("4", "5"))
    pairs = pd.DataFrame(
        [("x=", "y=", "23", "45"), ("u=", "v=", "23", "45")],
        columns=["base", "source", "answer", "source_answer"],
    )
    run = arithlens.circuit(pairs, model=scripted("model", tokenizer, script), components="mlp")
    assert one(run.metrics, "answer_accuracy").value == accuracy

import pytest
from families import tokenizer_with

from arithlens.datasets.formats import BOXED_FORMATS, find_templates
from arithlens.datasets.subtraction import NEGATIVE_ANSWERS, OTHER_ANSWERS, difference
from arithlens.errors import ArithlensError
from arithlens.models.source import find_model
from arithlens.models.tokens import decode, encode
from arithlens.tasks.boundary import Boundary

MERGING = tokenizer_with(("{", "-"))


@pytest.fixture(scope="module")
def smollm2():
    return find_model("smollm2-135m").tokenizer


def texts(tokenizer, tokens):
    return {decode(tokenizer, [token]) for token in tokens}


def fork_of(tokenizer, template):
    text = template.prompt(difference(3, 8))
    start, fork = Boundary(tokenizer, False).fork(
        text, encode(tokenizer, [text])[0], template.answer, NEGATIVE_ANSWERS, OTHER_ANSWERS
    )
    return fork, start, decode(tokenizer, start.tokens)


def test_healing_offers_the_token_that_holds_brace_and_minus():
    start = Boundary(MERGING, False).healed(encode(MERGING, ["= \\boxed{"])[0])
    assert decode(MERGING, start.tokens) == "= \\boxed"
    assert texts(MERGING, start.allowed) == {"{", "{-"}
    assert start.output("{-5}") == "-5}"


def test_healing_a_trailing_space_offers_the_spaced_minus(smollm2):
    start = Boundary(smollm2, False).healed(encode(smollm2, ["3 - 8 = "])[0])
    assert start.tokens == encode(smollm2, ["3 - 8 ="])[0]
    offered = texts(smollm2, start.allowed)
    assert {" ", " -"} <= offered
    assert all(text.startswith(" ") for text in offered)


def test_a_special_or_only_token_is_not_dropped():
    for prompt in [(5,), (5, MERGING.eos_token_id)]:
        assert Boundary(MERGING, False).healed(prompt).tokens == prompt


def test_the_fork_lies_before_a_brace_that_can_merge():
    fork, _, text = fork_of(MERGING, BOXED_FORMATS[0])
    assert text.endswith("\\boxed")
    assert (texts(MERGING, fork.tokens), texts(MERGING, fork.against)) == ({"{-"}, {"{"})


def test_the_fork_lies_after_a_space_that_every_answer_has():
    fork, start, text = fork_of(MERGING, find_templates(["plain"])[0])
    assert text == "3 - 8 = "
    assert texts(MERGING, fork.against) == set("0123456789")
    assert start.output("-5") == " -5"


@pytest.mark.parametrize("template", ["plain", "{equation} = "])
def test_a_positive_answer_may_start_with_a_bare_space(smollm2, template):
    fork, _, text = fork_of(smollm2, find_templates([template])[0])
    assert text == "3 - 8 ="
    assert (texts(smollm2, fork.tokens), texts(smollm2, fork.against)) == ({" -"}, {" "})


def test_a_fork_can_part_any_two_kinds_of_answer_that_one_token_decides():
    template, boundary = find_templates(["plain"])[0], Boundary(MERGING, False)
    asked = "3 + 4 =", encode(MERGING, ["3 + 4 ="])[0], template.answer
    _, fork = boundary.fork(*asked, (1, 3), (0, 2))
    assert (texts(MERGING, fork.tokens), texts(MERGING, fork.against)) == ({"1", "3"}, {"0", "2"})
    for answers, against in [((1, 11), (2, 12)), ((1,), (12,))]:
        with pytest.raises(ArithlensError, match="no one token that decides"):
            boundary.fork(*asked, answers, against)

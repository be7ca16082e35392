import pytest

from arithlens.datasets.formats import find_templates
from arithlens.datasets.subtraction import total
from arithlens.errors import ArithlensError
from arithlens.models.source import find_model
from arithlens.tasks.asking import Asking


@pytest.fixture(scope="module")
def sums():
    asking = Asking(find_model("tiny"), find_templates(["plain,1"]))
    return asking.task(total, [(1, 2), (2, 1), (7, 8)])


def test_a_pair_is_one_group_in_either_order_and_every_format(sums):
    assert [prompt.text for prompt in sums.prompts[2:4]] == ["7 + 8 =", "### 1 + 2 = \\boxed{"]
    assert list(sums.groups) == [0, 0, 1] * 2
    assert list(sums.cases) == ["a<b", "a>b", "a<b"] * 2


def test_a_fork_ends_after_what_all_answers_share(sums):
    forked, spell = sums.at_fork((11, 13), (12, 14)).take([0, 3]), sums.source.tokenizer.decode
    assert [spell(tokens) for tokens in forked.tokens] == ["1 + 2 = 1", "### 1 + 2 = \\boxed{1"]
    for readout in forked.readouts:
        sides = [sorted(map(spell, side)) for side in (readout.tokens, readout.against)]
        assert sides == [["1", "3"], ["2", "4"]]


def test_answers_that_no_one_token_tells_apart_are_refused(sums):
    with pytest.raises(ArithlensError, match="no one token that decides"):
        sums.at_fork((11, 23), (12, 24))

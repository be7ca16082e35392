import pytest
from families import tokenizer_with

from arithlens.models.source import find_model
from arithlens.models.tokens import answer_tokens, as_chat, encode, largest_single_token_number

TEMPLATE = "<s>{% for m in messages %}[{{ m.content }}]{% endfor %}A:"


@pytest.mark.parametrize("bos", [False, True])
def test_ids_are_the_tokenizers_own(bos):
    tokenizer = tokenizer_with(bos=bos)
    (ids,) = encode(tokenizer, ["3 - 8 ="])
    assert list(ids) == tokenizer("3 - 8 =").input_ids
    assert ids.count(tokenizer.bos_token_id) == bos


@pytest.mark.parametrize("flagged", [False, True])
def test_a_chat_template_gets_no_second_bos(flagged):
    tokenizer = tokenizer_with(bos=True, chat_template=TEMPLATE)
    text = as_chat(tokenizer, "3 - 8 = \\boxed{")
    assert text == "<s>[3 - 8 =]A:\\boxed{"
    assert encode(tokenizer, [text], flagged)[0].count(tokenizer.bos_token_id) == 1


def test_answer_ids_come_from_the_joint_encoding():
    tokenizer = find_model("smollm2-135m").tokenizer
    prompts, answers = ["3 - 15 =", "3 - 15 = ", "1+2=?"], [" -12", "-12", "<tool>"]
    clean, after_space, merged = answer_tokens(tokenizer, prompts, answers)
    assert [tokenizer.decode([token]) for token in clean] == [" -", "1", "2"]
    assert after_space is None
    assert merged is None


def test_the_single_token_range_is_unbroken():
    assert largest_single_token_number(find_model("smollm2-135m").tokenizer) == 9
    assert largest_single_token_number(tokenizer_with(("1", "0"), ("1", "1"), ("1", "3"))) == 11

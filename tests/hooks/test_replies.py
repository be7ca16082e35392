"""From a model's tokens to its answer, on scripted models."""

import pandas as pd
import pytest
from families import scripted, tokenizer_with
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

import arithlens
from arithlens import generate, parse_answer
from arithlens.models.tokens import as_chat, encode
from arithlens.studies.registry import summary_of

TURNS = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
CHAT = TURNS + "{% if add_generation_prompt %}A{% endif %}"
SMALL = {"subsets": "0-3", "forms": "a-b", "templates": "plain", "shots": [0], "greedy": True}
pytestmark = pytest.mark.usefixtures("no_figures")


def model_that_says(*tokens, chat_template=None):
    """After the first of `tokens` it writes the rest."""
    tokenizer = tokenizer_with(chat_template=chat_template)
    tokenizer.add_tokens(["<think>", "</think>", "<|end|>"], special_tokens=True)
    return scripted("model", tokenizer, dict(zip(tokens, [*tokens[1:], "<eos>"], strict=True)))


def said(folder, **options):
    return generate(arithlens.load_model(folder), ["3 - 0 ="], **options)[0]


def test_reasoning_tags_reach_the_parser():
    folder = model_that_says("=", "<think>", "8", "</think>", "3")
    assert said(folder) == "<think>8</think>3"
    assert parse_answer(said(folder, max_new_tokens=2)) is None
    assert set(arithlens.evaluate(model=folder, **SMALL).predictions.parsed) == {3}


@pytest.mark.parametrize(("reply", "parsed"), [(["8"], None), (["8", "</think>", "3"], 3)])
def test_reasoning_that_the_template_opened_must_close_too(reply, parsed):
    folder = model_that_says("<think>", *reply, chat_template=CHAT + "<think>")
    assert set(arithlens.evaluate(model=folder, chat=True, **SMALL).predictions.parsed) == {parsed}


def test_a_box_is_not_opened_inside_reasoning():
    tokenizer = tokenizer_with(chat_template=CHAT + "<think>")
    assert as_chat(tokenizer, "1 = \\boxed{").endswith("A<think></think>\n\n\\boxed{")


def test_a_special_token_can_be_the_stop():
    folder = model_that_says("=", "4", "<|end|>", "9")
    assert said(folder, stop="<|end|>") == "4"
    assert parse_answer(said(folder)) == 4


def test_the_token_that_ends_a_turn_ends_a_reply():
    folder = model_that_says("A", "4", "<|end|>", "9", chat_template=CHAT)
    rows = arithlens.evaluate(model=folder, chat=True, **SMALL).predictions
    assert set(zip(rows["output"], rows.parsed, rows.cut_off, strict=True)) == {("4", 4, False)}


def test_a_blank_token_never_joins_two_digits():
    assert parse_answer(said(model_that_says("=", "4", "<s>", "9"))) is None


def test_a_number_that_the_limit_cut_is_unparsed_and_the_report_gives_the_share():
    run = arithlens.evaluate(model=model_that_says("=", "1", "2"), max_new_tokens=1, **SMALL)
    assert set(run.predictions.outcome) == {"unparsed"}
    assert "100.0% of the answers (12 of 12) are unparsed" in " ".join(summary_of(run).caveats)
    outcomes = pd.DataFrame({"outcome": ["unparsed"] + ["correct"] * 2999})
    vars(run)["predictions"] = outcomes
    assert "Under 0.1% of the answers (1 of 3,000)" in " ".join(summary_of(run).caveats)


def test_a_chat_model_is_read_past_its_first_line_in_every_study():
    folder = model_that_says(
        "A", "9", "\n", "a", "n", "s", "w", "e", "r", ":", "2", chat_template=CHAT
    )
    skipped = ["shuffled", "operands", "random_weights", "transfer"]
    run = arithlens.sign(
        model=folder, subset="0-3", templates="plain", chat=True, skip_controls=skipped
    )
    assert set(run.predictions.parsed) == {2}


def test_sentencepiece_keeps_the_space_before_an_answer():
    pieces = ["<eos>", "<unk>", "▁", *"0123456789-=", "▁-"]
    backend = Tokenizer(models.BPE({p: i for i, p in enumerate(pieces)}, [("▁", "-")]))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>")
    folder = scripted("model", tokenizer, {"=": "▁-", "▁-": "7", "7": "<eos>"})
    assert generate(arithlens.load_model(folder), ["2 - 9 ="]) == [" -7"]


def test_a_prompt_is_read_at_its_own_last_token_though_the_tokenizer_appends_one():
    tokenizer = tokenizer_with()
    specials = [(name, tokenizer.convert_tokens_to_ids(name)) for name in ("<s>", "<eos>")]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A <eos>", special_tokens=specials
    )
    texts = ["3 - 0 =", "3<eos>"]
    assert [tokenizer.decode(ids) for ids in encode(tokenizer, texts)] == ["<s>" + t for t in texts]
    assert said(scripted("model", tokenizer, {"=": "3", "3": "<eos>", "<eos>": "9"})) == "3"


def test_a_prompt_that_is_not_unicode_is_refused(llama, cli):
    with pytest.raises(arithlens.ArithlensError, match="not UTF-8"):
        arithlens.capture(llama, ["caf\udce9"])
    assert "--prompt is not UTF-8" in cli("tokens --model tiny --prompt caf\udce9").stderr

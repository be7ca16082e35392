"""What a model's own files decide: chat or base, and its half precision."""

import families
import pytest
import torch
from transformers import GenerationConfig, LlamaConfig

from arithlens import ArithlensError
from arithlens.models.chat import is_chat_model
from arithlens.models.devices import choose_dtype
from arithlens.models.tokens import as_chat

TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"


def is_chat(location, stops, template=TURNS, tokenizer_stops="<eos>"):
    tokenizer = families.tokenizer_with(chat_template=template)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|end|>"]})
    tokenizer.eos_token = tokenizer_stops
    generation = GenerationConfig(eos_token_id=tokenizer.convert_tokens_to_ids(stops))
    return is_chat_model(location, location, tokenizer, generation)


@pytest.mark.parametrize(
    ("location", "stops", "expected"),
    [
        ("Qwen/Qwen2.5-7B", ["<eos>"], False),
        ("Qwen/Qwen2.5-7B-Instruct", ["<eos>", "<|end|>"], True),
        ("someone/llama-base-sft-chat", ["<|end|>"], True),
        ("/models/unnamed", "<|end|>", True),
        ("google/gemma-2-9b-it", ["<eos>"], True),
    ],
)
def test_a_chat_model_stops_at_the_end_of_its_turn(location, stops, expected):
    assert is_chat(location, stops) is expected


@pytest.mark.parametrize(
    ("location", "stops", "files", "doubt"),
    [
        ("x/mine", ["<eos>"], {"template": "{{ messages[-1].content }}"}, "no token of its own"),
        ("x/mine", ["<eos>"], {"tokenizer_stops": "<|end|>"}, "generation config does not"),
        ("x/mine-it", ["<eos>"], {}, "named as a chat model"),
        ("x/Mine-Base", ["<|end|>"], {}, "named as a base model"),
    ],
)
def test_files_that_do_not_settle_it_get_a_question(location, stops, files, doubt):
    with pytest.raises(ArithlensError, match=f"{doubt}.*--chat or --no-chat"):
        is_chat(location, stops, **files)


def test_a_template_that_asks_for_the_date_gets_the_same_one_every_day():
    tokenizer = families.tokenizer_with(chat_template="{{ strftime_now('%Y-%m-%d') }} " + TURNS)
    assert as_chat(tokenizer, "1 + 1 =").startswith("2024-07-26 ")


def test_a_large_checkpoint_keeps_its_own_half_precision(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)

    def chosen(stored, trains=False):
        return choose_dtype("auto", torch.device("cuda"), LlamaConfig(dtype=stored), trains)

    assert chosen(torch.float16) == torch.float16
    assert chosen(torch.bfloat16) == chosen(torch.float32) == torch.bfloat16
    assert chosen(torch.float16, trains=True) == torch.bfloat16

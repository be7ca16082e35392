"""The one path from text to token ids, for capture, decoding and training."""

from collections.abc import Callable, Sequence
from functools import cache

from transformers import PreTrainedTokenizerBase

from arithlens.errors import ArithlensError
from arithlens.evaluation.parsing import BOX

Tokens = tuple[int, ...]
# Past any context length in use, and checked first because tokenising far more takes minutes.
LONGEST_PROMPT = 5_000_000


def encode(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], chat: bool = False
) -> list[Tokens]:
    """The tokenizer's own ids. Text from a chat template already holds its special tokens."""
    if not texts:
        return []
    if (longest := max(map(len, texts))) > LONGEST_PROMPT:
        raise ArithlensError(
            f"A prompt has {longest:,} characters, and the limit is {LONGEST_PROMPT:,}. Shorten it."
        )
    encoded = tokenizer(list(texts), add_special_tokens=not chat, verbose=False)["input_ids"]
    bos, bos_id = tokenizer.bos_token, tokenizer.bos_token_id
    return [
        tuple(ids[1:] if not chat and ids[:2] == [bos_id] * 2 and text.startswith(bos) else ids)
        for text, ids in zip(texts, encoded, strict=True)
    ]


def decode(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int]) -> str:
    return str(tokenizer.decode(list(tokens), skip_special_tokens=True))


def token_texts(tokenizer: PreTrainedTokenizerBase) -> Callable[[int], str]:
    """`decode` for one token at a time, remembered."""
    return cache(lambda token: decode(tokenizer, [token]))


def as_chat(tokenizer: PreTrainedTokenizerBase, prompt: str, prefill: bool = True) -> str:
    """`prompt` as a user's turn. With `prefill`, its open box moves to the start of the reply."""
    question = prompt.removesuffix(BOX) if prefill else prompt
    turn = tokenizer.apply_chat_template(
        [{"role": "user", "content": question.rstrip()}],
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
        # Llama's template would otherwise change with today's date.
        date_string="26 Jul 2024",
    )
    return str(turn) + prompt[len(question) :]


def answer_tokens(
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[str],
    answers: Sequence[str],
    chat: bool = False,
) -> list[Tokens | None]:
    """Each answer's ids in the joint encoding; None where it merges with the prompt's end."""
    joint = encode(tokenizer, [p + a for p, a in zip(prompts, answers, strict=True)], chat)
    return [
        both[len(prompt) :] if both[: len(prompt)] == prompt else None
        for prompt, both in zip(encode(tokenizer, prompts, chat), joint, strict=True)
    ]


def largest_single_token_number(tokenizer: PreTrainedTokenizerBase) -> int:
    """The largest M such that each of 0..M is one token, after a space too; -1 if 0 is not."""
    number = 0
    while True:
        for text in (f"{number}", f" {number}"):
            ids = tokenizer.encode(text, add_special_tokens=False)
            # The space, or SentencePiece's word-start marker, may be a token of its own.
            if [piece for token in ids if (piece := decode(tokenizer, [token]).strip())] != [
                str(number)
            ]:
                return number - 1
        number += 1

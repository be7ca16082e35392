"""The one path from text to token ids, for capture, decoding and training."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, lru_cache

from jinja2 import TemplateError
from transformers import GenerationConfig, PreTrainedTokenizerBase

from arithlens.answers.parsing import BOX
from arithlens.answers.tags import REASONING_TAGS, open_reasoning
from arithlens.errors import ArithlensError, require_unicode

Tokens = tuple[int, ...]
# Past any context length in use, and checked first because tokenising far more takes minutes.
LONGEST_PROMPT = 5_000_000
_BATCH = 1000
_MATCHES_NOTHING = "(?!)"
_DATE = datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(?P<quote>["'])(?P<format>.*?)(?P=quote)\s*\)""")


def encode(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], chat: bool = False
) -> list[Tokens]:
    """The tokenizer's own ids, less any that it appends: a prompt ends at its own last token.

    Text from a chat template already holds its special tokens.
    """
    if not texts:
        return []
    longest = max(map(len, texts))
    if longest > LONGEST_PROMPT:
        raise ArithlensError(
            f"A prompt has {longest:,} characters, and the limit is {LONGEST_PROMPT:,}. Shorten it."
        )
    bos = tokenizer.bos_token
    bos_twice = [tokenizer.bos_token_id, tokenizer.bos_token_id]
    appended = 0 if chat else _appended(tokenizer)
    prompts = []
    # In batches, because the tokenizer's own records are many times the size of the ids.
    for start in range(0, len(texts), _BATCH):
        batch = list(texts[start : start + _BATCH])
        for text in batch:
            require_unicode(text, "A prompt")
        encoded = tokenizer(batch, add_special_tokens=not chat, verbose=False)["input_ids"]
        for text, ids in zip(batch, encoded, strict=True):
            # The tokenizer adds its first token even to a text that spells it out.
            is_doubled = not chat and ids[:2] == bos_twice and text.startswith(bos)
            first = 1 if is_doubled else 0
            prompts.append(tuple(ids[first : len(ids) - appended]))
    return prompts


def _appended(tokenizer: PreTrainedTokenizerBase) -> int:
    """How many special tokens the tokenizer puts after a text."""
    is_special = tokenizer("1", return_special_tokens_mask=True)["special_tokens_mask"]
    for count, special in enumerate(reversed(is_special)):
        if not special:
            return count
    return 0


def spell(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int]) -> str:
    """The text of `tokens` where they follow other text, special tokens included."""
    # SentencePiece drops the space that starts a text, so a digit goes first.
    digit, its_text = _a_digit(tokenizer)
    text = tokenizer.decode([*digit, *tokens], clean_up_tokenization_spaces=False)
    return str(text).removeprefix(its_text)


@lru_cache(maxsize=8)
def _a_digit(tokenizer: PreTrainedTokenizerBase) -> tuple[list[int], str]:
    digit = tokenizer.encode("1", add_special_tokens=False)
    return digit, str(tokenizer.decode(digit))


def decode(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int]) -> str:
    """A continuation's text, with the special tokens that bear on how it is read.

    Those that end it are left out, and so are padding and the like, unless they part two digits.
    """
    special, blank = _special_tokens(tokenizer)
    trimmed = list(tokens)
    while trimmed and trimmed[-1] in special:
        trimmed.pop()
    return blank.sub(r"\g<between_digits>", spell(tokenizer, trimmed))


@lru_cache(maxsize=8)
def _special_tokens(tokenizer: PreTrainedTokenizerBase) -> tuple[set[int], re.Pattern[str]]:
    """The ids to trim from a continuation's end, and a pattern for padding and the like."""
    added = tokenizer.added_tokens_decoder.items()
    special = {id_ for id_, token in added if token.special and token.content not in REASONING_TAGS}
    roles = (tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token, tokenizer.unk_token)
    blank = "|".join(re.escape(token) for token in roles if token) or _MATCHES_NOTHING
    return special, re.compile(rf"(?<=\d)(?P<between_digits>(?:{blank})+)(?=\d)|{blank}")


def end_of_text(config: GenerationConfig) -> list[int]:
    """The tokens at which a generation config stops. It may name none, one or a list."""
    ends = config.eos_token_id
    if ends is None:
        return []
    return ends if isinstance(ends, list) else [ends]


@lru_cache(maxsize=8)
def end_of_turn(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """The added token with which the chat template ends a reply, if there is one."""
    if not tokenizer.chat_template:
        return None
    reply = "918273"
    turns = [{"role": "user", "content": "1"}, {"role": "assistant", "content": reply}]
    try:
        written = str(tokenizer.apply_chat_template(turns, tokenize=False))
    except TemplateError:
        return None
    ending = written.partition(reply)[2].lstrip()
    added = tokenizer.get_added_vocab()
    tokens = [token for token in added if token.strip() and ending.startswith(token)]
    return added[max(tokens, key=len)] if tokens else None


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
        # Many templates would otherwise change with today's date.
        chat_template=_TODAY.sub(_on_a_fixed_date, tokenizer.get_chat_template()),
        date_string=_DATE.strftime("%d %b %Y"),
    )
    box = prompt[len(question) :]
    # Some templates open a reasoning block whatever they are told, and a box there is a draft.
    _, closer = open_reasoning(str(turn))
    return f"{turn}{closer}\n\n{box}" if box and closer else f"{turn}{box}"


def _on_a_fixed_date(call: re.Match[str]) -> str:
    """In place of a template's call. transformers lets no function be passed in for it."""
    return repr(_DATE.strftime(call["format"]))


def answer_tokens(
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[str],
    answers: Sequence[str],
    chat: bool = False,
) -> list[Tokens | None]:
    """Each answer's ids in the joint encoding; None where it merges with the prompt's end."""
    texts = [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]
    joint = encode(tokenizer, texts, chat)
    return [
        whole[len(prompt) :] if whole[: len(prompt)] == prompt else None
        for prompt, whole in zip(encode(tokenizer, prompts, chat), joint, strict=True)
    ]


def largest_single_token_number(tokenizer: PreTrainedTokenizerBase) -> int:
    """The largest M such that each of 0..M is one token, after a space too; -1 if 0 is not."""
    number = 0
    while _is_one_token(tokenizer, f"{number}") and _is_one_token(tokenizer, f" {number}"):
        number += 1
    return number - 1


def _is_one_token(tokenizer: PreTrainedTokenizerBase, text: str) -> bool:
    ids = tokenizer.encode(text, add_special_tokens=False)
    pieces = [decode(tokenizer, [token]).strip() for token in ids]
    # The space, or SentencePiece's word-start marker, may be a token of its own.
    return [piece for piece in pieces if piece] == [text.strip()]

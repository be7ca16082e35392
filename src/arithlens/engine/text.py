"""Between text and the engine: when decoding stops, and whether prompts fit."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

from transformers import GenerationConfig, PreTrainedConfig, PreTrainedTokenizerBase

from arithlens.answers.stopping import StopRule
from arithlens.engine.rows import Decoding, Sampling
from arithlens.errors import ArithlensError
from arithlens.models.structure import context_length
from arithlens.models.tokens import Tokens, end_of_text, end_of_turn, spell


@dataclass(frozen=True)
class Continuation:
    """What a model wrote after one prompt."""

    text: str
    cut_off: bool
    """Whether only the limit on tokens ended it."""
    tokens: list[int]
    confidences: list[float]
    """The model's probability for each of those tokens."""
    readout: float


def decoding_for(
    tokenizer: PreTrainedTokenizerBase,
    config: GenerationConfig,
    max_new_tokens: int,
    sampling: Sampling | None = None,
) -> Decoding:
    """Decoding that ends at any of the model's end-of-text tokens, or at the end of its turn."""
    ends = [tokenizer.eos_token_id, end_of_turn(tokenizer), *end_of_text(config)]
    stop_tokens = frozenset(token for token in ends if token is not None)
    return Decoding(max_new_tokens, stop_tokens, sampling, partial(spell, tokenizer))


def is_cut_off(tokens: Sequence[int], stop: StopRule, decoding: Decoding) -> bool:
    """Whether only the limit on tokens ended a continuation."""
    if len(tokens) < decoding.max_new_tokens or tokens[-1] in decoding.stop_tokens:
        return False
    return decoding.spell is None or not stop(decoding.spell(tokens))


def own_sampling(config: GenerationConfig) -> Sampling | None:
    """The sampling that a model's makers ask for; None if that is greedy."""
    if not config.do_sample or config.temperature == 0:
        return None
    stated = {field.name: getattr(config, field.name) for field in fields(Sampling)}
    return Sampling(**{name: value for name, value in stated.items() if value is not None})


def require_fit(
    config: PreTrainedConfig,
    prompts: Sequence[Tokens],
    max_new_tokens: int,
    names: Sequence[str] = (),
) -> None:
    """Refuse prompts that the model cannot run. Errors call them by their `names`, if any."""
    if not prompts:
        raise ArithlensError("There are no prompts. Give at least one.")
    limit = context_length(config)
    vocabulary = config.get_text_config().vocab_size
    for index, tokens in enumerate(prompts):
        name = names[index] if names else f"Prompt {index}"
        if not tokens:
            raise ArithlensError(f"{name} is empty. Every prompt needs a token.")
        if min(tokens) < 0 or max(tokens) >= vocabulary:
            raise ArithlensError(
                f"{name} has a token id outside the model's vocabulary of {vocabulary}. "
                "Check that the tokenizer belongs to the model."
            )
        if limit and len(tokens) + max_new_tokens > limit:
            answer = f" and up to {max_new_tokens} more for the answer" if max_new_tokens else ""
            raise ArithlensError(
                f"{name} has {len(tokens)} tokens{answer}, past the model's context "
                f"length of {limit}. Shorten it."
            )

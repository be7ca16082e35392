"""Decoding settings and length checks for text prompts."""

from collections.abc import Sequence

from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from arithlens.engine.rows import Decoding
from arithlens.errors import ArithlensError
from arithlens.evaluation.stopping import StopRule
from arithlens.models.structure import context_length
from arithlens.models.tokens import Tokens, decode


def greedy(
    module: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, max_new_tokens: int, stop: StopRule
) -> Decoding:
    """Greedy decoding that ends at an end-of-text token, or once `stop` holds for the text."""
    ends = module.generation_config.eos_token_id
    stop_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}

    def is_complete(tokens: Sequence[int]) -> bool:
        return stop(decode(tokenizer, tokens))

    return Decoding(
        max_new_tokens, frozenset(stop_tokens), None if stop == StopRule() else is_complete
    )


def require_fit(
    config: PreTrainedConfig,
    prompts: Sequence[Tokens],
    max_new_tokens: int,
    names: Sequence[str] = (),
) -> None:
    if not prompts:
        raise ArithlensError("There are no prompts. Give at least one.")
    limit, vocabulary = context_length(config), config.get_text_config().vocab_size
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

"""Loading a tokenizer, and refusing one that came back without its vocabulary."""

from functools import partial

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from arithlens.errors import ArithlensError
from arithlens.models import hub
from arithlens.models.hub import needs_remote_code


def load_tokenizer(location: str, commit: str | None, trust: bool) -> PreTrainedTokenizerBase:
    def missing(error: Exception | None) -> ArithlensError:
        return hub.unreachable(location, commit, error, hub.TOKENIZER) or ArithlensError(
            f"{location} has no usable tokenizer. Save one beside the weights with "
            "tokenizer.save_pretrained(folder)."
        )

    load = partial(AutoTokenizer.from_pretrained, location, revision=commit)
    try:
        tokenizer = hub.fetch(partial(load, trust_remote_code=trust))
    except Exception as error:  # The tokenizers library raises bare Exceptions.
        if "trust_remote_code" in str(error):
            raise needs_remote_code(location) from error
        raise missing(error) from error
    # Without its files, a tokenizer can load as a handful of special tokens.
    if len(tokenizer) - len(set(tokenizer.all_special_ids)) < 10:
        raise missing(None)
    return tokenizer

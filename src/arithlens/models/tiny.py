"""`tiny`: a small Llama with a character tokenizer, which needs no download."""

import re
import string

from tokenizers import Tokenizer, decoders, models
from transformers import LlamaConfig, PreTrainedConfig, PreTrainedTokenizerFast

from arithlens.errors import ArithlensError

LAYERS = 3
D_MODEL = 64
D_HEAD = 16
_CHARACTERS = string.digits + string.ascii_letters + string.punctuation + " \n×−→"


def is_tiny_name(name: str) -> bool:
    return re.fullmatch(r"tiny(-\d+x\d+)?", name) is not None


def is_tiny(config: PreTrainedConfig) -> bool:
    """True for `tiny` and for models trained from it."""
    return getattr(config, "arithlens_tiny", False)


def tiny_tokenizer() -> PreTrainedTokenizerFast:
    vocabulary = {token: index for index, token in enumerate(["<eos>", "<unk>", *_CHARACTERS])}
    characters = Tokenizer(models.BPE(vocabulary, merges=[], unk_token="<unk>"))
    characters.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=characters, eos_token="<eos>", unk_token="<unk>"
    )


def tiny_config(name: str) -> LlamaConfig:
    """`tiny`, or `tiny-LAYERSxWIDTH`."""
    sizes = [int(size) for size in re.findall(r"\d+", name)]
    layers, d_model = sizes or [LAYERS, D_MODEL]
    if not (1 <= layers <= 24 and 0 < d_model <= 2048 and d_model % D_HEAD == 0):
        raise ArithlensError(
            f"{name}: a tiny model has 1 to 24 layers and a width up to 2048 that is a multiple "
            f"of {D_HEAD}, as in tiny-4x128."
        )
    config = LlamaConfig(
        vocab_size=len(_CHARACTERS) + 2,
        hidden_size=d_model,
        intermediate_size=2 * d_model,
        num_hidden_layers=layers,
        num_attention_heads=d_model // D_HEAD,
        max_position_embeddings=2048,
        # The usual 0.02 is meant for models about ten times as wide.
        initializer_range=0.06,
        bos_token_id=None,
        eos_token_id=0,
    )
    config.arithlens_tiny = True
    return config

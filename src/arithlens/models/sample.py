"""What a model does to a fixed sample, by which two versions of it can be told apart."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.models.linear import float32_head
from arithlens.models.structure import input_device

_TOKENS = 8


@contextmanager
def inference(module: PreTrainedModel) -> Iterator[None]:
    """No gradients, no dropout and float32 logits."""
    with without_dropout(module), torch.no_grad(), float32_head(module):
        yield


@contextmanager
def without_dropout(module: nn.Module) -> Iterator[None]:
    """Leaves a model in training as it was found."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


@contextmanager
def with_gradients() -> Iterator[None]:
    """Even if the caller has switched them off, as notebooks often do."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """Keep a backward pass from working out the weights' gradients."""
    trained = [weight for weight in module.parameters() if weight.requires_grad]
    for weight in trained:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in trained:
            weight.requires_grad_(True)


def sample_logits(module: PreTrainedModel, wrapped: nn.Module | None = None) -> Tensor:
    """[position, vocabulary] on the CPU, for ids from all over the vocabulary.

    `wrapped` is `module` in an adapter, if it has one.
    """
    last = module.config.get_text_config().vocab_size - 1
    # Cubes favour the early ids, which are the common tokens, and added ones come last.
    tokens = (torch.linspace(0.2, 1, _TOKENS) ** 3 * last).long()[None].to(input_device(module))
    with inference(module):
        return (wrapped or module)(input_ids=tokens, use_cache=False).logits[0].float().cpu()


def logit_distance(logits: Tensor, expected: Tensor) -> float:
    """As a share of their spread. A shift of all of a token's logits changes no probability."""
    return float(((logits - expected).std(-1) / expected.std(-1)).nanmedian())


def rounding_in(dtype: torch.dtype) -> float:
    """The `logit_distance` that rounding alone can give."""
    return max(1e-3, 16 * torch.finfo(dtype).eps)

"""Computing a model's linear layers another way for a while, with their weights untouched."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.models.overrides import overridden

# How many weights are in float32 at once.
_WIDENED = 2**23


class _Route(partial[Tensor]):
    """Tells a forward of ours from one that the user put there."""


@contextmanager
def routed(
    layers: Iterable[nn.Module], product: Callable[[nn.Linear, Tensor], Tensor]
) -> Iterator[None]:
    """Compute each plain `nn.Linear` among `layers` with `product`."""
    with ExitStack() as overrides:
        for layer in layers:
            # accelerate wraps an offloaded layer's forward, and fetches weights for the inner one.
            method = "_old_forward" if hasattr(layer, "_hf_hook") else "forward"
            if type(layer) is nn.Linear and not _is_users(vars(layer).get(method)):
                overrides.enter_context(overridden(layer, method, _Route(product, layer)))
        yield


def _is_users(override: object) -> bool:
    """Whether a linear layer's forward was replaced by anything but itself or a route of ours."""
    if override is None or isinstance(override, _Route):
        return False
    return getattr(override, "__func__", None) is not nn.Linear.forward


def widened_product(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """A linear layer in float32, a slice of its weights at a time, with a result of `dtype`.

    A whole output head in float32 would take gigabytes.
    """
    wide = inputs.float()
    output = inputs.new_empty(*inputs.shape[:-1], len(weight), dtype=dtype)
    if not inputs.numel():
        return output
    for part in _slices(weight):
        offset = None if bias is None else bias[part].float()
        output[..., part] = nn.functional.linear(wide, weight[part].float(), offset)
    return output


def _slices(weight: Tensor) -> list[slice]:
    rows = max(1, _WIDENED // weight.shape[1])
    return [slice(start, start + rows) for start in range(0, len(weight), rows)]


class _Float32Head(torch.autograd.Function):
    """Autograd alone would keep every widened slice until the backward pass."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        with torch.autocast(inputs.device.type, enabled=False):
            return widened_product(inputs, weight, bias, torch.float32)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        _, for_weight, for_bias = context.needs_input_grad
        of_output = rearrange(gradients[0], "... vocabulary -> (...) vocabulary")
        wide = rearrange(inputs.float(), "... d_model -> (...) d_model")
        of_inputs = torch.zeros_like(wide)
        of_weight = torch.empty_like(weight) if for_weight else None
        for part in _slices(weight):
            of_inputs += of_output[:, part] @ weight[part].float()
            if of_weight is not None:
                of_weight[part] = of_output[:, part].T @ wide
        of_bias = of_output.sum(0) if for_bias else None
        return of_inputs.view_as(inputs), of_weight, of_bias


def float32_head(module: PreTrainedModel) -> AbstractContextManager[None]:
    """Give a half-precision model float32 logits, to which it then applies its own soft cap.

    Logits can be in the hundreds, where bfloat16 has steps of several nats.
    """
    narrow = [
        layer
        for layer in module.get_output_embeddings().modules()
        if isinstance(layer, nn.Linear) and layer.weight.dtype in (torch.bfloat16, torch.float16)
    ]
    return routed(narrow, _float32_product)


def _float32_product(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return _Float32Head.apply(inputs, layer.weight, layer.bias)

"""Faster matrix products on the CPU. The choice depends on the hardware alone, so results repeat.

PyTorch sends float32 products to MKL. On AMD with AVX-512, oneDNN, which PyTorch also ships, is
about a third faster. A CPU without bfloat16 instructions multiplies such weights several times
faster by widening them first.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.models.linear import routed, widened_product
from arithlens.models.sample import inference

# Below these sizes, oneDNN's set-up costs more than it saves.
_SMALLEST_WEIGHT = 100_000
_FEWEST_TOKENS = 32


@cache
def _amd_with_avx512() -> bool:
    return (
        torch.backends.mkl.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.cpu, "get_capabilities")
        and "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
    )


@cache
def _lacks_bfloat16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):
        return False
    capabilities = torch.cpu.get_capabilities()
    return not any(is_present for name, is_present in capabilities.items() if "bf16" in name)


def _onednn_product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute inputs @ weightᵀ + bias."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        _, for_weight, _ = context.needs_input_grad
        context.save_for_backward(inputs if for_weight else None, weight)
        return _onednn_product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (of_output,) = gradients
        inputs, weight = context.saved_tensors
        for_inputs, for_weight, for_bias = context.needs_input_grad
        by_token = rearrange(of_output, "... out -> (...) out")
        of_inputs = _onednn_product(of_output, weight.T) if for_inputs else None
        of_weight = None
        if for_weight:
            of_weight = _onednn_product(by_token.T, rearrange(inputs, "... d -> d (...)"))
        of_bias = by_token.sum(0) if for_bias else None
        return of_inputs, of_weight, of_bias


def _fastest_product(layer: nn.Linear, inputs: Tensor) -> Tensor:
    has_many_tokens = inputs.numel() >= _FEWEST_TOKENS * layer.in_features
    if has_many_tokens and inputs.is_cpu and not torch.is_autocast_enabled("cpu"):
        if inputs.dtype == torch.float32:
            return _OneDnnLinear.apply(inputs, layer.weight, layer.bias)
        # Gradients would keep every widened slice alive.
        if not torch.is_grad_enabled():
            return widened_product(inputs, layer.weight, layer.bias, inputs.dtype)
    return nn.functional.linear(inputs, layer.weight, layer.bias)


def _slow_dtypes() -> list[torch.dtype]:
    """The dtypes for which this CPU has a faster product than PyTorch's usual one."""
    dtypes = []
    if os.environ.get("ARITHLENS_ONEDNN") != "0" and _amd_with_avx512():
        dtypes.append(torch.float32)
    if _lacks_bfloat16():
        dtypes.append(torch.bfloat16)
    return dtypes


def fast_linear_layers(module: nn.Module) -> AbstractContextManager[None]:
    """Route the module's large CPU linear layers through whichever product is faster here."""
    dtypes = _slow_dtypes()
    if not dtypes:
        return nullcontext()
    layers = [
        layer
        for layer in module.modules()
        if type(layer) is nn.Linear
        and layer.weight.numel() >= _SMALLEST_WEIGHT
        and layer.weight.dtype in dtypes
        and layer.weight.device.type in ("cpu", "meta")
    ]
    return routed(layers, _fastest_product)


@contextmanager
def fast_inference(module: PreTrainedModel) -> Iterator[None]:
    # In this order, so that the head is in float32 whichever product the other layers get.
    with fast_linear_layers(module), inference(module):
        yield

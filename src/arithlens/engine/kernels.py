"""Faster float32 matrix products on AMD processors.

PyTorch sends them to MKL. On AMD with AVX-512, oneDNN, which PyTorch also ships, is about a third
faster. The choice depends on the hardware alone, so results are repeatable.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

# Below these sizes, oneDNN's set-up costs more than it saves.
_SMALLEST_WEIGHT, _FEWEST_TOKENS = 100_000, 32


@cache
def _amd_with_avx512() -> bool:
    return (
        torch.backends.mkl.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.cpu, "get_capabilities")
        and "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
    )


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs if context.needs_input_grad[1] else None, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight, for_bias = context.needs_input_grad
        rows = gradients[0].flatten(0, -2)
        return (
            _product(gradients[0], weight.T) if for_inputs else None,
            _product(rows.T, inputs.flatten(0, -2).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def _linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    if inputs.numel() < _FEWEST_TOKENS * layer.in_features or torch.is_autocast_enabled("cpu"):
        return nn.functional.linear(inputs, layer.weight, layer.bias)
    return _Linear.apply(inputs, layer.weight, layer.bias)


@contextmanager
def fast_linear_layers(module: nn.Module) -> Iterator[None]:
    """Route the module's float32 CPU linear layers through oneDNN, where that is faster."""
    wanted = os.environ.get("ARITHLENS_ONEDNN") != "0" and _amd_with_avx512()
    layers = [
        layer
        for layer in (module.modules() if wanted else ())
        if type(layer) is nn.Linear
        and layer.weight.numel() >= _SMALLEST_WEIGHT
        and "forward" not in vars(layer)
        and (layer.weight.device.type, layer.weight.dtype) == ("cpu", torch.float32)
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(_linear, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]

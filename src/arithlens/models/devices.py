"""Choosing where a model runs, and in what precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers import PreTrainedConfig

from arithlens.errors import ArithlensError

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_device(name: str) -> torch.device:
    available = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        return torch.device(next(kind for kind, count in available.items() if count))
    kind, _, index = name.partition(":")
    if kind not in available or not (index or "0").isdecimal():
        raise ArithlensError(f"--device must be auto, cpu, mps, cuda or cuda:N, not {name!r}.")
    if int(index or 0) >= available[kind]:
        raise ArithlensError(f"This machine has no device {name!r}. Use --device auto or cpu.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def place_of(device: torch.device) -> int | str:
    """accelerate's name for a device."""
    if device.type != "cuda":
        return device.type
    return torch.cuda.current_device() if device.index is None else device.index


def visible_gpus() -> list[str]:
    """Each GPU, as a value of CUDA_VISIBLE_DEVICES."""
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else list(map(str, range(count)))


def choose_dtype(
    name: str, device: torch.device, config: PreTrainedConfig, trains: bool = False
) -> torch.dtype:
    """`auto` is float32 up to about 3B parameters on a CPU and 1B on a GPU, then half precision."""
    if name != "auto":
        if name not in _DTYPES:
            raise ArithlensError(f"--dtype must be auto, {', '.join(_DTYPES)}, not {name!r}.")
        return _DTYPES[name]
    text = config.get_text_config()
    per_block = 12 * text.hidden_size**2
    parameters = text.num_hidden_layers * per_block + text.vocab_size * text.hidden_size
    if parameters < (3e9 if device.type == "cpu" else 1e9):
        return torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    # bfloat16 would drop three bits of each weight. But gradients underflow in float16.
    if config.dtype == torch.float16 and not trains:
        return torch.float16
    return torch.bfloat16


@contextmanager
def threads_for(config: PreTrainedConfig) -> Iterator[None]:
    """Give a very narrow model one CPU thread.

    More would gain little, and would round its sums differently alone than in a parallel grid.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1 if config.get_text_config().hidden_size < 128 else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep attention off cuDNN, which builds a plan for each new shape. Few of our shapes repeat.

    The caller's other choices stand, and so does cuDNN if it is the only back end left on.
    """
    cuda = torch.backends.cuda
    was_enabled = cuda.cudnn_sdp_enabled()
    if cuda.math_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.flash_sdp_enabled():
        cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        cuda.enable_cudnn_sdp(was_enabled)

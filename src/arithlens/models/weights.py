"""Loading weights, and refusing any that would silently leave part of a model random."""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pickle import UnpicklingError
from typing import Any

import torch
from accelerate import dispatch_model
from huggingface_hub.errors import HTTPError
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging as transformers_logging

from arithlens.errors import ArithlensError
from arithlens.files import cache_folder
from arithlens.models import hub
from arithlens.models.adapters import merge_adapter
from arithlens.models.disk_weights import new_weights_on_disk, on_disk
from arithlens.models.hub import needs_remote_code
from arithlens.models.memory_budget import Place
from arithlens.models.placement import Placement
from arithlens.models.random_weights import random_model
from arithlens.models.skeleton import model_options, skeleton
from arithlens.models.source import ModelSource


def make_then_spread(
    source: ModelSource, dtype: torch.dtype, placement: Placement
) -> PreTrainedModel:
    """For random or merged weights, which are in no checkpoint that accelerate could read."""
    cpu = torch.device("cpu")
    if source.random_seed is not None:
        with new_weights_on_disk() if placement.uses_scratch else nullcontext():
            module = random_model(source, cpu if placement.device_map else placement.device, dtype)
    elif placement.uses_scratch:
        module = merge_adapter(_copied_to_scratch(source, dtype), source, copy=on_disk)
    else:
        module = merge_adapter(load_weights(source, cpu, dtype), source)
    if placement.device_map is None:
        return module.to(placement.device)
    places = {name: "cpu" if at == "disk" else at for name, at in placement.device_map.items()}
    if set(places.values()) == {"cpu"}:
        return module
    return dispatch_model(module, places, skip_keys=module._skip_keys_device_placement)


def _copied_to_scratch(source: ModelSource, dtype: torch.dtype) -> PreTrainedModel:
    # In its stored precision, a checkpoint is mapped and not copied.
    module = load_weights(source, torch.device("cpu"), "auto")
    for weight in module.parameters():
        weight.data = on_disk(weight.to(dtype))
    # Constants that are not stored, such as Gemma's embedding scale, were rounded with it.
    stored = module.state_dict()
    for name, exact in skeleton(source, dtype).named_buffers():
        if name not in stored:
            module.get_buffer(name).data = exact
    module.config.dtype = dtype
    return module


def load_weights(
    source: ModelSource, device: torch.device | dict[str, Place], dtype: torch.dtype | str
) -> PreTrainedModel:
    """The source's model, without its adapter."""
    if source.random_seed is not None:
        assert isinstance(device, torch.device)
        assert isinstance(dtype, torch.dtype)
        return random_model(source, device, dtype)
    # Safetensors are read where they lie. Only other formats are copied here.
    copies = None
    if isinstance(device, dict):
        offload = cache_folder() / "offload"
        offload.mkdir(parents=True, exist_ok=True)
        copies = tempfile.mkdtemp(prefix=f"arithlens-{os.getpid()}-", dir=offload)
    load = partial(
        AutoModelForCausalLM.from_pretrained,
        source.location,
        revision=source.commit,
        device_map=None if device == torch.device("cpu") else device,
        offload_folder=copies,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **model_options(source, dtype),
    )
    try:
        with quiet_transformers():
            # transformers looks for an adapter with options of its own.
            loaded: Any = hub.fetch(lambda **offline: load(adapter_kwargs=offline, **offline))
    except (OSError, ValueError, SafetensorError, UnpicklingError, HTTPError) as error:
        if "trust_remote_code" in str(error):
            raise needs_remote_code(source.name) from error
        raise hub.explain(source.location, source.commit, error, hub.WEIGHTS) from error
    source.require_unchanged()
    module, report = loaded
    if copies:
        weakref.finalize(module, shutil.rmtree, copies, ignore_errors=True)
    misshapen = [key for key, *_shapes in report["mismatched_keys"]]
    faulty = sorted([*report["missing_keys"], *misshapen])
    if faulty:
        raise ArithlensError(
            f"{source.name} is incomplete: {len(faulty)} of its weights are missing or have the "
            f"wrong shape, such as {faulty[0]}. Download or save it again, with its output head."
        )
    return module


def _hidden_bar(make_bar: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    hidden = options | {"disable": True}
    return make_bar(*args, **hidden)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide its load reports and weight bars. Downloads keep their own bars."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    logging.getLogger("accelerate.big_modeling").setLevel(logging.ERROR)
    previous = transformers_logging.set_tqdm_hook(_hidden_bar)
    try:
        yield
    finally:
        transformers_logging.set_tqdm_hook(previous)
        transformers_logging.set_verbosity(verbosity)

"""Loading weights, and refusing any that would silently leave part of a model random."""

import copy
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging as transformers_logging

from arithlens.errors import ArithlensError
from arithlens.models import hub
from arithlens.models.devices import choose_device, choose_dtype
from arithlens.models.source import ModelSource, find_model, needs_remote_code
from arithlens.settings.base import LoadSettings


class LanguageModel:
    """A source with a device and dtype. Weights load on first use, so cached work needs none."""

    def __init__(self, source: ModelSource, device: str = "auto", dtype: str = "auto"):
        self.source = source
        self.tokenizer = source.tokenizer
        self.device = choose_device(device)
        self.dtype = choose_dtype(dtype, self.device, source.config)

    @classmethod
    def of(cls, settings: LoadSettings, name: str) -> "LanguageModel":
        source = find_model(name, settings.revision, settings.trust_remote_code)
        return cls(source, settings.device, settings.dtype)

    @property
    def layers(self) -> int:
        """How many residual vectors a token has: one more than there are blocks."""
        return self.source.config.get_text_config().num_hidden_layers + 1

    def choose_layers(self, wanted: Sequence[int]) -> list[int]:
        if wanted and max(wanted) >= self.layers:
            raise ArithlensError(
                f"--layer runs from 0 to {self.layers - 1} for {self.source.name}."
            )
        return sorted(wanted or range(self.layers))

    @cached_property
    def module(self) -> PreTrainedModel:
        module = load_weights(self.source, self.device, self.dtype)
        if self.source.adapter:
            module = attach_adapter(module, self.source).merge_and_unload()
        return module.eval()

    def with_source(self, source: ModelSource) -> "LanguageModel":
        """Other weights of the same shape, on this device and in this precision."""
        return LanguageModel(source, str(self.device), self.identity()["dtype"])

    def random_twin(self, seed: int) -> "LanguageModel":
        """The random-weights control. Its seed is one that no `tiny` model starts from."""
        return self.with_source(self.source.with_random_weights(seed + 2**31))

    @contextmanager
    def or_twin(self, random: bool, seed: int) -> Iterator["LanguageModel"]:
        """This model, or its random twin with the memory to itself."""
        if not random:
            yield self
            return
        self.unload()
        twin = self.random_twin(seed)
        yield twin
        twin.unload()

    def check(self) -> None:
        self.module  # noqa: B018
        self.unload()

    def unload(self) -> None:
        vars(self).pop("module", None)
        gc.collect()
        if self.device.type != "cpu":
            getattr(torch, self.device.type).empty_cache()

    def identity(self) -> dict[str, Any]:
        dtype = str(self.dtype).removeprefix("torch.")
        return {**self.source.identity(), "dtype": dtype, "device": str(self.device)}


def load_weights(source: ModelSource, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    """The source's model, without its adapter."""
    options = {"dtype": dtype, "trust_remote_code": source.trust_remote_code}
    if source.random_seed is not None:
        # Drawn on the CPU, so that a seed means the same weights on every device.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(source.random_seed)
            module = AutoModelForCausalLM.from_config(copy.deepcopy(source.config), **options)
        return module.to(device)
    try:
        with quiet_transformers():
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                source.location,
                revision=source.commit,
                device_map=None if device.type == "cpu" else device,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **options,
            )
    except (OSError, ValueError, SafetensorError, UnpicklingError) as error:
        if "trust_remote_code" in str(error):
            raise needs_remote_code(source.name) from error
        raise hub.explain(source.location, source.commit, error) from error
    module, report = loaded
    faulty = sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])])
    if faulty:
        raise ArithlensError(
            f"{source.name} is incomplete: {len(faulty)} of its weights are missing or have the "
            f"wrong shape, such as {faulty[0]}. Download or save it again, with its output head."
        )
    return module


def attach_adapter(module: PreTrainedModel, source: ModelSource, trainable: bool = False) -> Any:
    from peft import PeftConfig, get_peft_model  # Slow to import, and most models have no adapter.

    folder = str(source.adapter)
    try:
        if not any(Path(folder).glob("adapter_model.*")):
            raise ValueError("it has no adapter_model.safetensors")
        config = PeftConfig.from_pretrained(folder)
        config.inference_mode = not trainable
        config.base_model_name_or_path = None
        adapted = get_peft_model(module, config)
        report = adapted.load_adapter(
            folder, "default", is_trainable=trainable, torch_device=str(module.device)
        )
        if faulty := [*report.missing_keys, *report.unexpected_keys]:
            raise ValueError(f"{len(faulty)} weights do not match, such as {faulty[0]}")
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ArithlensError(
            f"The adapter in {folder} does not fit {source.location}: {str(error)[:300]}. "
            "Check the base model in its adapter_config.json, or save it again."
        ) from error
    return adapted


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide its load reports and weight bars. Downloads keep their own bars."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    previous = transformers_logging.set_tqdm_hook(
        lambda make, args, options: make(*args, **{**options, "disable": True})
    )
    try:
        yield
    finally:
        transformers_logging.set_tqdm_hook(previous)
        transformers_logging.set_verbosity(verbosity)

"""A model on its devices, loaded when first needed."""

import gc
from collections.abc import Sequence
from functools import cached_property

import torch
from transformers import PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.models.adapters import with_adapter
from arithlens.models.components import shape_of
from arithlens.models.devices import choose_device, choose_dtype, place_of
from arithlens.models.placement import Placement, place
from arithlens.models.quantised import quantisation_of, require_independent_rows
from arithlens.models.random_state import own_random_state
from arithlens.models.skeleton import skeleton
from arithlens.models.source import FIRST_CONTROL_SEED, ModelSource
from arithlens.models.weights import load_weights, make_then_spread
from arithlens.settings.amounts import parse_bytes
from arithlens.sites import RESID


class LanguageModel:
    """A source with a device and dtype. Weights load on first use, so cached work needs none."""

    is_rewired = False
    """Whether a user's hooks or code are in it, which expect plain batches."""
    is_users = False
    """Whether the user holds its weights, which may be in no file."""

    def __init__(
        self,
        source: ModelSource,
        device: str = "auto",
        dtype: str = "auto",
        max_memory: str | None = None,
        trains: bool = False,
    ):
        self.source = source
        self.tokenizer = source.tokenizer
        self.max_memory = max_memory
        self._device = device
        self._dtype = dtype
        self._trains = trains
        self._is_control = False
        self._shapes: dict[str, tuple[int, ...]] = {}

    @cached_property
    def device(self) -> torch.device:
        """The device asked for. Which GPUs then hold the model is in `placement`."""
        return choose_device(self._device)

    @cached_property
    def dtype(self) -> torch.dtype:
        return choose_dtype(self._dtype, self.device, self.source.config, self._trains)

    @cached_property
    def placement(self) -> Placement:
        """Raises, before any weight is read, if the model cannot fit."""
        spreads = self._device == "auto" and self.device.type == "cuda"
        devices = range(torch.cuda.device_count()) if spreads else [place_of(self.device)]
        most = None if self.max_memory is None else parse_bytes(str(self.max_memory))
        # A control may have to fit beside the user's model, or be far larger than a quantised one.
        return place(self.source, self.dtype, list(devices), most, may_offload=self._is_control)

    @property
    def is_limited(self) -> bool:
        return self.max_memory is not None or (self._is_control and self.placement.offloads)

    @property
    def layers(self) -> int:
        """How many residual vectors a token has: one more than there are blocks."""
        return self.source.config.get_text_config().num_hidden_layers + 1

    @property
    def d_model(self) -> int:
        return self.source.config.get_text_config().hidden_size

    def layers_of(self, component: str) -> int:
        """Only the residual stream is there both before the first block and after the last."""
        return self.layers if component == RESID else self.layers - 1

    def shape_of(self, component: str) -> tuple[int, ...]:
        """That of one token's activations. Raises if the architecture lacks the component."""
        if component == RESID:
            return (self.d_model,)
        if component not in self._shapes:
            module = vars(self).get("module") or skeleton(self.source, self.dtype)
            self._shapes[component] = shape_of(module, component)
        return self._shapes[component]

    def choose_layers(self, wanted: Sequence[int]) -> list[int]:
        if wanted and max(wanted) >= self.layers:
            raise ArithlensError(
                f"--layer runs from 0 to {self.layers - 1} for {self.source.name}."
            )
        return sorted(wanted or range(self.layers))

    @cached_property
    def module(self) -> PreTrainedModel:
        # Weights that were made in inference mode could never pass a gradient.
        with own_random_state(self.device), torch.inference_mode(False):
            return self._load()

    def _load(self) -> PreTrainedModel:
        source = self.source
        placement = self.placement
        if source.random_seed is not None or (source.adapter and placement.device_map):
            return make_then_spread(source, self.dtype, placement).eval()
        module = load_weights(source, placement.device_map or placement.device, self.dtype)
        require_independent_rows(module, source.name)
        if source.adapter:
            module = with_adapter(module, source)
        return module.eval()

    def with_source(self, source: ModelSource) -> "LanguageModel":
        """Other weights of the same shape, placed alike and in this precision."""
        return LanguageModel(source, self._device, self.identity()["dtype"], self.max_memory)

    def with_memory(self, max_memory: str | None) -> "LanguageModel":
        """The same weights under another limit."""
        return LanguageModel(self.source, self._device, self.identity()["dtype"], max_memory)

    def with_random_weights(self, seed: int) -> "LanguageModel":
        """The random-weights control. Its seed is one that no `tiny` model starts from."""
        control = self.with_source(self.source.with_random_weights(seed + FIRST_CONTROL_SEED))
        control._is_control = True
        return control

    def require_room(self) -> Placement:
        """Raise if the model cannot fit on its devices, and otherwise return where it goes."""
        return self.placement

    def require_room_for_random_weights(self) -> None:
        """Refuse now, and not after the model itself has run for an hour."""
        if self.is_limited or self.is_users or quantisation_of(self.source.config):
            self.require_room()
            self.with_random_weights(0).require_room()

    def unload(self) -> None:
        if self.is_users:
            return
        vars(self).pop("module", None)
        gc.collect()
        if self.device.type != "cpu":
            getattr(torch, self.device.type).empty_cache()

    def identity(self) -> Record:
        dtype = str(self.dtype).removeprefix("torch.")
        return {**self.source.identity(), "dtype": dtype, "device": str(self.device)}

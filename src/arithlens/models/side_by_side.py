"""A base and a tuned model of one shape, placed alike so that either can take the other's parts."""

import copy
from dataclasses import replace

from torch import nn
from transformers import PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.models.adapters import attach_adapter
from arithlens.models.loading import LanguageModel
from arithlens.models.memory_budget import HEADROOM, free_memory
from arithlens.models.placement import TooLargeError
from arithlens.models.quantised import quantisation_of
from arithlens.models.skeleton import skeleton, weight_bytes
from arithlens.models.source import ModelSource
from arithlens.settings.amounts import parse_bytes
from arithlens.sites import ATTN, MLP


class _OnTrunk(LanguageModel):
    """An adapter that stays unmerged, on the very weights that `trunk` has loaded."""

    def __init__(self, source: ModelSource, trunk: LanguageModel):
        super().__init__(source, str(trunk.device), trunk.identity()["dtype"], trunk.max_memory)
        self.trunk = trunk
        self.placement = trunk.placement

    def _load(self) -> PreTrainedModel:
        module = _sharing_weights(self.trunk.module)
        attach_adapter(module, self.source)
        return module.eval()


def side_by_side(base: LanguageModel, tuned: LanguageModel) -> tuple[LanguageModel, LanguageModel]:
    """The two, with room for both at once. It raises before any weights load if they differ."""
    require_same_shape(base, tuned)
    if base.is_users or tuned.is_users:
        _require_placed_alike(base, tuned)
        return base, tuned

    trunk = _shared_trunk(base, tuned)
    if trunk:
        on_trunk = _OnTrunk(base.source, trunk) if base.source.adapter else trunk
        return on_trunk, beside(on_trunk, tuned.source)

    base = base.with_memory(_room_for_one(base))
    try:
        return base, beside(base, tuned.source)
    except TooLargeError as error:
        raise ArithlensError(
            f"Two models are held at once, so each has half of the memory. {error} Each amount "
            "is for one model, so double it."
        ) from error


def beside(base: LanguageModel, source: ModelSource) -> LanguageModel:
    """Another model of the shape of a base from `side_by_side`, to be held with it."""
    trunk = base.trunk if isinstance(base, _OnTrunk) else base
    is_adapter_on_it = source.adapter and source.base_fingerprint == trunk.source.fingerprint
    if is_adapter_on_it and not (trunk.is_users or trunk.placement.device_map):
        return _OnTrunk(source, trunk)
    model = base.with_source(source)
    base.require_room()
    # Once the base is loaded there is less room, and the two would be spread in different ways.
    if base.placement.device_map is None:
        model.placement = replace(base.placement, uses_scratch=False)
    model.require_room()
    return model


def unload_with_trunk(base: LanguageModel) -> None:
    """Unload a base from `side_by_side`, and any weights that it shared with the tuned model."""
    base.unload()
    if isinstance(base, _OnTrunk):
        base.trunk.unload()


def require_same_shape(base: LanguageModel, tuned: LanguageModel) -> None:
    names = f"{base.source.name} and {tuned.source.name}"
    if difference := _difference_in_vocabulary(base.source, tuned.source):
        raise ArithlensError(
            f"{names} have different vocabularies ({difference}), so they cannot be given the same "
            "tokens. Give --base the model that this one was trained from."
        )
    if difference := _difference_in_shape(base, tuned):
        raise ArithlensError(
            f"{names} have different shapes ({difference}), so neither can take the other's "
            "weights. Give --base the model that this one was trained from."
        )
    for component in (ATTN, MLP):
        try:
            base.shape_of(component)
        except ArithlensError:
            raise ArithlensError(
                f"The weights of {base.source.name} cannot be cut into parts: not every block has "
                "one attention module and one MLP."
            ) from None


def _difference_in_vocabulary(base: ModelSource, tuned: ModelSource) -> str:
    """Special tokens may have other names, as a chat model's often do."""
    sizes = [source.config.get_text_config().vocab_size for source in (base, tuned)]
    if sizes[0] != sizes[1]:
        return f"of {sizes[0]:,} and {sizes[1]:,} tokens"
    added = {*base.tokenizer.added_tokens_decoder, *tuned.tokenizer.added_tokens_decoder}
    in_base, in_tuned = (_pieces(source) for source in (base, tuned))
    for token in sorted((in_base.keys() | in_tuned.keys()) - added):
        if in_base.get(token) != in_tuned.get(token):
            return f"token {token} is {in_base.get(token)!r} and {in_tuned.get(token)!r}"
    return ""


def _pieces(source: ModelSource) -> dict[int, str]:
    return {token: piece for piece, token in source.tokenizer.get_vocab().items()}


def _difference_in_shape(base: LanguageModel, tuned: LanguageModel) -> str:
    kinds = [model.source.config.model_type for model in (base, tuned)]
    if kinds[0] != kinds[1]:
        return f"{kinds[0]} and {kinds[1]}"
    if base.layers != tuned.layers:
        return f"{base.layers - 1} and {tuned.layers - 1} blocks"
    in_base, in_tuned = (_shapes(model) for model in (base, tuned))
    for name in in_base | in_tuned:
        if in_base.get(name) != in_tuned.get(name):
            return f"{name} is {in_base.get(name, 'absent')} and {in_tuned.get(name, 'absent')}"
    return ""


def _shapes(model: LanguageModel) -> dict[str, tuple[int, ...]]:
    weights = skeleton(model.source, model.dtype).named_parameters(remove_duplicate=False)
    return {name: tuple(weight.shape) for name, weight in weights}


def _require_placed_alike(base: LanguageModel, tuned: LanguageModel) -> None:
    if base.dtype != tuned.dtype or base.placement.first != tuned.placement.first:
        places = [f"{model.dtype} on {model.placement.device}" for model in (base, tuned)]
        raise ArithlensError(
            f"The base is {places[0]}, and the tuned model is {places[1]}. Load both alike."
        )


def _shared_trunk(base: LanguageModel, tuned: LanguageModel) -> LanguageModel | None:
    """The weights under both, if the tuned model is an adapter on them and they fit whole."""
    source = base.source
    fingerprint = source.base_fingerprint or source.fingerprint
    if not tuned.source.adapter or tuned.source.base_fingerprint != fingerprint:
        return None
    trunk = base
    if source.adapter:
        bare = replace(source, adapter=None, fingerprint=fingerprint, base_fingerprint=None)
        trunk = base.with_source(bare)
    return None if trunk.placement.device_map else trunk


def _room_for_one(model: LanguageModel) -> str | None:
    """Half of the user's limit. With none, half of a device that cannot hold two, or no limit."""
    if model.max_memory:
        room = parse_bytes(str(model.max_memory))
    elif quantisation_of(model.source.config):
        return None
    else:
        room = free_memory(model.placement.first)
        if 2 * weight_bytes(skeleton(model.source, model.dtype)) * (1 + HEADROOM) <= room:
            return None
    return f"{room / 2000:.3f}KB"


def _sharing_weights(module: PreTrainedModel) -> PreTrainedModel:
    """A copy of its modules, whose tensors lie in the same memory."""
    shared: dict[int, object] = {id(buffer): buffer for buffer in module.buffers()}
    for weight in module.parameters():
        # Some adapters give their base layer other weights as they are attached.
        is_plain = type(weight) is nn.Parameter
        shared[id(weight)] = nn.Parameter(weight.data, requires_grad=False) if is_plain else weight
    return copy.deepcopy(module, shared)

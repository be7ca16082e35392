"""One forward pass that reads, edits and unembeds only the tokens asked for.

Tokens are addressed by their index in the flattened [batch, token] input.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.rows import Edit
from arithlens.errors import NonFiniteError
from arithlens.models.components import watch
from arithlens.models.structure import NOT_ONCE_EACH, NOT_ONE_VECTOR, input_device, unreadable
from arithlens.sites import RESID

Edits = Mapping[Edit, Sequence[tuple[int, int]]]
"""For each edit, its tokens: their index in the input, and their position in their row."""


@dataclass(frozen=True)
class Pass:
    activations: Tensor
    """[layer, read, width] on the CPU; no layers if nothing was read."""
    logits: Tensor
    """[predict, vocabulary]"""
    output: Any


@contextmanager
def logits_only_at(module: PreTrainedModel, tokens: Tensor) -> Iterator[None]:
    """Make the model's logits [1, token, vocabulary], with its own scaling and soft cap."""

    def select(head: nn.Module, args: tuple[Tensor]) -> tuple[Tensor]:
        flat = rearrange(args[0], "batch token d_model -> 1 (batch token) d_model")
        return (flat.index_select(1, tokens.to(flat.device)),)

    with module.get_output_embeddings().register_forward_pre_hook(select):
        yield


def forward(
    module: PreTrainedModel,
    blocks: nn.ModuleList,
    inputs: Mapping[str, Any],
    read: Sequence[int],
    predict: Sequence[int],
    edits: Edits,
    components: Sequence[str] = (RESID,),
) -> Pass:
    device = input_device(module)
    index = partial(torch.tensor, dtype=torch.long, device=device)
    read_index = index(read)
    # One copy to the device, however many edits there are.
    edited = index([place for places in edits.values() for place in places]).view(-1, 2)
    by_site = defaultdict(list)
    for edit, places in zip(edits, edited.split(list(map(len, edits.values()))), strict=True):
        by_site[edit.component, edit.layer].append((edit, places))
    found: dict[str, list[Tensor]] = {component: [] for component in components if read}

    def visit(component: str, layer: int, activations: Tensor) -> Tensor:
        if activations.shape[1:-1] != inputs["input_ids"].shape[1:]:
            raise unreadable(module, NOT_ONE_VECTOR)
        flat = rearrange(activations, "batch token width -> (batch token) width")
        if here := by_site.get((component, layer), ()):
            flat = flat.clone()
        for edit, places in here:
            tokens, positions = places.to(flat.device).unbind(1)
            flat[tokens] = edit.apply(flat[tokens], positions).to(flat.dtype)
        if component in found:
            found[component].append(flat.index_select(0, read_index.to(flat.device)))
        return flat.view_as(activations)

    with ExitStack() as hooks:
        for component in dict.fromkeys([*found, *(edit.component for edit in edits)]):
            for handle in watch(module, blocks, component, partial(visit, component)):
                hooks.enter_context(handle)
        hooks.enter_context(logits_only_at(module, index(predict)))
        output = module(**inputs)
    if RESID in found and len(found[RESID]) != len(blocks) + 1:
        raise unreadable(module, NOT_ONCE_EACH)
    stacked = _side_by_side(list(found.values()), device).cpu() if read else torch.empty(0)
    if read and not all(finite := stacked.isfinite().flatten(1).all(dim=1).tolist()):
        raise NonFiniteError(f"layer {finite.index(False)}")
    return Pass(stacked, output.logits[0], output)


def _side_by_side(components: list[list[Tensor]], device: torch.device) -> Tensor:
    """[layer, read, width], from each component's layers."""
    layers = max(map(len, components))
    padded = ([*own, *[torch.zeros_like(own[0])] * (layers - len(own))] for own in components)
    stacked = [torch.stack([layer.to(device) for layer in own]) for own in padded]
    return torch.cat(stacked, dim=-1) if len(stacked) > 1 else stacked[0]


@contextmanager
def wrapped(parts: Iterable[nn.Module], wrapper: Callable[..., Any]) -> Iterator[None]:
    """Call `wrapper` in place of each part's forward, with that forward as its first argument."""
    own = {part: vars(part).get("forward") for part in parts}
    for part in own:
        vars(part)["forward"] = partial(wrapper, part.forward)
    try:
        yield
    finally:
        for part, before in own.items():
            del vars(part)["forward"]
            vars(part).update({"forward": before} if before else {})


def skipped(blocks: Iterable[nn.Module]) -> AbstractContextManager[None]:
    """Make these blocks hand on their input. Offloaded ones then read no weights either."""
    return wrapped(blocks, lambda _, residual, *args, **kwargs: residual)

"""One forward pass that reads, edits and unembeds only the tokens asked for.

Tokens are addressed by their index in the flattened [batch, token] input.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.rows import Edit
from arithlens.errors import NonFiniteError
from arithlens.models.components import watching
from arithlens.models.structure import NOT_ONCE_EACH, NOT_ONE_VECTOR, input_device, unreadable
from arithlens.models.transfers import sent, sent_indices
from arithlens.sites import RESID

Edits = dict[Edit, list[tuple[int, int]]]
"""For each edit, its tokens: their index in the input, and their position in their row."""


@dataclass(frozen=True)
class Request:
    """What to do at which tokens of one forward pass."""

    read: Sequence[int] = ()
    """The tokens at which `components` are captured."""
    predict: Sequence[int] = ()
    """The tokens after which logits are computed."""
    edits: Edits = field(default_factory=dict)
    components: Sequence[str] = (RESID,)


@dataclass(frozen=True)
class Pass:
    activations: Tensor
    """[layer, read, width] on the CPU; no layers if nothing was read."""
    logits: Tensor
    """[predict, vocabulary]"""
    output: Any
    """All that the model returned."""


@contextmanager
def logits_only_at(module: PreTrainedModel, tokens: Tensor) -> Iterator[None]:
    """Make the model's logits [1, token, vocabulary], with its own scaling and soft cap."""

    def select(head: nn.Module, args: tuple[Tensor]) -> tuple[Tensor]:
        flat = rearrange(args[0], "batch token d_model -> 1 (batch token) d_model")
        return (flat.index_select(1, sent(tokens, flat.device)),)

    with module.get_output_embeddings().register_forward_pre_hook(select):
        yield


def forward(
    module: PreTrainedModel, blocks: nn.ModuleList, inputs: Mapping[str, Any], request: Request
) -> Pass:
    """Run the model on `inputs`. A site that is both edited and read is read after its edits."""
    device = input_device(module)
    read = sent_indices(request.read, device)
    predict = sent_indices(request.predict, device)
    edits_at = _by_site(request.edits, device)
    captured: dict[str, list[Tensor]] = {}
    if request.read:
        captured = {component: [] for component in request.components}

    def visit(component: str, layer: int, activations: Tensor) -> Tensor:
        if activations.shape[1:-1] != inputs["input_ids"].shape[1:]:
            raise unreadable(module, NOT_ONE_VECTOR)
        flat = rearrange(activations, "batch token width -> (batch token) width")
        if (component, layer) in edits_at:
            flat = _edited(flat, edits_at[component, layer])
        if component in captured:
            captured[component].append(flat.index_select(0, read.to(flat.device)))
        return flat.view_as(activations)

    edited_components = [edit.component for edit in request.edits]
    with ExitStack() as hooks:
        for component in dict.fromkeys([*captured, *edited_components]):
            hooks.enter_context(watching(module, blocks, component, partial(visit, component)))
        hooks.enter_context(logits_only_at(module, predict))
        output = module(**inputs)

    if not captured:
        return Pass(torch.empty(0), output.logits[0], output)
    if RESID in captured and len(captured[RESID]) != len(blocks) + 1:
        raise unreadable(module, NOT_ONCE_EACH)
    activations = _side_by_side(list(captured.values()), device)
    # On the device, where it takes a fraction of the time.
    _require_finite(activations)
    return Pass(activations.cpu(), output.logits[0], output)


def _by_site(edits: Edits, device: torch.device) -> dict[tuple[str, int], dict[Edit, Tensor]]:
    """Group edits by component and layer, each with [token, 2] indices and positions."""
    # One copy to the device, however many edits there are.
    every_token = list(chain.from_iterable(edits.values()))
    on_device = sent_indices(every_token, device).view(-1, 2)
    by_edit = on_device.split([len(tokens) for tokens in edits.values()])
    by_site: dict[tuple[str, int], dict[Edit, Tensor]] = defaultdict(dict)
    for edit, tokens in zip(edits, by_edit, strict=True):
        by_site[edit.component, edit.layer][edit] = tokens
    return by_site


def _edited(activations: Tensor, edits: dict[Edit, Tensor]) -> Tensor:
    """A copy of [token, width] `activations`, with the edits applied in order."""
    edited = activations.clone()
    for edit, tokens in edits.items():
        indices, positions = tokens.to(edited.device).unbind(1)
        edited[indices] = edit.apply(edited[indices], positions).to(edited.dtype)
    return edited


def _side_by_side(components: list[list[Tensor]], device: torch.device) -> Tensor:
    """Join each component's [read, width] layers into one [layer, read, all widths] tensor."""
    layer_count = max(map(len, components))
    stacks = []
    for component in components:
        layers = [layer.to(device) for layer in component]
        # The stream has one layer more than any other component.
        while len(layers) < layer_count:
            layers.append(torch.zeros_like(layers[0]))
        stacks.append(torch.stack(layers))
    return torch.cat(stacks, dim=-1) if len(stacks) > 1 else stacks[0]


def _require_finite(activations: Tensor) -> None:
    is_finite = activations.isfinite().flatten(1).all(dim=1).tolist()  # [layer]
    if not all(is_finite):
        raise NonFiniteError(f"layer {is_finite.index(False)}")

"""Components: the residual stream, and what attention, MLPs, heads and neurons put into it.

Each is a [batch, token, width] tensor at every block. The heads lie side by side in theirs.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.models.structure import find_blocks, layer_configs, residual_of, with_residual
from arithlens.models.sublayers import Sublayer, find_sublayers, has_matrices, traced_sublayers
from arithlens.sites import ATTN, COMPONENTS, HEAD, MLP, NEURON, RESID

SUBLAYER_OF = {ATTN: ATTN, HEAD: ATTN, MLP: MLP, NEURON: MLP}
_CALLED = {ATTN: "attention", MLP: "MLP"}
Visit = Callable[[int, Tensor], Tensor]
"""Takes a layer and its activations, and returns those that the model goes on with."""


def shape_of(module: PreTrainedModel, component: str) -> tuple[int, ...]:
    """The shape of one token's activations of `component`. `module` needs no weights."""
    if component not in COMPONENTS:
        raise ArithlensError(f"A component is one of {', '.join(COMPONENTS)}, not {component!r}.")
    config = module.config.get_text_config()
    if component == RESID:
        return (config.hidden_size,)
    blocks = find_blocks(module)
    by_block = [find_sublayers(block, config.hidden_size) for block in blocks]
    sublayers = _holders(module, component, by_block)
    if component in (ATTN, MLP):
        return (config.hidden_size,)
    widths = {sublayer.width for sublayer in sublayers}
    if len(widths) > 1:
        raise _lacks(module, component, f"its blocks differ in the width of their {component}s")
    (width,) = widths
    if component == NEURON:
        return (width,)
    attentions = [
        block.get_submodule(sublayer.name)
        for block, sublayer in zip(blocks, sublayers, strict=True)
    ]
    if len({type(attention) for attention in attentions}) > 1:
        raise _lacks(module, component, "its blocks have different kinds of attention")
    # A config that also describes an encoder counts that one's heads.
    in_config = getattr(layer_configs(config)[0], "num_attention_heads", 0)
    heads = getattr(attentions[0], "num_heads", None) or in_config
    if not heads or width % heads:
        raise _lacks(module, component, "its attention is not divided into heads")
    return (heads, width // heads)


def sublayers_of(module: PreTrainedModel, component: str) -> list[Sublayer]:
    """The sublayer that holds `component` in each block. Raises if the model lacks it."""
    sublayers = _holders(module, component, traced_sublayers(module))
    if component in (ATTN, MLP) and not all(sublayer.route for sublayer in sublayers):
        reason = f"the output of its {_CALLED[component]} is not simply added to the stream"
        raise _lacks(module, component, reason)
    return sublayers


def require_component(module: PreTrainedModel, component: str) -> None:
    """Refuse a model in whose blocks `component` cannot be watched."""
    sublayers_of(module, component)


def _holders(
    module: PreTrainedModel, component: str, by_block: list[dict[str, Sublayer]]
) -> list[Sublayer]:
    kind = SUBLAYER_OF[component]
    if not all(kind in sublayers for sublayers in by_block):
        raise _lacks(module, component, f"not every block has one {_CALLED[kind]} module")
    holders = [sublayers[kind] for sublayers in by_block]
    if component != kind and not all(sublayer.projection for sublayer in holders):
        reason = f"its {_CALLED[kind]} does not always end in one projection of its {component}s"
        raise _lacks(module, component, reason)
    return holders


def require_direct_path(module: PreTrainedModel, component: str) -> None:
    """A direct effect takes what a component adds at one token to reach the end unchanged."""
    if component == RESID:
        return
    for block, sublayer in zip(find_blocks(module), sublayers_of(module, component), strict=True):
        after = map(block.get_submodule, sublayer.route[1:])
        if not sublayer.is_direct or any(map(has_matrices, after)):
            raise ArithlensError(
                f"This {module.config.model_type} model has no direct effects: its blocks do more "
                "than add the outputs of attention and an MLP to the stream. Take the total effect."
            )


def _lacks(module: PreTrainedModel, component: str, reason: str) -> ArithlensError:
    return ArithlensError(
        f"This {module.config.model_type} model has no component {component}: {reason}. "
        "Take the component resid."
    )


@contextmanager
def watching(
    module: PreTrainedModel, blocks: nn.ModuleList, component: str, visit: Visit
) -> Iterator[None]:
    """Within it, every forward pass calls `visit` at each layer of `component`."""
    with ExitStack() as hooks:
        for handle in watch(module, blocks, component, visit):
            hooks.enter_context(handle)
        yield


def watch(
    module: PreTrainedModel, blocks: nn.ModuleList, component: str, visit: Visit
) -> list[RemovableHandle]:
    """Have `visit` called at each layer of `component`, until the handles are removed."""
    if component == RESID:
        handles = [blocks[0].register_forward_pre_hook(partial(at_input, visit, 0))]
        for layer, block in enumerate(blocks, start=1):
            handles.append(block.register_forward_hook(partial(at_output, visit, layer)))
        return handles
    handles = []
    sublayers = sublayers_of(module, component)
    for layer, (block, sublayer) in enumerate(zip(blocks, sublayers, strict=True)):
        visit_here = visit
        if sublayer.is_flat:
            visit_here = _Unflattened(visit)
            attention = block.get_submodule(traced_sublayers(module)[layer][ATTN].name)
            handles.append(attention.register_forward_hook(visit_here.take_shape))
        if sublayer.projection and component in (HEAD, NEURON):
            last = block.get_submodule(sublayer.projection)
            handles.append(last.register_forward_pre_hook(partial(at_input, visit_here, layer)))
        else:
            last = block.get_submodule(sublayer.route[-1])
            as_added = partial(_as_added, visit_here, sublayer.scale)
            handles.append(last.register_forward_hook(partial(at_output, as_added, layer)))
    return handles


class _Unflattened:
    """A visit for a block that merges rows and tokens into one axis after its attention."""

    def __init__(self, visit: Visit):
        self._visit = visit
        self._shape: tuple[int, ...] = ()

    def take_shape(self, attention: nn.Module, args: Any, output: Any) -> None:
        self._shape = residual_of(output).shape[:2]

    def __call__(self, layer: int, activations: Tensor) -> Tensor:
        if activations.ndim != 2:
            return self._visit(layer, activations)
        return self._visit(layer, activations.unflatten(0, self._shape)).flatten(0, 1)


def _as_added(visit: Visit, scale: float, layer: int, output: Tensor) -> Tensor:
    """Visit a sublayer's output at the size at which it joins the stream."""
    if scale == 1:
        # Some blocks add to it in place, which would change what the visitor has kept.
        return visit(layer, output).clone()
    added = scale * output
    # Only the change is divided, so that an output that is left alone is not rounded again.
    return output + (visit(layer, added.clone()) - added) / scale


def at_input(visit: Visit, layer: int, part: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A forward pre-hook, once `visit` and `layer` are bound, that visits the first input."""
    return (visit(layer, args[0]), *args[1:])


def at_output(visit: Visit, layer: int, part: nn.Module, args: Any, output: Any) -> Any:
    """A forward hook, once `visit` and `layer` are bound, that visits the first output."""
    return with_residual(output, visit(layer, residual_of(output)))


def written(block: nn.Module, sublayer: Sublayer, inputs: Tensor) -> Tensor:
    """What the sublayer adds to the stream, given the activations of its heads or neurons."""
    if sublayer.projection:
        inputs = block.get_submodule(sublayer.projection)(inputs)
    for name in sublayer.route[1:]:
        inputs = block.get_submodule(name)(inputs)
    return sublayer.scale * inputs

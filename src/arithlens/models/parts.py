"""A model's weights cut into parts, and one model's parts put into another for a while.

The modules that run before the first block are `embed`, and those after the last are `unembed`. A
head that shares its matrix with the embedding goes with `embed`. Within a block, all that runs
until attention's output joins the stream is `attn`, and the rest is `mlp`.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from arithlens.models.components import sublayers_of
from arithlens.models.sample import sample_calls, sample_logits
from arithlens.models.structure import find_blocks
from arithlens.sites import ATTN, EMBED, MLP, UNEMBED, Part

Paths = dict[Part, list[str]]
"""For each part in the order of the model, the names of its modules and loose tensors."""


def parts_in_order(blocks: int) -> list[Part]:
    parts = [Part(EMBED)]
    for block in range(blocks):
        parts += [Part(ATTN, block), Part(MLP, block)]
    return [*parts, Part(UNEMBED)]


def has_tied_head(module: PreTrainedModel) -> bool:
    """An adapter on either end changes that end alone, and so unties the two."""
    ends = module.get_input_embeddings(), module.get_output_embeddings()
    if any(type(end).__module__.startswith("peft.") for end in ends):
        return False
    embedding, head = (end.get_parameter("weight") for end in ends)
    if head.is_meta or embedding.is_meta:
        return bool(getattr(module.config, "tie_word_embeddings", False))
    return head.data_ptr() == embedding.data_ptr()


def find_paths(module: PreTrainedModel, is_tied: bool) -> Paths:
    blocks = find_blocks(module)
    name_of = {part: name for name, part in module.named_modules()}
    paths: Paths = {part: [] for part in parts_in_order(len(blocks))}

    before, after = _around_blocks(module, blocks)
    head = module.get_output_embeddings()
    for outer in after:
        holds_head = any(part is head for part in outer.modules())
        paths[Part(EMBED if is_tied and holds_head else UNEMBED)].append(name_of[outer])
    paths[Part(EMBED)][:0] = [name_of[outer] for outer in before]

    attentions = sublayers_of(module, ATTN)
    for index, (block, calls) in enumerate(zip(blocks, sample_calls(module), strict=True)):
        children = [name for name in calls if name and "." not in name]
        last_of_attention = attentions[index].route[-1].partition(".")[0]
        of_attention = children[: children.index(last_of_attention) + 1]
        for name in _weighted_members(block):
            part = Part(ATTN if name in of_attention else MLP, index)
            paths[part].append(f"{name_of[block]}.{name}")
    return paths


@contextmanager
def grafted(host: nn.Module, donor: nn.Module, paths: Iterable[str]) -> Iterator[None]:
    """Within it, `host` runs with the donor's own modules at `paths`. No weight is copied."""
    with ExitStack() as undo:
        for path in paths:
            owner_path, _, name = path.rpartition(".")
            owner = host.get_submodule(owner_path)
            # Noted first, so that an interrupt between the two lines leaves nothing behind.
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, member_at(donor, path))
        yield


def member_at(module: nn.Module, path: str) -> Any:
    """The module or tensor of that name."""
    owner_path, _, name = path.rpartition(".")
    return getattr(module.get_submodule(owner_path), name)


def _weighted_members(block: nn.Module) -> list[str]:
    """Its children that have weights, and its own tensors."""
    children = [name for name, child in block.named_children() if _has_weights(child)]
    tensors = [*block.named_parameters(recurse=False), *block.named_buffers(recurse=False)]
    return children + [name for name, _ in tensors]


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _around_blocks(
    module: PreTrainedModel, blocks: nn.ModuleList
) -> tuple[list[nn.Module], list[nn.Module]]:
    """The modules with weights that a text goes through before the blocks, and after them."""
    called: list[nn.Module] = []

    def note_call(outer: nn.Module, part: nn.Module, args: Any) -> None:
        if outer not in called:
            called.append(outer)

    with ExitStack() as hooks:
        for outer in [*_beside(blocks, module), blocks[0]]:
            for part in outer.modules():
                hooks.enter_context(part.register_forward_pre_hook(partial(note_call, outer)))
        sample_logits(module)
    first_block = called.index(blocks[0])
    return called[:first_block], called[first_block + 1 :]


def _beside(blocks: nn.ModuleList, owner: nn.Module) -> Iterator[nn.Module]:
    """The largest modules within `owner` that have weights, and hold none of the blocks."""
    for child in owner.children():
        if child is blocks:
            continue
        if any(part is blocks for part in child.modules()):
            yield from _beside(blocks, child)
        elif _has_weights(child):
            yield child

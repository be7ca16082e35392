"""Pairs of small models that differ in known parts, and the plain way to graft them."""

import copy
import re

import torch

from arithlens.models.tiny import tiny_tokenizer
from arithlens.sites import Part

# Written out for each family, so that nothing here rests on how arithlens finds the parts.
_OF_ATTENTION = {
    "llama": ("input_layernorm", "self_attn"),
    "qwen3": ("input_layernorm", "self_attn"),
    "qwen3_moe": ("input_layernorm", "self_attn"),
    "gemma2": ("input_layernorm", "self_attn", "post_attention_layernorm"),
    "olmo2": ("self_attn", "post_attention_layernorm"),
    "gpt2": ("ln_1", "attn"),
    "gpt_neox": ("input_layernorm", "attention"),
    "bloom": ("input_layernorm", "self_attention"),
}


def part_of(module, name):
    if in_block := re.search(r"\.(?:layers|h)\.(\d+)\.(\w+)", name):
        is_attention = in_block[2] in _OF_ATTENTION[module.config.model_type]
        return Part("attn" if is_attention else "mlp", int(in_block[1]))
    return Part("embed" if re.search("embed_tokens|embed_in|wte|wpe|word_emb", name) else "unembed")


@torch.no_grad()
def moved(base, parts=None, size=0.1, seed=1):
    """A copy of `base` with noise added to some parts, or to all."""
    tuned = copy.deepcopy(base)
    generator = torch.Generator().manual_seed(seed)
    for name, weight in tuned.named_parameters():
        if parts is None or part_of(tuned, name) in parts:
            weight += size * torch.randn(weight.shape, generator=generator)
    return tuned


@torch.no_grad()
def swapped(base, tuned, parts):
    """A copy of `base` with the tuned weights of `parts`. A tied head follows its embedding."""
    hybrid = copy.deepcopy(base)
    for name, weight in hybrid.named_parameters():
        if part_of(hybrid, name) in parts:
            weight.copy_(tuned.get_parameter(name))
    return hybrid


def saved(module, folder, tokenizer=None):
    module.save_pretrained(folder)
    (tokenizer or tiny_tokenizer()).save_pretrained(folder)
    return str(folder)


def keen_on_digits(base, parts, seed=0):
    """A copy in which only `parts` were trained, for a few steps, to write a space and digits."""
    tuned = copy.deepcopy(base)
    weights = [weight for name, weight in tuned.named_parameters() if part_of(tuned, name) in parts]
    draws = torch.randint(10, 100, (32, 2), generator=torch.Generator().manual_seed(seed)).tolist()
    texts = [f"{a} + {b} = {a + b}"[:12] for a, b in draws]
    ids = torch.tensor([tiny_tokenizer().encode(text) for text in texts])
    labels = ids.masked_fill(torch.arange(12) < 9, -100)
    optimizer = torch.optim.Adam(weights, 0.03)
    with torch.enable_grad():
        for _ in range(15):
            tuned.zero_grad()
            tuned(ids, labels=labels).loss.backward()
            optimizer.step()
    return tuned

"""Capture, decoding and patching on a GPU: speed and memory beside TransformerLens.

The model has Gemma-2-9B's shape and random weights, which are made on the GPU. Nothing is
downloaded.
"""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from capture import bridge_capture, equal_length_batches, sign_prompts
from patching import cells
from scale import GEMMA_2_9B
from timing import describe_machine, race
from torch import Tensor
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers import AutoModelForCausalLM, Gemma2Config

from arithlens.causal.patching import patch
from arithlens.datasets.pairs import Pair, Side
from arithlens.engine.engine import Engine
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.rows import Decoding, Row
from arithlens.engine.trials import shares_prefixes
from arithlens.models.devices import place_of
from arithlens.models.loading import LanguageModel
from arithlens.models.memory_budget import free_memory
from arithlens.models.placement import Placement
from arithlens.models.source import ModelSource
from arithlens.models.tokens import Tokens
from arithlens.sites import Site

BATCH, NEW_TOKENS = 128, 8
NEEDED_BYTES = 23 * 10**9
READOUT = LogitDifference(frozenset({0}), frozenset(range(1, 11)))


def tokenised(texts: list[str]) -> list[Tokens]:
    """A token for each word, digit and run of symbols. Gemma's own tokenizer is gated."""
    ids: dict[str, int] = {}
    pieces = (re.findall(r" ?[A-Za-z]+|\d| ?[^\w\s]+|\s+", text) for text in texts)
    return [tuple(ids.setdefault(piece, len(ids) + 2) for piece in row) for row in pieces]


def our_capture(module: Any, prompts: list[Tokens]) -> np.ndarray:
    rows = [Row(prompt, (len(prompt) - 1,)) for prompt in prompts]
    return Engine(module).run(rows).activations[:, :, 0].float().numpy().swapaxes(0, 1)


def our_decoding(module: Any, prompts: list[Tokens]) -> np.ndarray:
    return np.array(Engine(module).run([*map(Row, prompts)], Decoding(NEW_TOKENS)).continuations)


def our_patching(module: Any, own: Tokens, source: Tokens) -> np.ndarray:
    model = LanguageModel(ModelSource("random", "random", None, module.config, None, ""))
    vars(model).update(module=module, placement=Placement(place_of(module.device)))
    sites = [Site(k, t) for t in range(len(own)) for k in range(model.layers)]
    effects = patch(model, [Pair(Side(own), Side(source), READOUT)], sites).effects
    return effects.reshape(-1, model.layers).T


@torch.inference_mode()
def bridge_decoding(bridge: Any, prompts: list[Tokens]) -> np.ndarray:
    tokens = np.empty((len(prompts), NEW_TOKENS), np.int64)
    for rows, ids in equal_length_batches(prompts, BATCH):
        greedy = {"do_sample": False, "stop_at_eos": False, "verbose": False}
        written = bridge.generate(ids.to(bridge.cfg.device), max_new_tokens=NEW_TOKENS, **greedy)
        tokens[rows] = written[:, -NEW_TOKENS:].cpu()
    return tokens


@torch.inference_mode()
def bridge_patching(bridge: Any, own: Tokens, source: Tokens) -> np.ndarray:
    """A full pass per cell, in batches, with logits at the last token only."""
    depth, ids = bridge.cfg.n_layers, torch.tensor([own, source], device=bridge.cfg.device)
    names = ["blocks.0.hook_in", *(f"blocks.{i}.hook_out" for i in range(depth))]
    logits, given = bridge.run_with_cache(ids, names_filter=names, logits_to_keep=1)
    clean, wanted = READOUT(logits[0, -1]), cells(own, source, depth + 1)
    changes = np.zeros((depth + 1, len(own)))

    def put(rows: Tensor, tokens: Tensor, residual: Tensor, hook: Any) -> None:
        residual[rows, tokens] = given[hook.name][1, tokens]

    for start in range(0, len(wanted), BATCH):
        layers, tokens = np.array(wanted[start : start + BATCH]).T
        hooks = []
        for layer in set(layers):
            rows = np.flatnonzero(layers == layer)
            at = torch.tensor(np.stack([rows, tokens[rows]]), device=ids.device)
            hooks.append((names[layer], partial(put, *at)))
        batch = ids[:1].expand(len(layers), -1)
        logits = bridge.run_with_hooks(batch, fwd_hooks=hooks, logits_to_keep=1)
        changes[layers, tokens] = (READOUT(logits[:, -1]) - clean).cpu()
    return changes


def measured(work: Callable[[], np.ndarray], rounds: int) -> tuple[float, str, np.ndarray]:
    """Median seconds after a first run, the peak of GPU memory, and the result."""
    work()
    if on_gpu := torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    seconds, results = race({"": work}, rounds)
    peak = f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if on_gpu else "–"
    return seconds[""], peak, results[""]


def compare(shape: dict[str, int], device: str, dtype: torch.dtype, rounds: int) -> list[list[str]]:
    """The rows of the table. A bridge rewrites the model, so ours runs first on the same one."""
    torch.manual_seed(0)
    with torch.device(device):
        config = Gemma2Config(**shape)
        module = AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="eager")
    prompts = tokenised(sign_prompts())
    # 0 - 1 and 1 - 0, in the second template.
    own, source = prompts[90], prompts[99]
    path = "" if shares_prefixes(module.eval(), 100) else " (prefixes not shared)"
    ours = [
        measured(work, rounds)
        for work in (
            partial(our_capture, module, prompts),
            partial(our_decoding, module, prompts),
            partial(our_patching, module, own, source),
        )
    ]
    bridge = build_bridge_from_module(module, type(module).__name__, hf_config=config).eval()
    theirs = [
        measured(work, rounds)
        for work in (
            partial(bridge_capture, bridge, prompts, BATCH),
            partial(bridge_decoding, bridge, prompts),
            partial(bridge_patching, bridge, own, source),
        )
    ]
    differences: dict[str, Callable[[Any, Any], str]] = {
        "Capture": lambda a, b: f"{np.linalg.norm(a - b) / np.linalg.norm(b):.0e} relative",
        "Decoding": lambda a, b: f"{(a != b).any(axis=1).mean():.0%} of texts",
        "Patching": lambda a, b: f"{abs(a - b).max():.0e} nats",
    }
    rows = []
    for (work, differ), mine, other in zip(differences.items(), ours, theirs, strict=True):
        times = [f"{other[0]:.2f} s", f"{mine[0]:.2f} s", f"{other[0] / mine[0]:.1f}×"]
        rows.append([work + path, *times, other[1], mine[1], differ(mine[2], other[2])])
    return rows


def as_table(rows: list[list[str]]) -> str:
    header = ["Work", "TransformerLens", "arithlens", "Ratio", "Their peak", "Ours", "Difference"]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=GEMMA_2_9B["num_hidden_layers"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(f"No GPU: torch {torch.__version__} sees no CUDA device, so nothing was timed.")
    if options.blocks == parser.get_default("blocks") and free_memory(0) < NEEDED_BYTES:
        sys.exit("The timings need 23 GB of GPU memory. With less, pass --blocks 8.")
    shape = GEMMA_2_9B | {"num_hidden_layers": options.blocks}
    print(f"{describe_machine()}; {options.blocks} blocks in bfloat16")
    print(as_table(compare(shape, "cuda", torch.bfloat16, options.rounds)))


if __name__ == "__main__":
    main()

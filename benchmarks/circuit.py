"""Every head of GPT-2 on greater-than, beside TransformerLens and a tuned loop of one pass a head.

Attribution is timed in forward passes. `--memory` measures peak memory instead.
"""

import argparse
import os
import resource
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any
from unittest import mock

import numpy as np
import torch
from timing import describe_machine, race
from torch import Tensor
from transformer_lens.patching import get_act_patch_attn_head_out_all_pos

import arithlens
from arithlens.causal.attribution import attribute
from arithlens.causal.patching import patch
from arithlens.datasets.pairs import Pair
from arithlens.engine.kernels import fast_linear_layers
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.sites import SiteGrid
from arithlens.studies.common.greater_than import greater_than

BLOCKS = HEADS = 12
D_MODEL, D_HEAD, NEURONS = 768, 64, 3072
ALL = slice(None)


def pairs_for(model: LanguageModel, count: int) -> list[Pair]:
    return greater_than(model.tokenizer, count, seed=0)


def tokens_of(pairs: list[Pair], device: Any = None) -> tuple[Tensor, Tensor]:
    """The bases and the sources."""
    bases = torch.tensor([pair.base.tokens for pair in pairs], device=device)
    return bases, torch.tensor([pair.source.tokens for pair in pairs], device=device)


def mean_readout(pairs: list[Pair], logits: Tensor) -> Tensor:
    return torch.stack([p.readout(row) for p, row in zip(pairs, logits, strict=True)]).mean()


def last_logits(module: Any, tokens: Tensor) -> Tensor:
    return module(tokens, use_cache=False, logits_to_keep=1).logits[:, -1]


@torch.inference_mode()
def tuned_loop(module: Any, pairs: list[Pair], positions: int | slice) -> np.ndarray:
    """All pairs in one batch, one hook a pass, SDPA, and logits at the last token only."""
    bases, sources = tokens_of(pairs, module.device)
    projections, given = [block.attn.c_proj for block in module.transformer.h], []
    with ExitStack() as hooks:
        for each in projections:
            hooks.enter_context(each.register_forward_pre_hook(lambda _, z: given.append(z[0])))
        last_logits(module, sources)

    def put(block: int, columns: slice, _: Any, args: tuple[Tensor]) -> None:
        args[0][:, positions, columns] = given[block][:, positions, columns]

    found = []
    for block, head in product(range(BLOCKS), range(HEADS)):
        hook = partial(put, block, slice(head * D_HEAD, (head + 1) * D_HEAD))
        with projections[block].register_forward_pre_hook(hook):
            found.append(mean_readout(pairs, last_logits(module, bases)))
    return torch.stack(found).cpu().numpy()


@torch.no_grad()
def transformer_lens(bridge: Any, pairs: list[Pair]) -> np.ndarray:
    bases, sources = tokens_of(pairs)
    _, given = bridge.run_with_cache(
        sources, names_filter=lambda name: "hook_z" in name or "o.hook_in" in name
    )
    found = get_act_patch_attn_head_out_all_pos(
        bridge, bases, given, lambda logits: mean_readout(pairs, logits[:, -1])
    )
    return found.flatten().cpu().numpy()


def ours(model: LanguageModel, pairs: list[Pair], positions: int | slice) -> np.ndarray:
    found = patch(model, pairs, list(SiteGrid("head", BLOCKS, [positions], HEADS)))
    return (found.effects + found.base[:, None]).mean(0)


def least_seconds(model: LanguageModel, pairs: list[Pair], tokens: int) -> float:
    """The products that a patch must redo, at the rate of one large product on our kernel."""
    block, head = 12 * D_MODEL**2, model.module.lm_head.weight.numel()
    # The patched block's projection and MLP, then whole blocks; in the last, only keys and values.
    ends = [9 * D_MODEL**2 + later * block for later in range(BLOCKS)]
    others = [max(0, work - 10 * D_MODEL**2) for work in ends]
    work = len(pairs) * HEADS * (sum(ends) + (tokens - 1) * sum(others) + BLOCKS * head)
    layer, inputs = (
        torch.nn.Linear(D_MODEL, NEURONS).to(model.device),
        torch.randn(1536, D_MODEL, device=model.device),
    )
    with fast_linear_layers(layer), torch.no_grad():
        seconds, _ = race({"product": partial(layer, inputs)}, 21)
    return work / (1536 * D_MODEL * NEURONS) * seconds["product"]


def speed(count: int, rounds: int) -> None:
    model = LanguageModel(find_model("gpt2"))
    pairs, module = pairs_for(model, count), model.module
    bridge = arithlens.load_model("gpt2").to_bridge()
    ours(model, pairs[:1], -1)
    print(f"{count} pairs of {len(pairs[0].source.tokens)} tokens")
    print("| Tokens | TransformerLens | Loop | arithlens | Ratio | Same kernels | Least | Error |")
    print("|---|---|---|---|---|---|---|---|")
    on_mkl = mock.patch.dict(os.environ, ARITHLENS_ONEDNN="0")(ours)
    for name, positions, tokens in (("all", ALL, 5), ("last", -1, 1)):
        contenders = {
            "loop": partial(tuned_loop, module, pairs, positions),
            "ours": partial(ours, model, pairs, positions),
            "same": partial(on_mkl, model, pairs, positions),
        }
        if name == "all":
            contenders["lens"] = partial(transformer_lens, bridge, pairs)
        seconds, found = race(contenders, rounds)
        rival = min(seconds["loop"], seconds.get("lens", np.inf))
        lens = f"{seconds['lens']:.1f} s" if "lens" in seconds else "–"
        print(
            f"| {name} | {lens} | {seconds['loop']:.1f} s | {seconds['ours']:.1f} s "
            f"| {rival / seconds['ours']:.1f}× | {rival / seconds['same']:.1f}× "
            f"| {least_seconds(model, pairs, tokens):.1f} s "
            f"| {max(abs(each - found['ours']).max() for each in found.values()):.0e} |",
            flush=True,
        )

    sizes = {"head": HEADS, "mlp": 1, "neuron": NEURONS}
    grids = [SiteGrid(name, BLOCKS, [ALL], size) for name, size in sizes.items()]
    bases, _ = tokens_of(pairs, module.device)
    estimate = partial(attribute, model, pairs, grids)
    contenders = {
        "forward": torch.inference_mode()(partial(last_logits, module, bases)),
        "ours": estimate,
        "same": mock.patch.dict(os.environ, ARITHLENS_ONEDNN="0")(estimate),
    }
    seconds, _ = race(contenders, 5 * rounds)
    passes, same = (seconds[name] / seconds["forward"] for name in ("ours", "same"))
    print(
        f"Attribution of {sum(map(len, grids)):,} sites: {passes:.1f} forward passes, or "
        f"{same:.1f} on the same kernels"
    )


def peak(count: int, sites: int) -> None:
    model = LanguageModel(find_model("gpt2"), "cpu")
    grid = SiteGrid("neuron", BLOCKS, [-1], NEURONS)
    patch(
        model, pairs_for(model, count), [grid[place * len(grid) // sites] for place in range(sites)]
    )
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"| {count} | {sites:,} | {most / 1e9:.2f} GB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--peak", type=int, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peak:
        peak(*options.peak)
        return
    print(describe_machine())
    if not options.memory:
        speed(options.pairs, options.rounds)
        return
    print("| Pairs | Sites | Peak memory |\n|---|---|---|", flush=True)
    for sizes in ((40, 24), (400, 24), (40, 240), (4, 240), (4, 2400)):
        subprocess.run([sys.executable, __file__, "--peak", *map(str, sizes)], check=True)


if __name__ == "__main__":
    main()

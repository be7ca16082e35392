"""The layer × token maps of four prompts, beside a full forward pass for each cell."""

import argparse
import os
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from timing import describe_machine, race
from torch import Tensor

from arithlens.causal.patching import patch, positions_that_matter
from arithlens.datasets.formats import find_templates
from arithlens.datasets.pairs import Pair, Side
from arithlens.datasets.problems import both_orders
from arithlens.datasets.subtraction import difference
from arithlens.engine.rows import Row
from arithlens.engine.tree import shared_length
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.models.structure import find_blocks
from arithlens.models.tokens import Tokens
from arithlens.sites import Site
from arithlens.studies.common.subtraction.sign_token import at_the_sign
from arithlens.tasks.asking import Asking

BATCH = 32


@torch.inference_mode()
def forward(module: Any, tokens: Tensor, visit: Any) -> Tensor:
    """Last-token logits. `visit(layer, residual)` may change the residual in place."""
    blocks = find_blocks(module)
    with ExitStack() as hooks:
        hooks.enter_context(blocks[0].register_forward_pre_hook(lambda _, args: visit(0, args[0])))
        for layer, block in enumerate(blocks, start=1):
            hook = partial(lambda layer, _, args, out: visit(layer, out), layer)
            hooks.enter_context(block.register_forward_hook(hook))
        return module(tokens.to(module.device), use_cache=False, logits_to_keep=1).logits[:, -1]


def cells(base: Tokens, source: Tokens, layers: int) -> list[tuple[int, int]]:
    """The (layer, token) cells at which a patch can matter."""
    every_token = [Site(layer, slice(None)) for layer in range(layers)]
    first = shared_length(base, source)
    by_layer = [positions_that_matter(site, len(base), first, layers) for site in every_token]
    return [(k, t) for t in range(len(base)) for k, own in enumerate(by_layer) if t in own]


def full_passes(module: Any, prompt: Row, source: Row, layers: int) -> np.ndarray:
    """The same cells as ours, in batches, with logits at the last token only."""
    given: dict[int, Tensor] = {}
    forward(module, torch.tensor([source.tokens]), lambda k, x: given.update({k: x[0].clone()}))
    clean = prompt.readout(forward(module, torch.tensor([prompt.tokens]), lambda *_: None))
    wanted = cells(prompt.tokens, source.tokens, layers)
    changes = np.zeros((layers, len(prompt.tokens)))
    for start in range(0, len(wanted), BATCH):
        batch = wanted[start : start + BATCH]

        def put(layer: int, residual: Tensor, batch: Any = batch) -> None:
            for row, (at, token) in enumerate(batch):
                if at == layer:
                    residual[row, token] = given[layer][token]

        logits = forward(module, torch.tensor([prompt.tokens] * len(batch)), put)
        changes[*zip(*batch, strict=True)] = (prompt.readout(logits) - clean).cpu()
    return changes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(describe_machine())
    print("| Template | Tokens | Cells | Full passes | arithlens | Ratio | Same kernels | Error |")
    print("|---|---|---|---|---|---|---|---|")
    model = LanguageModel(find_model(options.model))
    operands = both_orders([(3, 8), (2, 6)])
    module, layers = model.module, model.layers

    def ours(bases: list[Row], sources: list[Row]) -> np.ndarray:
        sites = [Site(k, t) for k in range(layers) for t in range(len(bases[0].tokens))]
        pairs = [
            Pair(Side(base.tokens), Side(source.tokens), base.readout)
            for base, source in zip(bases, sources, strict=True)
        ]
        return patch(model, pairs, sites).effects.reshape(len(bases), layers, -1)

    def full(bases: list[Row], sources: list[Row]) -> np.ndarray:
        return np.array(
            [full_passes(module, *pair, layers) for pair in zip(bases, sources, strict=True)]
        )

    on_mkl = mock.patch.dict(os.environ, ARITHLENS_ONEDNN="0")(ours)
    for template in "21":
        task = at_the_sign(
            Asking(model.source, find_templates([template])).task(difference, operands)
        )
        bases = task.rows(read_out=True)
        sources = [bases[row ^ 1] for row in range(len(bases))]
        ours(bases[:1], bases[:1])
        contenders = {"full": full, "ours": ours, "same": on_mkl}
        asked = {name: partial(each, bases, sources) for name, each in contenders.items()}
        seconds, maps = race(asked, options.rounds)
        print(
            f"| {template} | {len(bases[0].tokens)} "
            f"| {len(cells(bases[0].tokens, sources[0].tokens, layers))} "
            f"| {seconds['full']:.1f} s | {seconds['ours']:.1f} s "
            f"| {seconds['full'] / seconds['ours']:.1f}× "
            f"| {seconds['full'] / seconds['same']:.1f}× "
            f"| {abs(maps['full'] - maps['ours']).max():.0e} nats |",
            flush=True,
        )


if __name__ == "__main__":
    main()

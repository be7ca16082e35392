"""Asking the model to use a step: interchange intervention training (Geiger et al., 2022).

A model can hold a step and still work out later digits without it. So within the directions that
hold the step, a base takes a source's activations, and is to write the algorithm's answer for that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from einops import einsum
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.answer_loss import Example, as_rows
from arithlens.engine.forward import logits_only_at
from arithlens.engine.tree import Indices
from arithlens.models.components import watch
from arithlens.models.linear import float32_head
from arithlens.models.structure import find_blocks
from arithlens.runs import ranks
from arithlens.sites import RESID
from arithlens.training.step_losses import StepLosses

Counterfactuals = Callable[[str, Indices, Indices], list[Example | None]]
"""For a step, and the rows of bases and sources: each base with its changed answer, if any."""


@dataclass(frozen=True)
class _Swap:
    step: int
    base: Example
    """With the answer that it should write after the interchange."""
    source: Example


class InterchangeLoss:
    """For those of `held.steps` that are interchanged, which all have one layer."""

    def __init__(self, held: StepLosses, counterfactuals: Counterfactuals, seed: int):
        self._held = held
        self._counterfactuals = counterfactuals
        self._seed = seed
        self._steps = [index for index, step in enumerate(held.steps) if step.is_interchanged]
        self._layer = held.steps[self._steps[0]].layer
        self._bases = torch.linalg.qr(held.heads.mT).Q  # [step, d_model, rank]

    def __call__(
        self, model: nn.Module, module: PreTrainedModel, batch: Sequence[Example]
    ) -> Tensor:
        """The mean cross-entropy over the changed answers, of which each process takes a share."""
        swaps = self._swaps(batch)
        own = swaps[ranks.rank() :: ranks.count()]
        # Gradients are averaged over processes, and one with no share still takes part.
        weight = ranks.count() * bool(own) / sum(len(swap.base.answer) for swap in swaps)
        return weight * self._summed_loss(model, module, own or swaps[:1])

    def _swaps(self, batch: Sequence[Example]) -> list[_Swap]:
        """Drawn from the batch alone, so that a resumed run or another process draws the same."""
        rows = np.array([self._held.row_of[example] for example in batch])
        rng = np.random.default_rng([self._seed, *rows])
        bases = np.arange(max(1, len(batch) // 2))
        sources = len(batch) - 1 - bases
        steps = rng.choice(self._steps, len(bases))
        swaps = []
        for step in self._steps:
            base, source = bases[steps == step], sources[steps == step]
            changed = self._counterfactuals(self._held.steps[step].name, rows[base], rows[source])
            for own, other, example in zip(base, source, changed, strict=True):
                # With no such answer, the base is its own source and nothing changes.
                swaps.append(_Swap(step, example or batch[own], batch[other if example else own]))
        return swaps

    def _summed_loss(self, model: nn.Module, module: PreTrainedModel, swaps: list[_Swap]) -> Tensor:
        examples = [swap.base for swap in swaps] + [swap.source for swap in swaps]
        inputs, places = as_rows(module, [example.inputs for example in examples])
        read_at = [
            row[-min(self._held.steps[swap.step].from_end, len(example.answer))]
            for row, example, swap in zip(places, examples, swaps * 2, strict=True)
        ]
        bases = self._bases[[swap.step for swap in swaps]]

        def interchange(layer: int, stream: Tensor) -> Tensor:
            if layer != self._layer:
                return stream
            flat = stream.flatten(0, 1)
            in_base, in_source = torch.tensor(read_at, device=flat.device).chunk(2)
            basis = bases.to(flat)
            along = einsum(flat[in_source] - flat[in_base], basis, "pair d, pair d k -> pair k")
            moved = einsum(along, basis, "pair k, pair d k -> pair d")
            return flat.index_add(0, in_base, moved.to(flat)).view_as(stream)

        scored = [row[-len(swap.base.answer) :] for row, swap in zip(places, swaps, strict=False)]
        blocks = find_blocks(module)
        with (
            logits_only_at(module, torch.from_numpy(np.concatenate(scored))),
            float32_head(module),
            _not_checkpointed(blocks[self._layer - 1]),
            ExitStack() as hooks,
        ):
            for handle in watch(module, blocks, RESID, interchange):
                hooks.enter_context(handle)
            logits = model(**inputs).logits[0].float()
        targets = [token for swap in swaps for token in swap.base.answer]
        labels = torch.tensor(targets, device=logits.device)
        return nn.functional.cross_entropy(logits, labels, reduction="sum")


@contextmanager
def _not_checkpointed(block: nn.Module) -> Iterator[None]:
    """A checkpointed block runs again in the backward pass, by when its hook is gone."""
    was_checkpointed = getattr(block, "gradient_checkpointing", False)
    vars(block)["gradient_checkpointing"] = False
    try:
        yield
    finally:
        vars(block)["gradient_checkpointing"] = was_checkpointed

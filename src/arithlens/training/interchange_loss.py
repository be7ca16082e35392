"""Asking the model to use a step: interchange intervention training (Geiger et al., 2022).

A model can hold a step and still work out later digits without it. So within the directions that
hold the step, a base takes a source's activations, and is to write the algorithm's answer for that.
With Q an orthonormal basis of those directions, the base's stream h becomes h + QQᵀ(h_source − h).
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
from arithlens.models.transfers import sent, sent_indices
from arithlens.runs import ranks
from arithlens.sites import RESID
from arithlens.training.accumulation import WHOLE, Share
from arithlens.training.step_losses import StepLosses

Counterfactuals = Callable[[str, Indices, Indices], list[Example | None]]
"""For a step, and the rows of bases and sources: each base with its changed answer, if any."""


@dataclass(frozen=True)
class _Swap:
    step: int
    """An index among the supervised steps."""
    base: Example
    """With the answer that it should write after the interchange."""
    source: Example


class InterchangeLoss:
    """The loss for those of `held.steps` that are interchanged, which all have one layer."""

    def __init__(self, held: StepLosses, counterfactuals: Counterfactuals, seed: int):
        self._held = held
        self._counterfactuals = counterfactuals
        self._seed = seed
        self._steps = [index for index, step in enumerate(held.steps) if step.is_interchanged]
        self._layer = held.steps[self._steps[0]].layer
        self._subspaces = torch.linalg.qr(held.heads.mT).Q  # [step, d_model, rank]

    def __call__(
        self,
        model: nn.Module,
        module: PreTrainedModel,
        batch: Sequence[Example],
        share: Share = WHOLE,
    ) -> Tensor:
        """Return one pass's share of the mean cross-entropy over the changed answers."""
        swaps = self._swaps(batch)
        in_pass = share.of(swaps)
        if not in_pass:
            # A process with no share still takes part in the exchange of gradients.
            return 0.0 * self._summed_loss(model, module, swaps[:1])
        # Gradients are averaged over processes, and the loss is a mean over all swaps' tokens.
        weight = ranks.count() / sum(len(swap.base.answer) for swap in swaps)
        return weight * self._summed_loss(model, module, in_pass)

    def _swaps(self, batch: Sequence[Example]) -> list[_Swap]:
        """Pair the batch's first half, as bases, with its second, and draw a step for each pair.

        The draw depends on the batch alone, so a resumed run or another process draws the same.
        """
        rows = np.array([self._held.row_of[example] for example in batch])
        rng = np.random.default_rng([self._seed, *rows])
        step_of_base = rng.choice(self._steps, max(1, len(batch) // 2))
        swaps = []
        for step in self._steps:
            bases = np.flatnonzero(step_of_base == step).tolist()
            sources = [len(batch) - 1 - base for base in bases]
            changed = self._counterfactuals(self._held.steps[step].name, rows[bases], rows[sources])
            for base, source, changed_base in zip(bases, sources, changed, strict=True):
                if changed_base is None:
                    # With no such answer, the base is its own source and nothing changes.
                    swaps.append(_Swap(step, batch[base], batch[base]))
                else:
                    swaps.append(_Swap(step, changed_base, batch[source]))
        return swaps

    def _summed_loss(
        self, model: nn.Module, module: PreTrainedModel, swaps: Sequence[_Swap]
    ) -> Tensor:
        """Run bases and sources in one pass, and sum the cross-entropy of the bases' answers."""
        examples = [swap.base for swap in swaps] + [swap.source for swap in swaps]
        # `places` has, for each example, where its tokens lie in the flattened batch.
        inputs, places = as_rows(module, [example.inputs for example in examples])
        base_tokens = []
        source_tokens = []
        scored = []
        targets: list[int] = []
        for index, swap in enumerate(swaps):
            base_places = places[index]
            source_places = places[len(swaps) + index]
            from_end = self._held.steps[swap.step].from_end
            base_tokens.append(base_places[-min(from_end, len(swap.base.answer))])
            source_tokens.append(source_places[-min(from_end, len(swap.source.answer))])
            scored.append(base_places[-len(swap.base.answer) :])
            targets += swap.base.answer
        subspaces = self._subspaces[[swap.step for swap in swaps]]

        def interchange(layer: int, stream: Tensor) -> Tensor:
            if layer != self._layer:
                return stream
            flat = stream.flatten(0, 1)
            in_base, in_source = sent_indices([base_tokens, source_tokens], flat.device)
            basis = sent(subspaces, flat.device).to(flat.dtype)
            along = einsum(flat[in_source] - flat[in_base], basis, "pair d, pair d k -> pair k")
            moved = einsum(along, basis, "pair k, pair d k -> pair d")
            return flat.index_add(0, in_base, moved.to(flat)).view_as(stream)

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
        labels = sent_indices(targets, logits.device)
        return nn.functional.cross_entropy(logits, labels, reduction="sum")


@contextmanager
def _not_checkpointed(block: nn.Module) -> Iterator[None]:
    """Stop a block from running again in the backward pass, by when its hook would be gone."""
    was_checkpointed = getattr(block, "gradient_checkpointing", False)
    vars(block)["gradient_checkpointing"] = False
    try:
        yield
    finally:
        vars(block)["gradient_checkpointing"] = was_checkpointed

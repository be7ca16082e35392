"""Muon for the blocks' matrices and AdamW for the rest, as the one optimiser that `Trainer` takes.

Muon (Jordan et al., 2024) steps along UVᵀ, where USVᵀ is the gradient with Nesterov's momentum.
`torch.optim.Muon` orthogonalises each matrix alone and in bfloat16, which is slow on most CPUs.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.models.structure import find_blocks
from arithlens.training.recipe import Recipe

RATE_RATIO = 20 / 3
"""Muon's learning rate is this many times AdamW's: 0.02 beside 3e-3."""
MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_MOST_ENTRIES_AT_ONCE = 2**24


class MuonAndAdamW(torch.optim.AdamW):
    def __init__(self, module: PreTrainedModel, recipe: Recipe):
        in_blocks = set(find_blocks(module).parameters())
        block_matrices = []
        other_matrices = []
        vectors = []
        for weight in module.parameters():
            if not weight.requires_grad:
                continue
            if weight.ndim == 2 and weight in in_blocks:
                block_matrices.append(weight)
            elif weight.ndim > 1:
                other_matrices.append(weight)
            else:
                vectors.append(weight)
        groups: list[dict[str, Any]] = [
            {"params": block_matrices, "lr": RATE_RATIO * recipe.learning_rate},
            {"params": other_matrices},
            {"params": vectors, "weight_decay": 0.0},
        ]
        super().__init__(
            groups, recipe.learning_rate, (0.9, recipe.adam_beta2), weight_decay=recipe.weight_decay
        )

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        muon = self.param_groups[0]
        rate = muon["lr"]
        for weights in _batches_of_one_shape(muon["params"]):
            rows, columns = weights[0].shape
            directions = torch.stack([self._with_momentum(weight) for weight in weights])
            for weight, update in zip(weights, orthogonalised(directions), strict=True):
                weight.mul_(1 - rate * muon["weight_decay"])
                weight.add_(update.to(weight), alpha=-rate * max(1, rows / columns) ** 0.5)
        super().step()

    def _with_momentum(self, weight: nn.Parameter) -> Tensor:
        """Return Nesterov's direction, and clear the gradient so that AdamW skips the weight."""
        state = self.state[weight]
        if not state:
            # AdamW looks for a step in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        gradient: Any = weight.grad
        weight.grad = None
        state["momentum"].lerp_(gradient, 1 - MOMENTUM)
        return gradient.lerp(state["momentum"], MOMENTUM)


def _batches_of_one_shape(weights: Sequence[nn.Parameter]) -> Iterator[list[nn.Parameter]]:
    """Yield the matrices that have a gradient, in lists that are small enough to stack."""
    by_shape = defaultdict(list)
    for weight in weights:
        if weight.grad is not None:
            by_shape[weight.shape].append(weight)
    for shape, alike in by_shape.items():
        size = max(1, _MOST_ENTRIES_AT_ONCE // shape.numel())
        for start in range(0, len(alike), size):
            yield alike[start : start + size]


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring every singular value of the [matrix, row, column] `matrices` near 1.

    Each Newton-Schulz iteration replaces X with aX + (bG + cG²)X, where G = XXᵀ.
    """
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = (matrices.mT if is_tall else matrices).float()
    wide = wide / torch.linalg.matrix_norm(wide, keepdim=True).clamp(min=1e-7)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = wide @ wide.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        wide = torch.baddbmm(wide, polynomial, wide, beta=a)
    return wide.mT if is_tall else wide

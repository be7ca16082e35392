"""Losses that ask the residual stream to hold an algorithm's steps.

Their linear heads are fixed and random, so the model learns to write where they read. With nothing
to train in them, checkpoints and saved models are those of any other run.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import einsum, rearrange
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from arithlens.engine.answer_loss import Example
from arithlens.models.transfers import sent

# A head of unit length could otherwise not make a class certain.
_SHARPNESS = 3
# A step's heads: one for each value of its units digit, and last, one for its size.
_HEADS = 11


@dataclass(frozen=True)
class SupervisedStep:
    name: str
    layer: int
    from_end: int
    """It is read where the answer's token this far from the end is predicted. The last is 1."""
    values: NDArray[np.int64]
    """[example]"""
    is_interchanged: bool = False
    """Whether the model is also trained to use it."""


class StepLosses:
    """For each step, a cross-entropy on its units digit and a squared error on its size.

    The size is the step's value, standardised over the examples.
    """

    def __init__(
        self, steps: Sequence[SupervisedStep], examples: Sequence[Example], d_model: int, seed: int
    ):
        self.row_of = {example: row for row, example in enumerate(examples)}
        self.steps = steps
        self.heads = _random_heads(steps, d_model, seed)
        """[step, head, d_model]"""
        self._layers = [step.layer for step in steps]
        self._from_end = np.array([step.from_end for step in steps])
        values = torch.from_numpy(np.stack([step.values for step in steps]))  # [step, example]
        self._digits = values.abs() % 10
        centred = values.double() - values.double().mean(1, keepdim=True)
        self._sizes = functional.normalize(centred).float() * len(examples) ** 0.5

    def __call__(self, examples: Sequence[Example], stream_at: Callable[[int], Tensor]) -> Tensor:
        """Return the mean loss over the steps and the examples.

        `stream_at` gives a layer's [token, d_model] stream where the answers' tokens are predicted,
        one example after another.
        """
        lengths = np.array([len(example.answer) for example in examples])
        tokens = lengths.cumsum() - np.minimum(self._from_end[:, None], lengths)  # [step, example]
        streams = {layer: stream_at(layer).float() for layer in dict.fromkeys(self._layers)}
        device = streams[self._layers[0]].device
        on_device = sent(tokens, device)
        by_step = [streams[layer][on_device[step]] for step, layer in enumerate(self._layers)]
        read = torch.stack(by_step)
        # As a block does, so that the losses cannot be met by making the stream larger.
        read = functional.rms_norm(read, read.shape[-1:])
        scores = einsum(
            read, sent(self.heads, device), "step example d, step head d -> step example head"
        ).float()

        rows = [self.row_of[example] for example in examples]
        digits = sent(self._digits[:, rows], device)
        sizes = sent(self._sizes[:, rows], device)
        logits = rearrange(scores[..., :-1], "step example digit -> step digit example")
        digit_losses = functional.cross_entropy(_SHARPNESS * logits, digits, reduction="none")
        size_losses = (scores[..., -1] - sizes) ** 2
        # By tokens, as the loss on answers is, so that the shares of several passes add up.
        weights = sent((lengths / lengths.mean()).astype(np.float32), device)
        return ((digit_losses + size_losses) * weights).mean()


def _random_heads(steps: Sequence[SupervisedStep], d_model: int, seed: int) -> Tensor:
    """Draw [step, head, d_model] heads of unit length.

    Those that read one site are orthogonal, as far as the stream has room.
    """
    steps_by_site = defaultdict(list)
    for index, step in enumerate(steps):
        steps_by_site[step.layer, step.from_end].append(index)
    generator = torch.Generator().manual_seed(seed)
    heads = torch.empty(len(steps), _HEADS, d_model)
    for indices in steps_by_site.values():
        directions = torch.empty(len(indices) * _HEADS, d_model)
        torch.nn.init.orthogonal_(directions, generator=generator)
        heads[indices] = functional.normalize(directions).view(len(indices), _HEADS, d_model)
    return heads

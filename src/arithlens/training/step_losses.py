"""Losses that ask the residual stream to hold an algorithm's steps.

Their linear heads are fixed and random, so the model learns to write where they read. With nothing
to train in them, checkpoints and saved models are those of any other run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import einsum, rearrange
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from arithlens.engine.answer_loss import Example

# A head of unit length could otherwise not make a class certain.
_SHARPNESS = 3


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
    """For each step, its units digit as a class and its standardised value by regression."""

    def __init__(
        self, steps: Sequence[SupervisedStep], examples: Sequence[Example], d_model: int, seed: int
    ):
        self.row_of = {example: row for row, example in enumerate(examples)}
        self.steps = steps
        self._layers = [step.layer for step in steps]
        self._from_end = np.array([step.from_end for step in steps])
        values = torch.from_numpy(np.stack([step.values for step in steps]))  # [step, example]
        self._classes = values.abs() % 10
        sizes = values.double() - values.double().mean(1, keepdim=True)
        self._sizes = functional.normalize(sizes).float() * len(examples) ** 0.5
        # Orthonormal, as far as the stream has room, among the steps that are read at one site.
        generator = torch.Generator().manual_seed(seed)
        self.heads = torch.empty(len(steps), 11, d_model)
        sites = [(step.layer, step.from_end) for step in steps]
        for site in dict.fromkeys(sites):
            own = [index for index, each in enumerate(sites) if each == site]
            rows = torch.nn.init.orthogonal_(torch.empty(11 * len(own), d_model), 1, generator)
            self.heads[own] = functional.normalize(rows).view(len(own), 11, d_model)

    def __call__(self, examples: Sequence[Example], stream_at: Callable[[int], Tensor]) -> Tensor:
        lengths = np.array([len(example.answer) for example in examples])
        tokens = lengths.cumsum() - np.minimum(self._from_end[:, None], lengths)  # [step, example]
        streams = {layer: stream_at(layer).float() for layer in dict.fromkeys(self._layers)}
        read = torch.stack([streams[k][own] for k, own in zip(self._layers, tokens, strict=True)])
        # As a block does, so that the losses cannot be met by making the stream larger.
        read = functional.rms_norm(read, read.shape[-1:])
        scores = einsum(
            read, self.heads.to(read.device), "step example d, step score d -> step example score"
        ).float()
        rows = [self.row_of[example] for example in examples]
        classes, sizes = (each[:, rows].to(read.device) for each in (self._classes, self._sizes))
        logits = rearrange(scores[..., :10], "step example digit -> step digit example")
        of_digits = functional.cross_entropy(_SHARPNESS * logits, classes, reduction="none")
        of_sizes = (scores[..., 10] - sizes) ** 2
        # By tokens, as the loss on answers is, so that several processes' shares add up.
        weights = torch.from_numpy(lengths / lengths.mean()).to(scores)
        return ((of_digits + of_sizes) * weights).mean()

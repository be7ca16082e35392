"""A batch that does not fit, as several passes whose gradients add up to those of the whole.

1. A process takes its examples in one pass. If GPU memory runs out, it drops the step's gradients
   and starts the step again, with half as many in a pass from then on.
2. No process talks to another during its passes, so each can split as it needs. DDP averages the
   gradients once they are whole.
3. Under FSDP, every layer of every pass involves all processes, so none can start again alone.
   They agree on the size of a pass beforehand, from an estimate.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from transformers import PreTrainedModel

from arithlens.engine.limits import Limits, rows_with_gradients
from arithlens.errors import ArithlensError
from arithlens.models.overrides import overridden
from arithlens.models.structure import find_blocks
from arithlens.progress import note
from arithlens.runs import ranks
from arithlens.training import processes

Item = TypeVar("Item")


@dataclass(frozen=True)
class Share:
    """What one pass of one process takes of a batch: every `step`-th item, from `start` on."""

    start: int
    step: int

    def of(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.start :: self.step]


WHOLE = Share(0, 1)

Backward = Callable[[nn.Module, Share], Tensor]
"""Adds a share's gradients to those of a model, and returns that share of the loss."""


class Accumulator:
    def __init__(self, most_examples: int, may_retry: bool = True):
        """A pass takes up to `most_examples`, and fewer once those have not fitted."""
        self._most_examples = most_examples
        self._may_retry = may_retry

    def step(self, model: nn.Module, batch_size: int, backward: Backward) -> Tensor:
        """Give `model` the gradients of a whole batch, and return this process's loss."""
        if not isinstance(model, DistributedDataParallel):
            return self._until_it_fits(model, batch_size, backward)
        loss = self._until_it_fits(model.module, batch_size, backward)
        _average_gradients(model)
        return loss

    def _until_it_fits(self, model: nn.Module, batch_size: int, backward: Backward) -> Tensor:
        examples = math.ceil(batch_size / ranks.count())
        while True:
            passes = math.ceil(examples / self._most_examples)
            try:
                return torch.stack([backward(model, share) for share in _shares(passes)]).sum()
            except torch.OutOfMemoryError as error:
                self._take_fewer_than(math.ceil(examples / passes), error)
            model.zero_grad()

    def _take_fewer_than(self, examples: int, error: torch.OutOfMemoryError) -> None:
        if examples == 1:
            raise ArithlensError(
                "Training ran out of GPU memory, even with one example at a time. Use "
                "--activation-checkpointing, --method lora, a smaller model, or --fsdp over more "
                "GPUs under torchrun."
            ) from error
        if not self._may_retry:
            raise ArithlensError(
                f"Training ran out of GPU memory with {examples} examples on each GPU, and under "
                "--fsdp a step cannot start again. Use --activation-checkpointing or more GPUs."
            ) from error
        self._most_examples = math.ceil(examples / 2)
        note(f"Out of GPU memory: going on with each batch in passes of {self._most_examples}.")


def _shares(passes: int) -> list[Share]:
    """This process's. Together they hold the same examples, however many passes there are."""
    step = ranks.count() * passes
    return [Share(start, step) for start in range(ranks.rank(), step, ranks.count())]


def _average_gradients(model: DistributedDataParallel) -> None:
    """Have DDP exchange the gradients as they are, through a backward pass that adds zeros."""
    # An expert that no token chose has no gradient, and the optimiser must go on skipping it.
    weights = [weight for weight in model.parameters() if weight.grad is not None]

    def scaled_sum(factor: float) -> Tensor:
        return factor * torch.stack([weight.sum().float() for weight in weights]).sum()

    with overridden(model.module, "forward", scaled_sum):
        model(0.0).backward()


def examples_that_fit_sharded(
    module: PreTrainedModel, length: int, free_bytes: int, has_moments: bool
) -> int:
    """Estimate how many examples of `length` tokens every process has room for in one pass."""
    trained = [weight for weight in module.parameters() if weight.requires_grad]
    shard_bytes = sum(weight.numel() * weight.element_size() for weight in trained) // ranks.count()
    # The gradients are still to come, and before the first step so are Adam's two moments.
    room = free_bytes - shard_bytes * (1 if has_moments else 3)
    blocks = find_blocks(module)
    if getattr(blocks[0], "gradient_checkpointing", False):
        # One block's activations are held at a time, and about as much again in the blocks' inputs.
        room *= max(1, len(blocks) // 2)
    return processes.least(rows_with_gradients(module, Limits(held_bytes=room), length))

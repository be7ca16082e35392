"""Hugging Face's `Trainer`, with the engine's loss, split batches and validation by decoding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from accelerate.data_loader import prepare_data_loader
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainerState

from arithlens.engine.answer_loss import Example, answer_loss
from arithlens.engine.kernels import fast_linear_layers
from arithlens.errors import ArithlensError
from arithlens.models.devices import place_of, without_cudnn_attention
from arithlens.models.memory_budget import free_memory
from arithlens.progress import Advance
from arithlens.runs import ranks
from arithlens.training.accumulation import WHOLE, Accumulator, Share, examples_that_fit_sharded
from arithlens.training.interchange_loss import InterchangeLoss
from arithlens.training.step_losses import StepLosses


class DivergedError(ArithlensError):
    def __init__(self, step: int):
        super().__init__(
            f"Training diverged: the loss or the weights were not finite by step {step:,}. "
            "Lower --learning-rate."
        )


@dataclass(frozen=True)
class _Batch:
    """Opaque to `Trainer`, which would otherwise search every list for tensors to move."""

    examples: Sequence[Example]
    share: Share = WHOLE


def _collate(examples: Sequence[Example]) -> dict[str, _Batch]:
    return {"batch": _Batch(examples)}


class AnswerTrainer(Trainer):
    def __init__(
        self,
        *,
        module: PreTrainedModel,
        validate: Callable[[TrainerState], dict[str, float]],
        share_prefixes: bool,
        autocast: bool,
        step_losses: StepLosses | None,
        interchange_loss: InterchangeLoss | None,
        **trainer: Any,
    ):
        """`module` is the model inside any adapter. `validate` returns metrics with a `score`."""
        super().__init__(data_collator=_collate, **trainer)
        self._module = module
        self._validate = validate
        self._share_prefixes = share_prefixes
        self._autocast = autocast
        self._step_losses = step_losses
        self._interchange_loss = interchange_loss
        self.loss_is_scaled_for_ga = False

    def train(self, *args: Any, **options: Any) -> Any:
        with fast_linear_layers(self._module), without_cudnn_attention():
            return super().train(*args, **options)

    def get_train_dataloader(self) -> DataLoader:
        """Every process draws the whole batch, in the order that one process would."""
        if ranks.count() == 1:
            return super().get_train_dataloader()
        examples: Any = self.train_dataset
        size = self.args.per_device_train_batch_size
        batches = DataLoader(examples, size, shuffle=True, collate_fn=self.data_collator)
        return prepare_data_loader(
            batches, num_processes=1, process_index=0, use_seedable_sampler=True
        )

    def training_step(self, model: nn.Module, inputs: Any, *args: Any, **options: Any) -> Tensor:
        batch: Sequence[Example] = inputs["batch"].examples
        one_pass = super().training_step

        def backward(model: nn.Module, share: Share) -> Tensor:
            return one_pass(model, {"batch": _Batch(batch, share)})

        return self._accumulator.step(model, len(batch), backward)

    @cached_property
    def _accumulator(self) -> Accumulator:
        """Made at the first step, when the model is on its device and any checkpoint is loaded."""
        if not self.is_fsdp_enabled:
            return Accumulator(self.args.per_device_train_batch_size)
        examples: Any = self.train_dataset
        longest = max(len(example.inputs) for example in examples)
        free_bytes = free_memory(place_of(self.args.device))
        has_moments = self.state.global_step > 0
        most = examples_that_fit_sharded(self._module, longest, free_bytes, has_moments)
        return Accumulator(most, may_retry=False)

    def compute_loss(self, model: nn.Module, inputs: Any, *args: Any, **options: Any) -> Tensor:
        """Return the part of the batch's loss that falls to one pass."""
        batch: Sequence[Example] = inputs["batch"].examples
        share: Share = inputs["batch"].share
        in_pass = share.of(batch)
        # Gradients are averaged over processes, and the loss is a mean over the batch's tokens.
        weight = ranks.count() * _answer_tokens(in_pass) / _answer_tokens(batch)
        # A process with no example still takes part in the exchange of gradients.
        examples = in_pass or batch[:1]
        # Trainer's own bf16 would also apply to validation, which should see the saved model.
        with torch.autocast(self.args.device.type, torch.bfloat16, enabled=self._autocast):
            loss = weight * answer_loss(
                model, self._module, examples, self._share_prefixes, self._step_losses
            )
            if self._interchange_loss:
                loss = loss + self._interchange_loss(model, self._module, batch, share)
            return loss

    def evaluate(self, *args: Any, **options: Any) -> dict[str, float]:
        metrics = {f"eval_{name}": value for name, value in self._validate(self.state).items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        return metrics

    def floating_point_ops(self, inputs: Any) -> int:
        return 0


def _answer_tokens(examples: Sequence[Example]) -> int:
    return sum(len(example.answer) for example in examples)


class Watch(TrainerCallback):
    """Reports progress and checkpoints, and stops at the first logged loss that is not finite."""

    def __init__(self, advance: Advance, on_saved: Callable[[int], None]):
        self._advance = advance
        self._on_saved = on_saved

    def on_save(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self._on_saved(state.global_step)

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self._advance(state.global_step)

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self._advance(1)

    def on_epoch_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        control.should_log = True

    def on_log(self, args: Any, state: TrainerState, control: Any, **details: Any) -> None:
        if not math.isfinite(details["logs"].get("loss", 0)):
            raise DivergedError(state.global_step)

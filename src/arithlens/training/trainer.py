"""Hugging Face's `Trainer`, with the engine's loss and validation by decoding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.data_loader import prepare_data_loader
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainerState

from arithlens.engine.answer_loss import Example, answer_loss
from arithlens.engine.kernels import fast_linear_layers
from arithlens.errors import ArithlensError
from arithlens.progress import Advance
from arithlens.runs import ranks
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
        with fast_linear_layers(self._module):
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

    def compute_loss(self, model: nn.Module, inputs: Any, *args: Any, **options: Any) -> Tensor:
        batch: Sequence[Example] = inputs["batch"].examples
        local_batch = batch[ranks.rank() :: ranks.count()]
        # Gradients are averaged over processes, and the loss is a mean over the batch's tokens.
        share = ranks.count() * _answer_tokens(local_batch) / _answer_tokens(batch)
        # A process with no example still takes part in the exchange of gradients.
        examples = local_batch or batch[:1]
        # Trainer's own bf16 would also apply to validation, which should see the saved model.
        with torch.autocast(self.args.device.type, torch.bfloat16, enabled=self._autocast):
            loss = share * answer_loss(
                model, self._module, examples, self._share_prefixes, self._step_losses
            )
            if self._interchange_loss:
                loss = loss + self._interchange_loss(model, self._module, batch)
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

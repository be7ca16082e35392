"""Building the `Trainer` of a job: its model, its arguments and its validation."""

import os
from pathlib import Path
from typing import Any

import torch
from peft import get_peft_model
from transformers import PreTrainedModel, PrinterCallback, TrainerState, TrainingArguments, set_seed

from arithlens.engine.answer_loss import sharing_pays
from arithlens.engine.engine import Engine
from arithlens.engine.limits import Limits
from arithlens.errors import NonFiniteError
from arithlens.models.adapters import attach_adapter, merge_adapter
from arithlens.models.loading import LanguageModel
from arithlens.models.weights import load_weights
from arithlens.progress import note
from arithlens.stats.metrics import Metric
from arithlens.training import processes
from arithlens.training.history import History
from arithlens.training.job import Job
from arithlens.training.muon import MuonAndAdamW
from arithlens.training.recipe import Recipe
from arithlens.training.trained_parts import freeze_other_towers, lora_config
from arithlens.training.trainer import AnswerTrainer, DivergedError


def build_trainer(job: Job, history: History | None, folder: Path) -> AnswerTrainer:
    """Load the job's model and set up its training. Only the leading process has a `history`."""
    model = job.model
    recipe = job.recipe
    settings = job.settings
    examples = job.examples()
    validation = job.validation
    set_seed(settings.seed)
    device = job.device
    # FSDP moves each shard to its GPU; the whole model may fit on none.
    trainable, module = _trainable(model, recipe, torch.device("cpu") if settings.fsdp else device)
    # Activation checkpointing drops the cache that packs exchange keys through.
    can_share = not settings.activation_checkpointing
    share_prefixes = can_share and sharing_pays(module, examples, recipe.batch_size)

    def validation_metrics() -> list[Metric]:
        if settings.fsdp:
            # Every process holds part of each layer, so all must make the same passes.
            trainer.model.unshard()
            metrics = validation.score(Engine(module, limits=Limits())).metrics
            trainer.model.reshard()
            return metrics
        return validation.score(Engine(module)).metrics if history else []

    def validate(state: TrainerState) -> dict[str, float]:
        try:
            metrics = validation_metrics()
        except NonFiniteError as error:
            raise DivergedError(state.global_step) from error
        scores = _record_epoch(history, state, metrics) if history else None
        return processes.from_leader(scores)

    if settings.activation_checkpointing:
        # Renamed within the supported range of transformers.
        enable = getattr(
            module, "activation_checkpointing_enable", module.gradient_checkpointing_enable
        )
        enable({"use_reentrant": False})
    arguments = _arguments(job, module, folder)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # accelerate follows the current device.
    trainer: Any = AnswerTrainer(
        model=trainable,
        args=arguments,
        train_dataset=examples,
        eval_dataset=validation.examples,
        processing_class=model.tokenizer,
        module=module,
        optimizers=(MuonAndAdamW(module, recipe) if recipe.optimizer == "muon" else None, None),
        step_losses=job.step_losses(),
        interchange_loss=job.interchange_loss(),
        validate=validate,
        share_prefixes=share_prefixes,
        autocast=settings.bf16,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _record_epoch(history: History, state: TrainerState, metrics: list[Metric]) -> dict[str, float]:
    """Add the epoch to the history, report it, and return the figures that `Trainer` logs."""
    epoch = history.add(state, metrics)
    note(f"Epoch {epoch['epoch']}: loss {epoch['loss']:.4f}, validation {epoch['accuracy']:.1%}")
    return {"accuracy": epoch["accuracy"], "score": epoch["score"]}


def _arguments(job: Job, module: PreTrainedModel, folder: Path) -> TrainingArguments:
    recipe = job.recipe
    settings = job.settings
    device = job.device
    arguments = _OneDevice(
        output_dir=os.fspath(folder / "checkpoints"),
        run_name=settings.folder().name,
        max_steps=job.steps,
        lr_scheduler_type=recipe.schedule,
        lr_scheduler_kwargs=_schedule_options(recipe, job.steps),
        per_device_train_batch_size=recipe.batch_size,
        learning_rate=recipe.learning_rate,
        warmup_steps=recipe.warmup_steps,
        weight_decay=recipe.weight_decay,
        adam_beta2=recipe.adam_beta2,
        seed=settings.seed,
        use_cpu=device.type == "cpu",
        ddp_find_unused_parameters=bool(getattr(module.config, "num_experts_per_tok", 0)),
        ddp_broadcast_buffers=False,
        fsdp=settings.fsdp or None,  # type: ignore[arg-type]
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=2,
        metric_for_best_model="score",
        logging_steps=20,
        logging_first_step=True,
        logging_nan_inf_filter=False,
        report_to=list(settings.report_to) or "none",
        disable_tqdm=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        # This is written to the saved config, where False would slow every user's `generate`.
        use_cache=True,
    )
    arguments.chosen_device = device
    return arguments


def _schedule_options(recipe: Recipe, steps: int) -> dict[str, Any] | None:
    if recipe.schedule != "warmup_stable_decay":
        return None
    return {"num_decay_steps": round(0.4 * steps), "decay_type": "linear"}


class _OneDevice(TrainingArguments):
    """Stay on the chosen device. `Trainer` would take GPU 0, and split batches over all GPUs."""

    chosen_device: torch.device | None = None

    @property
    def device(self) -> torch.device:
        return self.chosen_device or super().device

    @property
    def n_gpu(self) -> int:
        return min(1, super().n_gpu)


def _trainable(
    model: LanguageModel, recipe: Recipe, device: torch.device
) -> tuple[Any, PreTrainedModel]:
    """Load the weights. Return what `Trainer` is given, and the Hugging Face model inside it."""
    source = model.source
    module = load_weights(source, device, model.dtype)
    if recipe.method == "full":
        if source.adapter:
            module = merge_adapter(module, source).requires_grad_()
        freeze_other_towers(module)
        return module, module
    if source.adapter:
        adapted = attach_adapter(module, source, trainable=True)
        freeze_other_towers(module)
        return adapted, module
    return get_peft_model(module, lora_config(module, recipe), revision=source.commit), module

"""One fine-tune, from a model's source to a saved model folder."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from transformers import PreTrainedModel, PrinterCallback, TrainerState, TrainingArguments, set_seed

from arithlens.engine.decoding import NonFiniteError
from arithlens.engine.engine import Engine
from arithlens.engine.learning import sharing_pays
from arithlens.engine.limits import Limits
from arithlens.errors import ArithlensError
from arithlens.models.loading import LanguageModel
from arithlens.models.weights import attach_adapter, load_weights, quiet_transformers
from arithlens.progress import ignore_progress, note, silenced, stage
from arithlens.training import processes
from arithlens.training.checkpoints import export_model, keep_epoch, latest_checkpoint
from arithlens.training.history import History
from arithlens.training.job import Job
from arithlens.training.recipe import Recipe
from arithlens.training.trainer import AnswerTrainer, DivergedError, Watch


def train(job: Job, folder: Path) -> History:
    """Train, or go on training, and leave the best epoch's weights in `folder / "model"`."""
    checkpoints, history = folder / "checkpoints", History(folder / "history.json")

    def saved(step: int) -> None:
        if job.keeps_epochs:
            epoch = next(each["epoch"] for each in history.epochs if each["step"] == step)
            keep_epoch(checkpoints / f"checkpoint-{step}", epoch, folder)

    if not (any(folder.glob("model/*.safetensors")) and history.epochs):
        last = latest_checkpoint(checkpoints)
        if last:
            saved(last[1].global_step)
        if last is None or last[1].global_step < job.steps:
            if last and any(last[0].glob("pytorch_model_fsdp*")) != job.settings.fsdp:
                raise ArithlensError(
                    f"{folder} began {'without' if job.settings.fsdp else 'with'} --fsdp, and its "
                    "checkpoints can only resume that way. To start again, pass --overwrite."
                )
            start = processes.from_leader(str(last[0]) if last else "")
            if last:
                note(f"Resuming from step {last[1].global_step:,}.")
            with stage("Training", job.steps) as advance:
                _fit(job, history, folder, start, Watch(advance, saved))
        shutil.rmtree(folder / "model", ignore_errors=True)
        export_model(checkpoints / f"checkpoint-{history.best['step']}", folder / "model")
    shutil.rmtree(checkpoints, ignore_errors=True)
    return history


def assist(job: Job, folder: Path) -> None:
    """Share the training for as long as the leader asks, and write nothing but random state."""
    while (start := processes.from_leader()) is not None:
        with silenced():
            _fit(job, None, folder, start, Watch(ignore_progress, lambda step: None))


def _fit(job: Job, history: History | None, folder: Path, start: str, watch: Watch) -> None:
    with quiet_transformers():
        trainer = _trainer(job, history, folder)
        trainer.add_callback(watch)
        try:
            trainer.train(resume_from_checkpoint=start or None)
        except (SafetensorError, RuntimeError) as error:
            # torch.save reports a failed write only as a fault in its zip writer.
            if not (isinstance(error, SafetensorError) or "inline_container" in str(error)):
                raise
            raise ArithlensError(
                f"Cannot write a checkpoint in {folder}: the disk may be full. Free some space, "
                f"then run the same command to resume. ({str(error)[:200]})"
            ) from error
    del trainer
    job.model.unload()


def _trainer(job: Job, history: History | None, folder: Path) -> AnswerTrainer:
    model, recipe, settings = job.model, job.recipe, job.settings
    examples, validation = job.examples(), job.validation
    set_seed(settings.seed)
    device, sharded = job.device, settings.fsdp
    # FSDP moves each shard to its GPU; the whole model may fit on none.
    trainable, module = _trainable(model, recipe, torch.device("cpu") if sharded else device)
    # Activation checkpointing drops the cache that packs exchange keys through.
    share = not settings.activation_checkpointing and sharing_pays(
        module, examples, recipe.batch_size
    )

    def validate(state: TrainerState) -> dict[str, float]:
        scores = None
        try:
            if sharded:
                # Every process holds part of each layer, so all must make the same passes.
                trainer.model.unshard()
                metrics = validation.score(Engine(module, limits=Limits())).metrics
                trainer.model.reshard()
            elif history:
                metrics = validation.score(Engine(module)).metrics
        except NonFiniteError as error:
            raise DivergedError(state.global_step) from error
        if history:
            epoch = history.add(state, metrics)
            loss, accuracy = epoch["loss"], epoch["accuracy"]
            note(f"Epoch {epoch['epoch']}: loss {loss:.4f}, validation {accuracy:.1%}")
            scores = {name: epoch[name] for name in ("accuracy", "score")}
        return processes.from_leader(scores)

    if settings.activation_checkpointing:
        # Renamed within the supported range of transformers.
        name = "activation_checkpointing_enable"
        getattr(module, name, module.gradient_checkpointing_enable)({"use_reentrant": False})
    arguments = _OneDevice(
        output_dir=os.fspath(folder / "checkpoints"),
        run_name=folder.name,
        max_steps=job.steps,
        lr_scheduler_type=recipe.schedule,
        per_device_train_batch_size=recipe.batch_size,
        learning_rate=recipe.learning_rate,
        warmup_steps=recipe.warmup_steps,
        weight_decay=recipe.weight_decay,
        adam_beta2=recipe.adam_beta2,
        seed=settings.seed,
        use_cpu=device.type == "cpu",
        ddp_find_unused_parameters=bool(getattr(module.config, "num_experts_per_tok", 0)),
        ddp_broadcast_buffers=False,
        fsdp=sharded or None,  # type: ignore[arg-type]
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
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # accelerate follows the current device.
    trainer: Any = AnswerTrainer(
        model=trainable,
        args=arguments,
        train_dataset=examples,
        eval_dataset=validation.examples,
        processing_class=model.tokenizer,
        module=module,
        validate=validate,
        share_prefixes=share,
        autocast=settings.bf16,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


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
    """What `Trainer` is given, and the Hugging Face model inside it."""
    source = model.source
    module = load_weights(source, device, model.dtype)
    if recipe.method == "full":
        if source.adapter:
            module = attach_adapter(module, source).merge_and_unload().requires_grad_()
        return module, module
    if source.adapter:
        return attach_adapter(module, source, trainable=True), module
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=recipe.lora_rank,
        lora_alpha=recipe.lora_alpha,
        use_rslora=True,
        target_modules="all-linear",
        fan_in_fan_out=any(type(part).__name__ == "Conv1D" for part in module.modules()),
    )
    return get_peft_model(module, config, revision=source.commit), module

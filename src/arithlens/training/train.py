"""One fine-tune, from a model's source to a saved model folder."""

import shutil
from pathlib import Path

from safetensors import SafetensorError

from arithlens.errors import ArithlensError, UnfinishedError
from arithlens.models.weights import quiet_transformers
from arithlens.progress import ignore_progress, note, silenced, stage
from arithlens.training import processes
from arithlens.training.checkpoints import export_model, keep_epoch, keep_start, latest_checkpoint
from arithlens.training.history import History
from arithlens.training.job import Job
from arithlens.training.setup import build_trainer
from arithlens.training.trainer import Watch


def train(job: Job, folder: Path) -> History:
    """Train, or go on training, and leave the best epoch's weights in `folder / "model"`."""
    checkpoints = folder / "checkpoints"
    history = History(folder / "history.json")
    is_finished = any(folder.glob("model/*.safetensors")) and history.epochs
    if not is_finished:
        _train_remaining_steps(job, history, folder)
        shutil.rmtree(folder / "model", ignore_errors=True)
        export_model(checkpoints / f"checkpoint-{history.best['step']}", folder / "model")
    shutil.rmtree(checkpoints, ignore_errors=True)
    return history


def assist(job: Job) -> None:
    """Share the training for as long as the leader asks, and write nothing but random state."""
    while request := processes.from_leader():
        folder, start = request
        with silenced():
            _fit(job, None, folder, start, Watch(ignore_progress, on_saved=lambda step: None))


def _train_remaining_steps(job: Job, history: History, folder: Path) -> None:
    checkpoints = folder / "checkpoints"

    def keep_if_asked(step: int) -> None:
        if job.keeps_epochs:
            number = next(epoch["epoch"] for epoch in history.epochs if epoch["step"] == step)
            keep_epoch(checkpoints / f"checkpoint-{step}", number, folder)

    start = None
    last = latest_checkpoint(checkpoints)
    if last:
        # The run may have been killed between saving this checkpoint and keeping it.
        keep_if_asked(last.step)
        if last.step >= job.steps:
            return
        if last.is_sharded != job.settings.fsdp:
            raise ArithlensError(
                f"{folder} began {'with' if last.is_sharded else 'without'} --fsdp, and its "
                "checkpoints can only resume that way. To start again, pass --overwrite."
            )
        note(f"Resuming from step {last.step:,}.")
        start = str(last.path)
    # Ask the other processes, which wait in `assist`, to join in.
    processes.from_leader((folder, start))
    with stage("Training", job.steps) as advance:
        _fit(job, history, folder, start, Watch(advance, on_saved=keep_if_asked))


def _fit(job: Job, history: History | None, folder: Path, start: str | None, watch: Watch) -> None:
    """Run `Trainer` to the last step, from the checkpoint `start` if there is one."""
    with quiet_transformers():
        trainer = build_trainer(job, history, folder)
        trainer.add_callback(watch)
        is_leader = history is not None
        try:
            if job.keeps_epochs and is_leader and start is None:
                # `train` is what shards the model, so one process still holds all of it.
                keep_start(trainer.model, job.model.tokenizer, folder)
            trainer.train(resume_from_checkpoint=start)
        except (SafetensorError, RuntimeError) as error:
            # torch.save reports a failed write only as a fault in its zip writer.
            if not (isinstance(error, SafetensorError) or "inline_container" in str(error)):
                raise
            raise UnfinishedError(
                f"Cannot write a checkpoint in {folder}: the disk may be full. Free some space, "
                f"then run the same command to resume. ({str(error)[:200]})"
            ) from error
    del trainer
    job.model.unload()

"""One fine-tune, from a model's source to a saved model folder."""

import shutil
from pathlib import Path

from safetensors import SafetensorError

from arithlens.errors import ArithlensError, UnfinishedError
from arithlens.models.weights import quiet_transformers
from arithlens.progress import ignore_progress, note, silenced, stage
from arithlens.training import processes
from arithlens.training.checkpoints import export_model, keep_epoch, latest_checkpoint
from arithlens.training.history import History
from arithlens.training.job import Job
from arithlens.training.setup import build_trainer
from arithlens.training.trainer import Watch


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
            start = str(last[0]) if last else ""
            processes.from_leader((folder, start))
            if last:
                note(f"Resuming from step {last[1].global_step:,}.")
            with stage("Training", job.steps) as advance:
                _fit(job, history, folder, start, Watch(advance, saved))
        shutil.rmtree(folder / "model", ignore_errors=True)
        export_model(checkpoints / f"checkpoint-{history.best['step']}", folder / "model")
    shutil.rmtree(checkpoints, ignore_errors=True)
    return history


def assist(job: Job) -> None:
    """Share the training for as long as the leader asks, and write nothing but random state."""
    while asked := processes.from_leader():
        folder, start = asked
        with silenced():
            _fit(job, None, folder, start, Watch(ignore_progress, lambda step: None))


def _fit(job: Job, history: History | None, folder: Path, start: str, watch: Watch) -> None:
    with quiet_transformers():
        trainer = build_trainer(job, history, folder)
        trainer.add_callback(watch)
        try:
            trainer.train(resume_from_checkpoint=start or None)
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

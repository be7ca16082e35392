"""The training step of a study that fine-tunes."""

from dataclasses import asdict

from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.runs.writer import RunWriter
from arithlens.training.job import Job
from arithlens.training.train import train
from arithlens.training.trainer import DivergedError


def train_in(writer: RunWriter, job: Job) -> tuple[LanguageModel, list[dict[str, object]]]:
    """The best epoch's model, and the metrics of training."""
    writer.record(recipe=asdict(job.recipe))
    try:
        history = train(job, writer.path)
    except DivergedError:
        writer.record(status="diverged")
        raise
    writer.record(
        best_epoch=history.best["epoch"],
        steps=job.steps,
        from_scratch=job.model.source.random_seed is not None,
        blew_up=history.blew_up,
    )
    reached = history.steps_to(job.settings.target_accuracy)
    metrics = [{"metric": "steps_to_target", "value": reached, "subset": "validation"}]
    # Tested as saved, so that the scores are those that later commands will see.
    saved = find_model(str(writer.path / "model"), None, job.settings.trust_remote_code)
    return job.model.with_source(saved), [*metrics, *history.rows()]

"""A study that is one fine-tune."""

from dataclasses import asdict

from arithlens.models.devices import threads_for
from arithlens.models.loading import LanguageModel
from arithlens.models.random_state import own_random_state
from arithlens.models.sample import with_gradients
from arithlens.models.source import find_model
from arithlens.runs import ranks
from arithlens.runs.resuming import working_folder
from arithlens.runs.stored import is_complete
from arithlens.runs.writer import RunWriter
from arithlens.stats.metrics import Estimate, Metric
from arithlens.studies.run import Run
from arithlens.studies.study import Study
from arithlens.training import processes
from arithlens.training.job import Job
from arithlens.training.train import assist, train
from arithlens.training.trainer import DivergedError


class TrainingStudy(Study):
    def __init__(self, job: Job):
        super().__init__(job.settings, job.model)
        self.job = job

    def run(self) -> Run:
        """Under torchrun, every process calls this."""
        job = self.job
        job.check()
        if job.settings.overwrite or not is_complete(working_folder(job.settings)):
            job.require_room()
        with (
            own_random_state(job.device),
            with_gradients(),
            threads_for(job.model.source.config),
            processes.joined(job.device),
        ):
            if ranks.rank() > 0:
                assist(job)
                return Run.open(job.settings.folder())
            run = super().run()
            processes.from_leader(None)
            return run

    def train(self, writer: RunWriter) -> tuple[LanguageModel, list[Metric]]:
        """The best epoch's model, and the metrics of training."""
        job = self.job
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
        metrics = [Estimate(reached).named("steps_to_target", subset="validation")]
        # Tested as saved, so that the scores are those that later commands will see.
        saved = find_model(str(writer.path / "model"), None, job.settings.trust_remote_code)
        return job.model.with_source(saved), [*metrics, *history.metrics()]

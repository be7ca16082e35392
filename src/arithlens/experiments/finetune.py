"""One model, fine-tuned on one task."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

from arithlens.datasets.diagnostics import kind_of_item
from arithlens.datasets.problems import pair_numbers, unordered
from arithlens.evaluation.intervals import proportion
from arithlens.experiments.study import Findings, as_call, conduct
from arithlens.models.devices import threads_for
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.progress import stage
from arithlens.runs.run import Run
from arithlens.runs.writer import RunWriter
from arithlens.settings.training import FinetuneSettings
from arithlens.training.job import Job
from arithlens.training.scoring import Scores
from arithlens.training.train import train
from arithlens.training.trainer import DivergedError


def run(settings: FinetuneSettings) -> Run:
    job = Job(settings)
    job.check()
    with threads_for(job.model.source.config):
        return conduct(settings, job.model, partial(_work, job))


def plan(settings: FinetuneSettings) -> list[dict[str, Any]]:
    job = Job(settings)
    return [{"job": job.task.rule.text, **job.describe()}]


def _work(job: Job, writer: RunWriter) -> Findings:
    settings, model = job.settings, job.model
    writer.record(task=job.task.save(writer.path), recipe=asdict(job.recipe))
    before = _test(job, model, "before")
    try:
        history = train(model, job.recipe, settings, job.examples(), job.validation, writer.path)
    except DivergedError:
        writer.record(status="diverged")
        raise
    # Tested as saved, so these are the scores that later commands will see.
    saved = find_model(str(writer.path / "model"), None, settings.trust_remote_code)
    after = _test(job, model.with_source(saved), "after")

    reached = history.steps_to(settings.target_accuracy)
    metrics = [
        *before.metrics,
        *after.metrics,
        _majority(job),
        {"metric": "steps_to_target", "value": reached, "subset": "validation"},
        *history.rows(),
    ]
    conditions = {
        "model": settings.model,
        "rule": job.task.rule.text,
        "digits": job.task.digits,
        "format": job.task.format.name,
        "train_size": len(job.train_problems),
        "split": job.task.held_out.kind,
        "seed": settings.seed,
    }
    details = {
        "best_epoch": history.best["epoch"],
        "steps": job.steps,
        "from_scratch": model.source.random_seed is not None,
        "blew_up": history.blew_up,
    }
    return Findings(
        [row | conditions for row in metrics], before.predictions + after.predictions, details
    )


def _test(job: Job, model: LanguageModel, when: str) -> Scores:
    trained = {unordered(*pair) for pair in job.task.train}
    predictions: list[dict[str, Any]] = []
    metrics: list[dict[str, Any]] = []
    with stage(f"Testing {when} training", len(job.tests)) as advance:
        for name, exam in job.tests.items():
            scores = exam.score(model.module, by_position=name == "test")
            conditions = {"subset": name, "stage": when}
            rows = scores.metrics
            if name != "test":
                for row, problem in zip(scores.predictions, exam.problems, strict=True):
                    row["item"] = kind_of_item(problem, trained)
                rows = list(_by_item(scores, pair_numbers(exam.problems)))
            predictions += [row | conditions for row in scores.predictions]
            metrics += [row | conditions for row in rows]
            advance(1)
    model.unload()
    return Scores(predictions, metrics)


def _by_item(scores: Scores, pairs: list[int]) -> Iterator[dict[str, Any]]:
    yield scores.metrics[0] | {"item": "all"}
    for item in ("novel", "seen", "trivial"):
        if places := [i for i, row in enumerate(scores.predictions) if row["item"] == item]:
            correct = [scores.predictions[i]["outcome"] == "correct" for i in places]
            yield {
                "metric": "accuracy",
                **proportion(correct, [pairs[i] for i in places]),
                "item": item,
            }


def _majority(job: Job) -> dict[str, Any]:
    """The score of always giving the commonest training answer."""
    commonest = Counter(problem.answer for problem in job.train_problems).most_common(1)[0][0]
    test = job.tests["test"].problems
    share = proportion([problem.answer == commonest for problem in test], pair_numbers(test))
    return {"metric": "majority_accuracy", **share, "subset": "test"}


finetune = as_call(FinetuneSettings, run)

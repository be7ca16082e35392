"""Loss and validation scores by epoch, kept on disk so that a resumed run has them all."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from transformers import TrainerState

from arithlens.files import Record, write_json
from arithlens.stats.metrics import Estimate, Metric, Metrics, under


class History:
    def __init__(self, path: Path):
        self._path = path
        self.epochs: list[Record] = json.loads(path.read_bytes()) if path.exists() else []

    def add(self, state: TrainerState, metrics: Sequence[Metric]) -> Record:
        """Record the epoch that has just ended, with its validation `metrics`, and return it."""
        # An epoch is redone if the run was killed between validating and saving it.
        self.epochs = [epoch for epoch in self.epochs if epoch["step"] < state.global_step]
        number = len(self.epochs) + 1
        start = self.epochs[-1]["step"] if self.epochs else 0
        logs = [log for log in state.log_history if "loss" in log and log["step"] > start]
        accuracy = next(metric.estimate for metric in metrics if metric.name == "accuracy")
        epoch = {
            "epoch": number,
            "step": state.global_step,
            "first_loss": logs[0]["loss"],
            "loss": _summed_loss(logs, start) / (state.global_step - start),
            "accuracy": accuracy.value,
            # A tie-break is worth at most half of one right answer.
            "score": accuracy.value + _tie_break(metrics, number) / (2 * (accuracy.n or 1)),
            "metrics": [metric.as_row() for metric in metrics],
        }
        self.epochs.append(epoch)
        write_json(self._path, self.epochs)
        return epoch

    @property
    def best(self) -> Record:
        return max(self.epochs, key=lambda epoch: epoch["score"])

    @property
    def blew_up(self) -> bool:
        """Whether the loss ended well above where it began, and above that of guessing digits."""
        # A loss that stays put differs by a few percent from one batch to another.
        return self.epochs[-1]["loss"] > max(1.25 * self.epochs[0]["first_loss"], math.log(10))

    def steps_to(self, accuracy: float) -> float:
        """Return the first step at which validation reached `accuracy`, or NaN if it never did."""
        for epoch in self.epochs:
            if epoch["accuracy"] >= accuracy:
                return epoch["step"]
        return math.nan

    def metrics(self) -> Metrics:
        for epoch in self.epochs:
            when = {"stage": "training", "epoch": epoch["epoch"], "step": epoch["step"]}
            yield Estimate(epoch["loss"]).named("loss", subset="train", **when)
            yield from under(map(Metric.of, epoch["metrics"]), subset="validation", **when)


def _summed_loss(logs: Sequence[Record], start: int) -> float:
    """Sum the loss over the steps from `start`. Each log has the mean since the log before."""
    total = 0.0
    for log in logs:
        total += log["loss"] * (log["step"] - start)
        start = log["step"]
    return total


def _tie_break(metrics: Sequence[Metric], epoch: int) -> float:
    """Return a number from 0 to 1 that ranks epochs of equal accuracy.

    Without it, a task that is never fully right would keep its first epoch. It is the mean accuracy
    of the digits. Where they are not scored, the later epoch wins.
    """
    by_digit = [metric for metric in metrics if metric.conditions.get("decoding") == "free"]
    if not by_digit:
        return 1 - 1 / epoch
    return sum(metric.estimate.value for metric in by_digit) / len(by_digit)

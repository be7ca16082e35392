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
        # An epoch is redone if the run was killed between validating and saving it.
        self.epochs = [epoch for epoch in self.epochs if epoch["step"] < state.global_step]
        start = self.epochs[-1]["step"] if self.epochs else 0
        losses = [log for log in state.log_history if "loss" in log and log["step"] > start]
        starts = [start, *(log["step"] for log in losses)]
        total = sum(log["loss"] * (log["step"] - s) for log, s in zip(losses, starts, strict=False))
        accuracy = next(each.estimate for each in metrics if each.name == "accuracy")
        free = [
            each.estimate.value for each in metrics if each.conditions.get("decoding") == "free"
        ]
        # Digits break ties, or a task that is never fully right would keep its first epoch.
        # Where they are not scored, the later epoch wins.
        tie_break = sum(free) / len(free) if free else 1 - 1 / (len(self.epochs) + 1)
        epoch = {
            "epoch": len(self.epochs) + 1,
            "step": state.global_step,
            "first_loss": losses[0]["loss"],
            "loss": total / (state.global_step - start),
            "accuracy": accuracy.value,
            "score": accuracy.value + tie_break / (2 * (accuracy.n or 1)),
            "metrics": [each.as_row() for each in metrics],
        }
        self.epochs.append(epoch)
        write_json(self._path, self.epochs)
        return epoch

    @property
    def best(self) -> Record:
        return max(self.epochs, key=lambda epoch: epoch["score"])

    @property
    def blew_up(self) -> bool:
        """The loss ended well above where it began, and above that of guessing digits."""
        # A loss that stays put differs by a few percent from one batch to another.
        return self.epochs[-1]["loss"] > max(1.25 * self.epochs[0]["first_loss"], math.log(10))

    def steps_to(self, accuracy: float) -> float:
        """NaN if validation never reached it."""
        return next((e["step"] for e in self.epochs if e["accuracy"] >= accuracy), math.nan)

    def metrics(self) -> Metrics:
        for epoch in self.epochs:
            when = {"stage": "training", "epoch": epoch["epoch"], "step": epoch["step"]}
            yield Estimate(epoch["loss"]).named("loss", subset="train", **when)
            yield from under(map(Metric.of, epoch["metrics"]), subset="validation", **when)

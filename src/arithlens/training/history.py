"""Loss and validation scores by epoch, kept on disk so that a resumed run has them all."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers import TrainerState

from arithlens.files import write_json

Metrics = list[dict[str, Any]]


class History:
    def __init__(self, path: Path):
        self._path = path
        self.epochs: list[dict[str, Any]] = json.loads(path.read_bytes()) if path.exists() else []

    def add(self, state: TrainerState, metrics: Metrics) -> dict[str, Any]:
        # An epoch is redone if the run was killed between validating and saving it.
        self.epochs = [epoch for epoch in self.epochs if epoch["step"] < state.global_step]
        start = self.epochs[-1]["step"] if self.epochs else 0
        losses = [log for log in state.log_history if "loss" in log and log["step"] > start]
        starts = [start, *(log["step"] for log in losses)]
        total = sum(log["loss"] * (log["step"] - s) for log, s in zip(losses, starts, strict=False))
        accuracy = next(row for row in metrics if row["metric"] == "accuracy")
        free = [row["value"] for row in metrics if row.get("decoding") == "free"]
        # Digits break ties, or a task that is never fully right would keep its first epoch.
        # Where they are not scored, the later epoch wins.
        tie_break = sum(free) / len(free) if free else 1 - 1 / (len(self.epochs) + 1)
        epoch = {
            "epoch": len(self.epochs) + 1,
            "step": state.global_step,
            "first_loss": losses[0]["loss"],
            "loss": total / (state.global_step - start),
            "accuracy": accuracy["value"],
            "score": accuracy["value"] + tie_break / (2 * accuracy["n"]),
            "metrics": metrics,
        }
        self.epochs.append(epoch)
        write_json(self._path, self.epochs)
        return epoch

    @property
    def best(self) -> dict[str, Any]:
        return max(self.epochs, key=lambda epoch: epoch["score"])

    @property
    def blew_up(self) -> bool:
        """The loss ended above where it began, and above that of guessing digits."""
        return self.epochs[-1]["loss"] > max(self.epochs[0]["first_loss"], math.log(10))

    def steps_to(self, accuracy: float) -> int | None:
        return next((epoch["step"] for epoch in self.epochs if epoch["accuracy"] >= accuracy), None)

    def rows(self) -> Iterator[dict[str, Any]]:
        for epoch in self.epochs:
            when = {"stage": "training", "epoch": epoch["epoch"], "step": epoch["step"]}
            yield {"metric": "loss", "value": epoch["loss"], "subset": "train", **when}
            yield from ({**row, "subset": "validation", **when} for row in epoch["metrics"])

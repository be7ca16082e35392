"""Run a `probe` command, and write each stage's seconds and peak of GPU memory to a JSON file.

    python benchmarks/stages.py stages.json sign --model smollm2-135m

A stage is a step whose progress the command shows. One within another is counted only once.
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from rich.console import Console

from arithlens import progress
from arithlens.cli.main import probe

OTHER = "Everything else: imports, prompts and statistics"
# These show no progress of their own.
SILENT_STAGES = {
    "arithlens.models.source.folder_fingerprint": "Hashing the checkpoint",
    "arithlens.models.loading.load_weights": "Loading the weights",
    "arithlens.studies.study.write_report": "Drawing the report",
}
# Studies leave out their costliest tests on a model that cannot do the task.
AS_IF_ABLE = {
    "arithlens.studies.circuit.behaviour.Behaviour.has_shares": lambda *_, **__: True,
    "arithlens.tasks.lined_up.LinedUp.are_written": lambda *given: np.ones(len(given[-1]), bool),
}


class StageClock(Console):
    """Stands in for the console of `progress`, as a log that is told when stages start and end."""

    def __init__(self) -> None:
        super().__init__(force_terminal=False, force_jupyter=False)
        self.stages: dict[str, dict[str, float]] = defaultdict(lambda: {"seconds": 0, "peak": 0})
        self._running = [OTHER]
        self._since = time.perf_counter()

    def print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)
        self.charge()
        if line.endswith(" ..."):
            self._running.append(line.removesuffix(" ..."))
        elif line.startswith(f"{self._running[-1]}: done"):
            self._running.pop()

    def charge(self) -> None:
        """Put what has happened since the last call down to the innermost stage."""
        stage = self.stages[self._running[-1]]
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            stage["peak"] = max(stage["peak"], torch.cuda.max_memory_allocated())
            torch.cuda.reset_peak_memory_stats()
        now = time.perf_counter()
        stage["seconds"] += now - self._since
        self._since = now


def as_stage(function: Callable[..., Any], description: str) -> Callable[..., Any]:
    def staged(*args: Any, **options: Any) -> Any:
        with progress.stage(description, 1):
            return function(*args, **options)

    return staged


def by_stage(command: Sequence[str], as_if_able: bool) -> dict[str, dict[str, float]]:
    clock = StageClock()
    replacements: dict[str, Any] = {"arithlens.progress._console": clock}
    for name, description in SILENT_STAGES.items():
        replacements[name] = as_stage(resolve_name(name), description)
    if as_if_able:
        replacements |= AS_IF_ABLE
    with ExitStack() as patches:
        for name, replacement in replacements.items():
            patches.enter_context(patch(name, replacement))
        probe.main(list(command), standalone_mode=False)
    clock.charge()
    return clock.stages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--as-if-able", action="store_true", help="Count every answer as right.")
    parser.add_argument("file", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    options.file.write_text(json.dumps(by_stage(options.command, options.as_if_able)))


if __name__ == "__main__":
    main()

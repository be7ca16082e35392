"""Side-by-side timing: contenders take turns, so that a busy moment costs each alike."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch


def race(
    contenders: dict[str, Callable[[], Any]], rounds: int
) -> tuple[dict[str, float], dict[str, Any]]:
    """Each contender's median seconds, and its last result."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results = {}
    for _ in range(rounds):
        for name, contender in contenders.items():
            started = time.perf_counter()
            results[name] = contender()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) for name, times in seconds.items()}, results


def describe_machine() -> str:
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    cpu = torch.cpu.get_capabilities().get("cpu_name")
    return f"{cpu}, {torch.get_num_threads()} threads{gpu}, torch {torch.__version__}"

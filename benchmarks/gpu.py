"""`make gpu-check`: the equivalence tests on CUDA, then whole commands, by stage.

The checkpoints have the shapes of Gemma-2-9B and Llama-3.1-8B, and random weights. They are written
to a temporary folder one at a time, so nothing is downloaded. Each command has its own process.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import torch
from scale import peak_anonymous_bytes
from stages import OTHER
from stand_ins import GEMMA, LLAMA, StandIn
from timing import describe_machine

from arithlens.files import free_disk
from arithlens.models.memory_budget import free_memory

ROOT = Path(__file__).parents[1]
TESTS = ["tests/device/checks.py", "tests/models/test_offload.py"]
GPU_BYTES = 23 * 10**9
DISK_BYTES = 30 * 10**9
ONE_STEP = "carry = (A2 + B2) // 10; answer = 10 * (A1 + B1 + carry) + (A2 + B2) % 10"


@dataclass(frozen=True)
class Command:
    line: str
    as_if_able: bool = False
    """Whether every answer counts as right, so that no test is left out."""
    goal_seconds: float | None = None


@dataclass(frozen=True)
class Timing:
    seconds: float
    """From the start of the process to its end."""
    main_memory: int
    stages: dict[str, dict[str, float]]


def commands(gemma: StandIn, llama: StandIn) -> list[tuple[StandIn, list[Command]]]:
    middle = gemma.shape["num_hidden_layers"] // 2
    on_gemma = [
        Command("sign", goal_seconds=60),
        Command("circuit sign", as_if_able=True),
        Command(f"algorithm {shlex.quote(ONE_STEP)} --layer {middle}", as_if_able=True),
    ]
    return [(gemma, on_gemma), (llama, [Command("sign")])]


def timed(arguments: Sequence[str], as_if_able: bool, folder: Path) -> Timing | None:
    """Run `probe` with a cache in `folder`. Return None if it fails."""
    file = folder / "stages.json"
    script = [sys.executable, ROOT / "benchmarks/stages.py"]
    if as_if_able:
        script.append("--as-if-able")
    environment = os.environ | {"ARITHLENS_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}
    started = time.perf_counter()
    with subprocess.Popen(
        [*script, file, *arguments], env=environment, stdout=subprocess.DEVNULL
    ) as process:
        main_memory = peak_anonymous_bytes(process)
    if process.returncode:
        return None
    return Timing(time.perf_counter() - started, main_memory, json.loads(file.read_text()))


def as_table(title: str, timing: Timing, goal_seconds: float | None) -> str:
    def row(name: str, seconds: float, peak: float) -> str:
        return f"| {name} | {seconds:.1f} | {peak / 1e9:.1f} |"

    lines = [f"\n| {title} | Seconds | Peak on the GPU (GB) |", "|---|---|---|"]
    left = timing.seconds
    for name, stage in timing.stages.items():
        if name != OTHER:
            lines.append(row(name, stage["seconds"], stage["peak"]))
            left -= stage["seconds"]
    lines.append(row(OTHER, left, timing.stages[OTHER]["peak"]))
    peak = max(stage["peak"] for stage in timing.stages.values())
    lines.append(row("**In all**", timing.seconds, peak))
    lines.append(f"\nPeak of main memory, without mapped files: {timing.main_memory / 1e9:.1f} GB.")
    if goal_seconds:
        verdict = "met" if timing.seconds <= goal_seconds else "missed"
        lines.append(f"The goal of {goal_seconds:.0f} s was {verdict}.")
    return "\n".join(lines)


def time_commands(stand_in: StandIn, on_it: Sequence[Command], device: str, dtype: str) -> bool:
    """Print a table for each command, and return whether they all ran."""
    all_ran = True
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        stand_in.write(folder / "model", device, dtype)
        for number, command in enumerate(on_it):
            arguments = shlex.split(command.line)
            title = f"`probe {arguments[0]}`, in {stand_in.name}'s shape"
            arguments += ["--model", str(folder / "model"), "--out", str(folder / f"run-{number}")]
            arguments += ["--device", device, "--dtype", dtype]
            timing = timed(arguments, command.as_if_able, folder)
            if timing:
                print(as_table(title, timing, command.goal_seconds), flush=True)
            else:
                print(f"\n{title}: failed.", flush=True)
                all_ran = False
    return all_ran


def passes_tests() -> bool:
    environment = os.environ | {"ARITHLENS_TEST_DEVICE": "cuda", "HF_HUB_OFFLINE": "1"}
    pytest = [sys.executable, "-m", "pytest", *TESTS, "-k", "checks or cuda or single_gpu"]
    return subprocess.run(pytest, cwd=ROOT, env=environment, check=False).returncode == 0


def require_room() -> None:
    cure = "run benchmarks/gpu.py --blocks 8"
    if free_memory(0) < GPU_BYTES:
        sys.exit(f"The timings need {GPU_BYTES / 1e9:.0f} GB of GPU memory. With less, {cure}.")
    if free_disk(Path(gettempdir())) < DISK_BYTES:
        sys.exit(
            f"The timings need {DISK_BYTES / 1e9:.0f} GB in {gettempdir()}. Set TMPDIR to a larger "
            f"disk, or {cure}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, help="Fewer than the models have, for a small GPU.")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(f"No GPU: torch {torch.__version__} sees no CUDA device, so nothing was checked.")
    started = time.perf_counter()
    successes = [passes_tests()]
    stand_ins = [GEMMA, LLAMA]
    if options.blocks:
        depth = {"num_hidden_layers": options.blocks}
        stand_ins = [replace(stand_in, shape=stand_in.shape | depth) for stand_in in stand_ins]
    else:
        require_room()
    print(f"{describe_machine()}; {options.blocks or 'all'} blocks in bfloat16", flush=True)
    for stand_in, on_it in commands(*stand_ins):
        successes.append(time_commands(stand_in, on_it, "cuda", "bfloat16"))
    print(f"\nThe whole check took {time.perf_counter() - started:.0f} s.")
    if not all(successes):
        sys.exit("A test or a command failed.")


if __name__ == "__main__":
    main()

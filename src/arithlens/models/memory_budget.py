"""Free memory and disk, and refusing early what cannot fit in them."""

import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch
from huggingface_hub import try_to_load_from_cache

from arithlens.errors import ArithlensError
from arithlens.files import cache_folder, free_disk
from arithlens.models.quantised import quantisation_of
from arithlens.models.skeleton import skeleton, weight_bytes
from arithlens.models.source import ModelSource
from arithlens.runs import ranks
from arithlens.settings.amounts import in_bytes

Place = int | str
"""A GPU's index, `cpu`, `mps` or `disk`, as accelerate names them."""

# What must be left beside the weights, as a share of them, for a model to count as fitting.
HEADROOM = 0.1


def free_memory(place: Place) -> int:
    """0 for a GPU that is too full to be asked, or that another process holds alone."""
    if isinstance(place, int):
        try:
            free = torch.cuda.mem_get_info(place)[0]
        except RuntimeError:
            return 0
        return free + torch.cuda.memory_reserved(place) - torch.cuda.memory_allocated(place)
    if place == "mps":
        return torch.mps.recommended_max_memory()
    return min([psutil.virtual_memory().available, *_control_group_limits()])


def release_freed_memory() -> None:
    """glibc keeps the gaps that tensors of ever new sizes leave, so a long run would only grow."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _control_group_limits() -> Iterator[int]:
    """What a container or a Slurm job allows, on Linux."""
    groups = Path("/proc/self/cgroup")
    if not groups.exists():
        return
    for line in groups.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for group in (Path(name), *Path(name).parents):
            limit = Path(f"/sys/fs/cgroup/{controllers}{group}") / file
            if limit.is_file() and (text := limit.read_text().strip()).isdecimal():
                yield int(text)


def require_scratch_room(source: ModelSource, size: int) -> None:
    free = free_disk(cache_folder())
    if size <= free:
        return
    kind = "merged"
    cure = "Set ARITHLENS_CACHE to a larger disk"
    if source.random_seed is not None:
        kind = "random"
        cure += ", or pass --skip-control random_weights"
    raise ArithlensError(
        f"Making {kind} weights takes {in_bytes(size)} of disk in {cache_folder()}, and "
        f"{in_bytes(free)} is free. {cure}."
    )


def require_download_room(source: ModelSource, parameters: int) -> None:
    if source.commit is None or source.random_seed is not None:
        return
    config_file = try_to_load_from_cache(source.location, "config.json", revision=source.commit)
    snapshot = Path(str(config_file)).parent
    held = sum(file.stat().st_size for file in snapshot.glob("*") if file.is_file())
    stored = source.config.dtype if isinstance(source.config.dtype, torch.dtype) else torch.float16
    needed = parameters * stored.itemsize - held
    free = free_disk(snapshot)
    if needed > free:
        raise ArithlensError(
            f"Downloading {source.name} takes {in_bytes(needed)} more, and {in_bytes(free)} of "
            "disk is free. Set HF_HOME to a larger disk."
        )


def require_training_room(
    source: ModelSource, dtype: torch.dtype, device: Place, full: bool, shards: int
) -> None:
    """Raise if training cannot fit. If `full`, each weight has a gradient and two moments too."""
    if quantisation_of(source.config):
        return
    size = weight_bytes(skeleton(source, dtype))
    # Each process reads the whole model into main memory before it keeps only its shard.
    copies = ranks.on_this_machine() if shards > 1 else 0
    free = free_memory("cpu")
    if copies * size > free:
        raise ArithlensError(
            f"Under --fsdp, each of the {copies} processes on this machine first loads all "
            f"{in_bytes(size)} of {source.name}, and {in_bytes(free)} of main memory is free. "
            "Ask for more memory, or start fewer processes on each machine."
        )
    needed = size * (4 if full else 1 + HEADROOM) / shards
    free = free_memory(device)
    if needed > free:
        cures = []
        if full:
            cures.append("--method lora")
        if dtype.itemsize > 2:
            cures.append("--dtype bfloat16")
        raise ArithlensError(
            f"Training {source.name} needs at least {in_bytes(needed)} on each device, and "
            f"{in_bytes(free)} is free. Use {', '.join([*cures, 'a smaller model'])}, or --fsdp "
            "over more GPUs under torchrun."
        )

"""Where a model's weights go, worked out from its config before any are read."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import torch
from accelerate import infer_auto_device_map, init_empty_weights
from accelerate.utils import get_balanced_memory
from huggingface_hub import try_to_load_from_cache
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.files import cache_folder, free_disk
from arithlens.models.source import ModelSource, needs_remote_code
from arithlens.models.structure import find_blocks
from arithlens.settings.amounts import in_bytes

Place = int | str
"""A GPU's index, `cpu`, `mps` or `disk`, as accelerate names them."""

# What must be left beside the weights, as a share of them, for a model to count as fitting.
_HEADROOM = 0.1


@dataclass(frozen=True)
class Placement:
    device_map: dict[str, Place] | None = None
    """None if the whole model is on one device."""
    work_bytes: int | None = None
    """What the engine may use beside the weights, if the user set a limit."""

    uses_scratch: bool = False
    """Whether weights that are made here, random or merged, are made in files."""

    @property
    def offloads(self) -> bool:
        places = set((self.device_map or {}).values())
        return "disk" in places or ("cpu" in places and len(places) > 1)


def free_memory(place: Place) -> int:
    if isinstance(place, int):
        held = torch.cuda.memory_reserved(place) - torch.cuda.memory_allocated(place)
        return torch.cuda.mem_get_info(place)[0] + held
    if place == "mps":
        return torch.mps.recommended_max_memory()
    return min([psutil.virtual_memory().available, *_control_group_limits()])


def _control_group_limits() -> Iterator[int]:
    """What a container or a Slurm job allows, on Linux."""
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, name = line.split(":", 2)
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for group in (Path(name), *Path(name).parents):
            limit = Path(f"/sys/fs/cgroup/{controllers}{group}") / file
            if limit.is_file() and (text := limit.read_text().strip()).isdecimal():
                yield int(text)


def from_config(source: ModelSource, dtype: torch.dtype | str) -> PreTrainedModel:
    options: dict[str, Any] = {"dtype": dtype, "trust_remote_code": source.trust_remote_code}
    code = getattr(source.config, "auto_map", {}).get("AutoModelForCausalLM")
    known = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(source.config), None)
    # Once fetched, the class is reused, and transformers would hand it this argument.
    is_fetched = known and not known.__module__.startswith("transformers.")
    if source.trust_remote_code and code and "--" not in code and not is_fetched:
        # Or the model's own code would come from its main branch, which the user has not read.
        options["code_revision"] = source.commit
    return AutoModelForCausalLM.from_config(copy.deepcopy(source.config), **options)


def skeleton(source: ModelSource, dtype: torch.dtype) -> PreTrainedModel:
    """The model with shapes and no weights."""
    try:
        with init_empty_weights(), torch.random.fork_rng(devices=[]):
            module = from_config(source, dtype)
    except ValueError as error:
        if "trust_remote_code" in str(error):
            raise needs_remote_code(source.name) from error
        raise ArithlensError(f"{source.name} is not a causal language model.") from error
    module.tie_weights()
    return module


def weight_bytes(module: torch.nn.Module) -> int:
    return sum(weight.numel() * weight.element_size() for weight in module.parameters())


def place(
    source: ModelSource, dtype: torch.dtype, devices: list[Place], most: int | None
) -> Placement:
    """Fill `devices`. Weights go elsewhere only under a limit of `most` bytes on each."""
    # A quantised model's config does not tell its size.
    if getattr(source.config, "quantization_config", None) and most is None:
        return Placement()
    module = skeleton(source, dtype)
    size = weight_bytes(module)
    _require_download_room(source, size // dtype.itemsize)
    placement = _fit(source.name, module, devices, most)
    # They are made on the CPU, whose memory may be smaller than that of the GPUs.
    is_made = source.random_seed is not None or (source.adapter and placement.device_map)
    if is_made and (placement.offloads or size > free_memory("cpu")):
        _require_scratch_room(source, size)
        return replace(placement, uses_scratch=True)
    return placement


def _fit(name: str, module: PreTrainedModel, devices: list[Place], most: int | None) -> Placement:
    size, blocks = weight_bytes(module), find_blocks(module)
    room = {device: min(free_memory(device), most or 2**62) for device in devices}
    if size * (1 + _HEADROOM) <= room[devices[0]]:
        return Placement(None, most and room[devices[0]] - size)
    whole = [type(block).__name__ for block in blocks]
    if len(devices) > 1 and size * (1 + _HEADROOM) <= sum(room.values()):
        budget = {device: int(free / (1 + _HEADROOM)) for device, free in room.items()}
        for shares in (get_balanced_memory(module, dict(budget), whole), budget):
            spread = Placement(dict(infer_auto_device_map(module, shares, whole)))
            if not spread.offloads:
                return spread
    # The embedding stays put, one more part of that size is read at a time, and as much again is
    # left for the engine: the more tokens it holds, the fewer times the rest is read.
    least = 4 * max(map(weight_bytes, (module.get_input_embeddings(), *blocks)))
    if most is None or room[devices[0]] < least:
        raise _too_large(name, module, list(room.values()), least, most)
    if getattr(module.config, "rescale_every", 0):
        raise ArithlensError(f"{name} rewrites its weights as it runs, so it cannot be offloaded.")
    shares = {device: free // 2 for device, free in room.items()}
    shares.setdefault("cpu", min(free_memory("cpu"), most) // 2)
    return Placement(dict(infer_auto_device_map(module, shares, whole)), room[devices[0]] // 2)


def _too_large(
    name: str, module: PreTrainedModel, room: list[int], least: int, most: int | None
) -> ArithlensError:
    size, dtype = weight_bytes(module), module.dtype
    # Blocks are not split, so each further device may waste the room of a few.
    needed = size * (1 + _HEADROOM) + (len(room) - 1) * least
    cures = [f"{in_bytes(needed)} of memory"]
    if dtype.itemsize > 2:
        cures.append(f"--dtype bfloat16, which halves it to {in_bytes(size / 2)}")
    enough = (
        in_bytes(max(least * 1.06, 0 if most else room[0] // 2)).replace(" ", "").replace(",", "")
    )
    if least < size:
        cures.append(f"--max-memory {enough}, which leaves the rest on disk (not for training)")
    return ArithlensError(
        f"{name} has {in_bytes(size)} of weights in {str(dtype).removeprefix('torch.')}, and "
        f"{in_bytes(sum(room))} of memory is {'allowed' if most else 'free'}. It would fit with: "
        f"{'; or '.join(cures)}."
    )


def _require_scratch_room(source: ModelSource, size: int) -> None:
    if size > (free := free_disk(cache_folder())):
        cure = ", or pass --skip-control random_weights" * (source.random_seed is not None)
        raise ArithlensError(
            f"Making {'random' if cure else 'merged'} weights takes {in_bytes(size)} of disk "
            f"in {cache_folder()}, and {in_bytes(free)} is free. Set ARITHLENS_CACHE to a larger "
            f"disk{cure}."
        )


def _require_download_room(source: ModelSource, parameters: int) -> None:
    if source.commit is None or source.random_seed is not None:
        return
    snapshot = Path(
        str(try_to_load_from_cache(source.location, "config.json", revision=source.commit))
    ).parent
    held = sum(file.stat().st_size for file in snapshot.glob("*") if file.is_file())
    stored = source.config.dtype if isinstance(source.config.dtype, torch.dtype) else torch.float16
    if (needed := parameters * stored.itemsize - held) > (free := free_disk(snapshot)):
        raise ArithlensError(
            f"Downloading {source.name} takes {in_bytes(needed)} more, and {in_bytes(free)} of "
            "disk is free. Set HF_HOME to a larger disk."
        )


def require_training_room(
    source: ModelSource, dtype: torch.dtype, device: Place, full: bool, shards: int
) -> None:
    """Training all weights also holds their gradients and two AdamW moments."""
    if getattr(source.config, "quantization_config", None):
        return
    needed = weight_bytes(skeleton(source, dtype)) * (4 if full else 1 + _HEADROOM) / shards
    if needed > (free := free_memory(device)):
        cures = ["--method lora"] * full + ["--dtype bfloat16"] * (dtype.itemsize > 2)
        raise ArithlensError(
            f"Training {source.name} needs at least {in_bytes(needed)} on each device, and "
            f"{in_bytes(free)} is free. Use {', '.join([*cures, 'a smaller model'])}, or --fsdp "
            "over more GPUs under torchrun."
        )

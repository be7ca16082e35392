"""Where a model's weights go, worked out from its config before any are read."""

import copy
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from accelerate import infer_auto_device_map, init_empty_weights
from accelerate.utils import get_balanced_memory
from huggingface_hub import try_to_load_from_cache
from transformers import AutoModelForCausalLM, PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.files import cache_folder, free_disk
from arithlens.models.source import ModelSource, needs_remote_code
from arithlens.models.structure import find_blocks
from arithlens.settings.amounts import in_bytes

Place = int | str
"""A GPU's index, `cpu`, `mps` or `disk`, as accelerate names them."""

# What must be left beside the weights, as a share of them, for a model to count as fitting.
_HEADROOM = 0.1
_CONTROL_GROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Placement:
    device_map: dict[str, Place] | None = None
    """None if the whole model is on one device."""
    work_bytes: int | None = None
    """What the engine may use beside the weights, if the user set a limit."""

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
    limits = (
        Path(name).read_text().strip() for name in _CONTROL_GROUP_LIMITS if Path(name).exists()
    )
    return min([psutil.virtual_memory().available, *(int(n) for n in limits if n.isdecimal())])


def skeleton(source: ModelSource, dtype: torch.dtype) -> PreTrainedModel:
    """The model with shapes and no weights."""
    try:
        with init_empty_weights(), torch.random.fork_rng(devices=[]):
            module = AutoModelForCausalLM.from_config(
                copy.deepcopy(source.config),
                dtype=dtype,
                trust_remote_code=source.trust_remote_code,
            )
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
    size, blocks = weight_bytes(module), find_blocks(module)
    _require_download_room(source, size // dtype.itemsize)
    room = {device: min(free_memory(device), most or 2**62) for device in devices}
    if size * (1 + _HEADROOM) <= room[devices[0]]:
        return Placement(None, most and room[devices[0]] - size)
    whole = [type(block).__name__ for block in blocks]
    # The embedding stays put, and one more part of that size is read at a time.
    smallest = 2 * max(map(weight_bytes, (module.get_input_embeddings(), *blocks)))
    if len(devices) > 1 and size * (1 + _HEADROOM) <= sum(room.values()):
        budget = {device: int(free / (1 + _HEADROOM)) for device, free in room.items()}
        balanced = get_balanced_memory(module, dict(budget), whole)
        for shares in (balanced, budget):
            spread = Placement(dict(infer_auto_device_map(module, shares, whole)))
            if not spread.offloads:
                return spread
    if most is None or room[devices[0]] < 2 * smallest:
        raise _too_large(source.name, size, dtype, sum(room.values()), 2 * smallest, most)
    # Half is left for the engine: the more tokens it holds, the fewer times the rest is read.
    shares = {device: free // 2 for device, free in room.items()}
    shares.setdefault("cpu", min(free_memory("cpu"), most) // 2)
    device_map = dict(infer_auto_device_map(module, shares, whole))
    if source.random_seed is not None or source.adapter:
        _require_scratch_room(source, size)
    return Placement(device_map, room[devices[0]] // 2)


def _too_large(
    name: str, size: int, dtype: torch.dtype, room: int, smallest: int, most: int | None
) -> ArithlensError:
    cures = [f"a device with {in_bytes(size * (1 + _HEADROOM))} free"]
    if dtype.itemsize > 2:
        cures.append(f"--dtype bfloat16, which halves it to {in_bytes(size / 2)}")
    enough = (
        in_bytes(max(smallest * 1.06, 0 if most else room // 2)).replace(" ", "").replace(",", "")
    )
    if smallest < size:
        cures.append(f"--max-memory {enough}, which leaves the rest on disk")
    return ArithlensError(
        f"{name} has {in_bytes(size)} of weights in {str(dtype).removeprefix('torch.')}, and "
        f"{in_bytes(room)} of memory is {'allowed' if most else 'free'}. It would fit with: "
        f"{'; or '.join(cures)}."
    )


def _require_scratch_room(source: ModelSource, size: int) -> None:
    if size > (free := free_disk(cache_folder())):
        cure = ", or pass --skip-control random_weights" * (source.random_seed is not None)
        raise ArithlensError(
            f"Offloading {'random' if cure else 'merged'} weights takes {in_bytes(size)} of disk "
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

"""Where a model's weights go, worked out from its config before any are read."""

from dataclasses import dataclass, replace

import torch
from accelerate import infer_auto_device_map
from accelerate.utils import compute_module_sizes, get_balanced_memory
from transformers import PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.models.memory_budget import (
    HEADROOM,
    Place,
    free_memory,
    require_download_room,
    require_scratch_room,
)
from arithlens.models.quantised import quantisation_of
from arithlens.models.skeleton import skeleton, weight_bytes
from arithlens.models.source import ModelSource
from arithlens.models.structure import find_blocks
from arithlens.settings.amounts import in_bytes


@dataclass(frozen=True)
class Placement:
    first: Place
    """Where inputs go, and the weights too if they fit."""
    device_map: dict[str, Place] | None = None
    """None if the whole model is on one device."""
    work_bytes: int | None = None
    """What the engine may use beside the weights, if the user set a limit."""

    uses_scratch: bool = False
    """Whether weights that are made here, random or merged, are made in files."""

    @property
    def device(self) -> torch.device:
        return (
            torch.device("cuda", self.first)
            if isinstance(self.first, int)
            else torch.device(self.first)
        )

    @property
    def offloads(self) -> bool:
        places = set((self.device_map or {}).values())
        return "disk" in places or ("cpu" in places and len(places) > 1)


def place(
    source: ModelSource,
    dtype: torch.dtype,
    devices: list[Place],
    most: int | None,
    may_offload: bool = False,
) -> Placement:
    """Fill `devices`. Weights go elsewhere if they `may_offload`, or past `most` bytes on each."""
    if not (devices := [device for device in devices if free_memory(device)]):
        raise ArithlensError("The GPU is busy or full. Wait for it, or give --device another.")
    # A quantised model's config does not tell its size.
    quantisation = quantisation_of(source.config)
    if quantisation and most is None:
        return Placement(max(devices, key=free_memory))
    module = skeleton(source, dtype)
    size = weight_bytes(module)
    require_download_room(source, size // dtype.itemsize)
    if may_offload and most is None and size * (1 + HEADROOM) > sum(map(free_memory, devices)):
        most = max(map(free_memory, [*devices, "cpu"]))
    placement = _fit(source.name, module, devices, most)
    if placement.offloads and quantisation.get("quant_method") == "bitsandbytes":
        raise ArithlensError(
            f"{source.name} is quantised with bitsandbytes, whose weights cannot be offloaded. "
            "Leave out --max-memory."
        )
    # They are made on the CPU, whose memory may be smaller than that of the GPUs.
    is_made = source.random_seed is not None or (source.adapter and placement.device_map)
    if is_made and (placement.offloads or size > free_memory("cpu")):
        require_scratch_room(source, size)
        return replace(placement, uses_scratch=True)
    return placement


def _fit(name: str, module: PreTrainedModel, devices: list[Place], most: int | None) -> Placement:
    size, blocks = weight_bytes(module), find_blocks(module)
    room = {device: min(free_memory(device), most or 2**62) for device in devices}
    for device in devices:
        if size * (1 + HEADROOM) <= room[device]:
            return Placement(device, None, most and room[device] - size)
    whole = [type(block).__name__ for block in blocks]
    if len(devices) > 1 and size * (1 + HEADROOM) <= sum(room.values()):
        budget = {device: int(free / (1 + HEADROOM)) for device, free in room.items()}
        for shares in (get_balanced_memory(module, dict(budget), whole), budget):
            spread = Placement(devices[0], dict(infer_auto_device_map(module, shares, whole)))
            if not spread.offloads:
                return replace(spread, work_bytes=most and _least_left(module, spread, room))
    # The embedding stays put, one more part of that size is read at a time, and as much again is
    # left for the engine: the more tokens it holds, the fewer times the rest is read.
    least = 4 * max(map(weight_bytes, (module.get_input_embeddings(), *blocks)))
    if most is None or room[devices[0]] < least:
        raise _too_large(name, module, list(room.values()), least, most)
    if getattr(module.config, "rescale_every", 0):
        raise ArithlensError(f"{name} rewrites its weights as it runs, so it cannot be offloaded.")
    shares = {device: free // 2 for device, free in room.items()}
    shares.setdefault("cpu", min(free_memory("cpu"), most) // 2)
    device_map = dict(infer_auto_device_map(module, shares, whole))
    used = [free for device, free in room.items() if device in {devices[0], *device_map.values()}]
    return Placement(devices[0], device_map, min(used) // 2)


def _least_left(module: PreTrainedModel, spread: Placement, room: dict[Place, int]) -> int:
    """The room beside the weights on the fullest device."""
    sizes, left = compute_module_sizes(module), dict[Place, int]()
    for name, device in (spread.device_map or {}).items():
        left[device] = left.get(device, room[device]) - sizes[name]
    return min(left.values())


def _too_large(
    name: str, module: PreTrainedModel, room: list[int], least: int, most: int | None
) -> ArithlensError:
    size, dtype = weight_bytes(module), module.dtype
    # Blocks are not split, so each further device may waste the room of a few.
    needed = size * (1 + HEADROOM) + (len(room) - 1) * least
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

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
        if isinstance(self.first, int):
            return torch.device("cuda", self.first)
        return torch.device(self.first)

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
    devices = [device for device in devices if free_memory(device)]
    if not devices:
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
    # They may be made on the CPU, whose memory may be smaller than that of the GPUs.
    is_made = source.random_seed is not None or (source.adapter and placement.device_map)
    if is_made and (placement.offloads or size > free_memory("cpu")):
        require_scratch_room(source, size)
        return replace(placement, uses_scratch=True)
    return placement


def _fit(name: str, module: PreTrainedModel, devices: list[Place], most: int | None) -> Placement:
    """Put the weights on one device, or else spread them over several, or else offload some."""
    size = weight_bytes(module)
    needed = size * (1 + HEADROOM)
    room = {device: free_memory(device) for device in devices}
    if most is not None:
        room = {device: min(free, most) for device, free in room.items()}
    for device in devices:
        if needed <= room[device]:
            return Placement(device, work_bytes=None if most is None else room[device] - size)
    if len(devices) > 1 and needed <= sum(room.values()):
        spread = _spread(module, room)
        if spread:
            work_bytes = None if most is None else _least_left(module, spread, room)
            return replace(spread, work_bytes=work_bytes)
    return _offloaded(name, module, room, most)


def _unsplit(module: PreTrainedModel) -> list[str]:
    """The names of the classes whose weights accelerate must keep on one device: the blocks."""
    return [type(block).__name__ for block in find_blocks(module)]


def _spread(module: PreTrainedModel, room: dict[Place, int]) -> Placement | None:
    """Share the weights out evenly, or else fill the devices in turn. None if some are left."""
    unsplit = _unsplit(module)
    first = next(iter(room))
    budget = {device: int(free / (1 + HEADROOM)) for device, free in room.items()}
    even_budget = get_balanced_memory(module, dict(budget), unsplit)
    for shares in (even_budget, budget):
        placement = Placement(first, dict(infer_auto_device_map(module, shares, unsplit)))
        if not placement.offloads:
            return placement
    return None


def _offloaded(
    name: str, module: PreTrainedModel, room: dict[Place, int], most: int | None
) -> Placement:
    """Give half of each device's room to weights, and leave the rest on the CPU or on disk."""
    first = next(iter(room))
    parts = [module.get_input_embeddings(), *find_blocks(module)]
    # The embedding stays put, one more part of that size is read at a time, and as much again is
    # left for the engine: the more tokens it holds, the fewer times the rest is read.
    least = 4 * max(map(weight_bytes, parts))
    if most is None or room[first] < least:
        raise _too_large(name, module, list(room.values()), least, most)
    if getattr(module.config, "rescale_every", 0):
        raise ArithlensError(f"{name} rewrites its weights as it runs, so it cannot be offloaded.")
    shares = {device: free // 2 for device, free in room.items()}
    shares.setdefault("cpu", min(free_memory("cpu"), most) // 2)
    device_map = dict(infer_auto_device_map(module, shares, _unsplit(module)))
    in_use = {first, *device_map.values()}
    least_room = min(free for device, free in room.items() if device in in_use)
    return Placement(first, device_map, work_bytes=least_room // 2)


def _least_left(module: PreTrainedModel, spread: Placement, room: dict[Place, int]) -> int:
    """The room beside the weights on the fullest device."""
    sizes = compute_module_sizes(module)
    left: dict[Place, int] = {}
    for name, device in (spread.device_map or {}).items():
        left[device] = left.get(device, room[device]) - sizes[name]
    return min(left.values())


class TooLargeError(ArithlensError):
    """The weights do not fit. Its message says how much memory would do."""


def _too_large(
    name: str, module: PreTrainedModel, room: list[int], least: int, most: int | None
) -> TooLargeError:
    size = weight_bytes(module)
    # Blocks are not split, so each further device may waste the room of a few.
    needed = size * (1 + HEADROOM) + (len(room) - 1) * least
    cures = [f"{in_bytes(needed)} of memory"]
    if module.dtype.itemsize > 2:
        cures.append(f"--dtype bfloat16, which halves it to {in_bytes(size / 2)}")
    if least < size:
        # With a margin, since the amount is rounded as it is written.
        enough = least * 1.06
        if most is None:
            enough = max(enough, room[0] // 2)
        as_option = in_bytes(enough).replace(" ", "").replace(",", "")
        cures.append(f"--max-memory {as_option}, which leaves the rest on disk (not for training)")
    dtype = str(module.dtype).removeprefix("torch.")
    return TooLargeError(
        f"{name} has {in_bytes(size)} of weights in {dtype}, and {in_bytes(sum(room))} of memory "
        f"is {'free' if most is None else 'allowed'}. It would fit with: {'; or '.join(cures)}."
    )

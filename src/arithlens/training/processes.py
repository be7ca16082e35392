"""The processes that torchrun starts. The first leads, and alone writes the run."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed
from torch.distributed.launcher import LaunchConfig, elastic_launch

from arithlens.errors import ArithlensError
from arithlens.runs.ranks import count

# The others wait while the leader tests a model that may be large.
_PATIENCE = timedelta(hours=12)


def own_device(device: torch.device) -> torch.device:
    """Return where this process trains, given the kind of device that the user chose."""
    if count() == 1:
        return device
    if device.type != "cuda":
        return torch.device("cpu")
    index = int(os.environ["LOCAL_RANK"])
    if device.index is not None or index >= torch.cuda.device_count():
        raise ArithlensError(
            "Under torchrun each process takes one GPU. Start no more than "
            f"{torch.cuda.device_count()}, and choose them with CUDA_VISIBLE_DEVICES, not --device."
        )
    return torch.device("cuda", index)


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Connect this process to the others for the duration, if there are any."""
    if count() == 1 or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    yield
    distributed.destroy_process_group()


def from_leader(value: Any = None) -> Any:
    """Return the leader's `value` in every process. Each must call this at the same point."""
    box = [value]
    if count() > 1:
        distributed.broadcast_object_list(box)
    return box[0]


def least(number: int) -> int:
    """Return the least of all processes' numbers. Each must call this at the same point."""
    numbers = [number] * count()
    if count() > 1:
        distributed.all_gather_object(numbers, number)
    return min(numbers)


def launch(work: Callable[[Any], Any], job: Any, processes: int) -> None:
    """Do `work` as torchrun would, with that many processes on this machine."""
    if processes < 2:
        work(job)
        return
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=processes,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint="localhost:0",
        max_restarts=0,
    )
    elastic_launch(config, work)(job)

"""Copying to a GPU without waiting for it.

A plain copy from the host first waits for all the work that the GPU has queued, and so does
indexing with a list, an array or a CPU tensor. Within a forward pass, the GPU then idles until the
host has queued more.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def sent(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Return `values` on `device`. They may be changed or dropped as soon as this returns."""
    tensor = torch.as_tensor(values)
    # CUDA copies ordinary host memory aside before it returns. MPS would read it later.
    may_queue = device.type not in ("cpu", "mps")
    return tensor.to(device, non_blocking=may_queue)


def sent_indices(indices: Sequence | np.ndarray, device: torch.device) -> Tensor:
    """Return whole numbers, in lists that may be nested or empty, as a tensor on `device`."""
    return sent(np.array(indices, np.int64), device)

"""Leaving the caller's random state as it was."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def own_random_state(device: torch.device) -> Iterator[None]:
    """Libraries seed or draw from the global generators when they load or train a model."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    kind = "cuda" if device.type == "cpu" else device.type
    backend = getattr(torch, kind)
    # Work on the CPU forks CUDA's generators too, unless that would start CUDA.
    is_used = device.type != "cpu" or backend.is_initialized()
    indices = range(backend.device_count()) if is_used else []
    try:
        with torch.random.fork_rng(indices, device_type=kind):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)

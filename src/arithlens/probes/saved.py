"""Probe weights in a run folder."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from arithlens.errors import ArithlensError
from arithlens.files import write_bytes
from arithlens.probes.linear import Probe, predicted_classes
from arithlens.probes.sweep import Sweep

_FILE = "probes.safetensors"


def save_probes(folder: Path, fitted: Sweep) -> None:
    weights = {"weight": fitted.weight, "bias": fitted.bias}
    write_bytes(folder / _FILE, save({k: np.ascontiguousarray(w) for k, w in weights.items()}))


def load_probes(folder: Path) -> list[Probe]:
    """One probe per layer: the mean of its folds' probes."""
    try:
        saved = load_file(folder / _FILE)
    except (OSError, SafetensorError) as error:
        raise ArithlensError(
            f"{folder} holds no readable probes. Runs of probe sign and probe custom save them."
        ) from error
    return list(map(Probe, saved["weight"].mean(axis=1), saved["bias"].mean(axis=1)))


def labels_of(scores: NDArray, classes: list[str] | None) -> list[Any]:
    """Class names, or the numbers themselves."""
    return [classes[index] for index in predicted_classes(scores)] if classes else scores.tolist()

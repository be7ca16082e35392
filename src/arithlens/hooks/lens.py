"""The logit lens: each layer's activations, read through the model's own final norm and head.

The logits at layer k are head(norm(h_k)), as if h_k had left the last block (nostalgebraist, 2020).
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arithlens.engine.engine import Engine
from arithlens.engine.readouts import Readout, read
from arithlens.engine.tree import Indices
from arithlens.hooks.activations import Activations
from arithlens.models.loading import LanguageModel
from arithlens.progress import tracked


def logit_lens(
    model: LanguageModel, activations: Activations, readouts: Sequence[Readout]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return each row's readout and its likeliest token, both as [layer, row]."""
    engine = Engine.of(model)
    values = np.zeros((model.layers, len(readouts)))
    top = np.zeros((model.layers, len(readouts)), np.int64)

    def read_batch(rows: Indices, logits_of: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        logits = logits_of()
        return read([readouts[row] for row in rows], logits).cpu(), logits.argmax(-1).cpu()

    for layer in tracked(range(model.layers), "Reading the lens"):
        batches = engine.through_head(torch.from_numpy(activations.layer(layer)), read_batch)
        values[layer] = torch.cat([batch_values for batch_values, _ in batches]).numpy()
        top[layer] = torch.cat([batch_top for _, batch_top in batches]).numpy()
    return values, top

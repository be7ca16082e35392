"""Which of a fine-tuning run's kept epochs a study follows."""

from pathlib import Path

import numpy as np

from arithlens.errors import ArithlensError
from arithlens.runs.stored import StoredRun
from arithlens.training.checkpoints import kept_epochs


def epochs_to_follow(run: StoredRun | None, most: int) -> dict[int, Path]:
    """Epoch 0, and up to `most` later ones, spaced geometrically since most changes early on."""
    folders = kept_epochs(run.path) if run else {}
    last = max(folders, default=0)
    if last == 0:
        raise ArithlensError(
            "--checkpoints needs a --model that probe finetune --keep-checkpoints made."
        )
    if last <= most:
        return folders
    wanted = {0, *np.geomspace(1, last, most).round().astype(int).tolist()}
    return {epoch: folder for epoch, folder in folders.items() if epoch in wanted}

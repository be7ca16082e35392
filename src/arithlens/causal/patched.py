"""What patching, direct effects and attribution all return."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Patched:
    effects: NDArray[np.float32]
    """[pair, site]: the readout of the patched base, less that of the base."""
    base: NDArray[np.float64]
    """[pair] readouts of the base prompts, unpatched."""
    source: NDArray[np.float64]
    """[pair]: the same readouts on the source prompts."""

    @classmethod
    def empty(cls, pairs: int, sites: int) -> "Patched":
        return cls(np.zeros((pairs, sites), np.float32), np.zeros(pairs), np.zeros(pairs))

    def record(self, pairs: Sequence[int], readouts: NDArray) -> None:
        """`readouts` is [pair, 1 + site]: the base's own, and then one for each patched site."""
        unpatched = readouts[:, 0]
        self.base[pairs] = unpatched
        self.effects[pairs] = readouts[:, 1:] - unpatched[:, None]

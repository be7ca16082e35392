"""Units: the parts of a model from which the test of faithfulness makes its sets.

A unit is a head, an attention sublayer, an MLP or a neuron, at all the tokens that are replaced.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from einops import reduce
from numpy.typing import NDArray

from arithlens.sites import ATTN, HEAD, MLP, NEURON, Site, SiteGrid


class Units:
    """A unit is known by its number, which runs through the grids, by block and then by index."""

    def __init__(self, grids: Sequence[SiteGrid], positions: int | slice):
        """Units must not overlap, so heads go before whole attention, and MLPs before neurons."""
        components = {grid.component for grid in grids}
        attention = HEAD if HEAD in components else ATTN
        feed_forward = MLP if MLP in components else NEURON
        self.grids = [grid for grid in grids if grid.component in (attention, feed_forward)]
        self._positions = positions

    def __len__(self) -> int:
        return sum(grid.layers * grid.indices for grid in self.grids)

    @property
    def can_match_blocks(self) -> bool:
        """With one unit to a block, a set from the same blocks would be the top set itself."""
        return sum(grid.indices for grid in self.grids) > 1

    def ranking(self, effects: Mapping[SiteGrid, NDArray], rows: NDArray) -> NDArray[np.intp]:
        """The units, with the largest mean effect on those rows of `effects` first."""
        over_positions = "(layer position index) -> (layer index)"
        totals = []
        for grid in self.grids:
            by_site = effects[grid][rows].mean(0)
            totals.append(
                reduce(by_site, over_positions, "sum", layer=grid.layers, index=grid.indices)
            )
        return np.argsort(-abs(np.concatenate(totals)), kind="stable")

    def random_ranking(self, ranking: NDArray, rng: np.random.Generator) -> NDArray:
        """`ranking`, with a random unit of the same block standing in for each unit.

        So its first k units have as many from each block as the true top k.
        """
        if not self.can_match_blocks:
            return rng.permutation(ranking)
        blocks_by_grid = [np.arange(grid.layers).repeat(grid.indices) for grid in self.grids]
        block_of_unit = np.concatenate(blocks_by_grid)
        # Both list the units block by block: one in their own order, the other in a random one.
        by_block = np.argsort(block_of_unit, kind="stable")
        shuffled_within_blocks = np.lexsort((rng.random(len(block_of_unit)), block_of_unit))
        stand_in = np.empty_like(ranking)
        stand_in[by_block] = shuffled_within_blocks
        return stand_in[ranking]

    def sites(self, units: NDArray) -> list[Site]:
        """The sites that patch these units: one for each component and block that has any."""
        is_chosen = np.zeros(len(self), bool)
        is_chosen[units] = True
        sites = []
        start = 0
        for grid in self.grids:
            for layer in range(grid.layers):
                in_block = is_chosen[start : start + grid.indices]
                start += grid.indices
                if in_block.any():
                    index = None if in_block.all() else tuple(np.flatnonzero(in_block).tolist())
                    sites.append(Site(layer, self._positions, grid.component, index))
        return sites

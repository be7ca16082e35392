"""Faithfulness: how much of the gap a set of units keeps, when all others are the source's.

A *unit* is a head, an attention sublayer, an MLP or a neuron, at all the tokens that are replaced.
With m(S) the readout when every unit outside S is patched, the set S keeps m(source) − m(S) of a
pair's gap. Its faithfulness is the sum of that over the pairs, divided by the sum of their gaps.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from einops import rearrange, reduce
from numpy.typing import NDArray

from arithlens.causal.patching import patch, patch_by_pair
from arithlens.datasets.pairs import Pair
from arithlens.models.loading import LanguageModel
from arithlens.progress import tracked
from arithlens.sites import ATTN, HEAD, MLP, NEURON, Site, SiteGrid
from arithlens.stats.intervals import gain, is_firm, mean
from arithlens.stats.metrics import Metrics
from arithlens.studies.circuit.behaviour import Behaviour

_SETS_FOR_EACH_PAIR = 3
_SIZES = 9
# Each random set of neurons lists most of the model's, so only so many are held at once.
_MOST_LISTED = 2 * 10**7


@dataclass(frozen=True)
class Faithfulness:
    """What sets of each size keep of each scored pair's gap."""

    sizes: list[int]
    top: NDArray
    """[pair, size], as is the next."""
    random: NDArray
    gaps: NDArray
    groups: NDArray

    @classmethod
    def pooled(cls, by_place: Sequence["Faithfulness"]) -> "Faithfulness":
        return cls(
            by_place[0].sizes,
            top=np.concatenate([place.top for place in by_place]),
            random=np.concatenate([place.random for place in by_place]),
            gaps=np.concatenate([place.gaps for place in by_place]),
            groups=np.concatenate([place.groups for place in by_place]),
        )

    def metrics(self) -> Metrics:
        """Nothing, if this half of the pairs leaves the gap too unsure to divide by."""
        if not is_firm(mean(self.gaps, self.groups), within=1 / 2):
            return
        for series, kept in (("top", self.top), ("random", self.random)):
            for size, by_pair in zip(self.sizes, kept.T, strict=True):
                share = gain(by_pair, self.gaps, self.groups)
                yield share.named("faithfulness", series=series, size=size)


class Units:
    """They are numbered through their grids in turn, by block and then by index."""

    def __init__(self, grids: Sequence[SiteGrid], positions: int | slice):
        """Of `grids`, it takes the components of which none holds another."""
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
        """`ranking`, with a random unit of the same block in each unit's place."""
        if not self.can_match_blocks:
            return rng.permutation(ranking)
        block = np.concatenate([np.arange(grid.layers).repeat(grid.indices) for grid in self.grids])
        by_block = np.argsort(block, kind="stable")
        shuffled_within_blocks = np.lexsort((rng.random(len(block)), block))
        stand_in = np.empty_like(ranking)
        stand_in[by_block] = shuffled_within_blocks
        return stand_in[ranking]

    def sites(self, units: NDArray) -> list[Site]:
        """For each component, one site in each block that has any of `units`."""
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


def measure_faithfulness(
    model: LanguageModel,
    behaviour: Behaviour,
    units: Units,
    effects: Mapping[SiteGrid, NDArray],
    seed: int,
) -> Faithfulness:
    """Units are ranked by their [pair, site] effects on half of the groups, and scored on the rest.

    Every pair draws random sets of its own, so an interval over pairs covers that choice too.
    """
    rng = np.random.default_rng(seed)
    groups = np.unique(behaviour.groups)
    is_scored = np.isin(behaviour.groups, rng.permutation(groups)[: len(groups) // 2])
    ranking = units.ranking(effects, rows=~is_scored)
    pairs = list(compress(behaviour.pairs, is_scored))
    sizes = np.unique(np.geomspace(1, len(units), _SIZES).round().astype(int)).tolist()

    all_but_the_top = [units.sites(ranking[size:]) for size in (0, *sizes)]
    patched = patch(model, pairs, all_but_the_top, "Testing the top sites alone")
    gaps = patched.source - patched.base
    top = gaps[:, None] - patched.effects

    random = gaps[:, None] - _lost_by_random_sets(model, pairs, units, ranking, sizes, rng)
    # The empty set is the same in both series.
    random = np.hstack([top[:, :1], random])
    return Faithfulness([0, *sizes], top, random, gaps, behaviour.groups[is_scored])


def _lost_by_random_sets(
    model: LanguageModel,
    pairs: Sequence[Pair],
    units: Units,
    ranking: NDArray,
    sizes: Sequence[int],
    rng: np.random.Generator,
) -> NDArray:
    """[pair, size]: the mean effect of patching all units but a random set."""

    def draw_for_one_pair() -> list[list[Site]]:
        all_but_a_set = []
        for _ in range(_SETS_FOR_EACH_PAIR):
            shuffled = units.random_ranking(ranking, rng)
            all_but_a_set += [units.sites(shuffled[size:]) for size in sizes]
        return all_but_a_set

    at_once = max(1, _MOST_LISTED // (_SETS_FOR_EACH_PAIR * len(sizes) * len(units)))
    effects = []
    for start in tracked(range(0, len(pairs), at_once), "Testing random sets of sites"):
        batch = pairs[start : start + at_once]
        effects.append(patch_by_pair(model, batch, [draw_for_one_pair() for _ in batch]).effects)
    by_set = rearrange(np.concatenate(effects), "pair (set size) -> pair set size", size=len(sizes))
    return by_set.mean(1)

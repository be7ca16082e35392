"""Faithfulness: how much of the gap a set of sites keeps, when all others are the source's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from einops import rearrange, reduce
from numpy.typing import NDArray

from arithlens.causal.patching import patch, patch_by_pair
from arithlens.causal.replacements import Pairs
from arithlens.models.loading import LanguageModel
from arithlens.progress import tracked
from arithlens.sites import ATTN, HEAD, MLP, NEURON, Site, SiteGrid
from arithlens.stats.intervals import gain, mean
from arithlens.stats.metrics import Metrics
from arithlens.studies.circuit.verdicts import is_firm

LEAST_GROUPS = 4
_SETS_FOR_EACH_PAIR = 3
_SIZES = 9
# Each random set of neurons lists most of the model's, so only so many are held at once.
_MOST_LISTED = 2 * 10**7


@dataclass(frozen=True)
class Kept:
    """What remains of each scored pair's gap."""

    sizes: list[int]
    top: NDArray
    """[pair, size]"""
    random: NDArray
    gaps: NDArray
    groups: NDArray

    @classmethod
    def pooled(cls, parts: Sequence["Kept"]) -> "Kept":
        columns = zip(*((p.top, p.random, p.gaps, p.groups) for p in parts), strict=True)
        return cls(parts[0].sizes, *map(np.concatenate, columns))

    def metrics(self) -> Metrics:
        """Nothing, if this half of the pairs leaves the gap too unsure to divide by."""
        if not is_firm(mean(self.gaps, self.groups), within=1 / 2):
            return
        for series, kept in (("top", self.top), ("random", self.random)):
            for size, by_pair in zip(self.sizes, kept.T, strict=True):
                share = gain(by_pair, self.gaps, self.groups)
                yield share.named("faithfulness", series=series, size=size)


def units_among(components: tuple[str, ...]) -> list[str]:
    """The components that a set is made of, none of which holds another."""
    choices = (
        [name for name in both if name in components] for both in ((HEAD, ATTN), (MLP, NEURON))
    )
    return [names[0] for names in choices if names]


def can_match_blocks(grids: Sequence[SiteGrid]) -> bool:
    """With one site to a block, a set from the same blocks would be the top set itself."""
    return sum(grid.indices for grid in grids) > 1


def faithfulness(
    model: LanguageModel,
    pairs: Pairs,
    groups: NDArray,
    effects: Mapping[SiteGrid, NDArray],
    positions: int | slice,
    seed: int,
) -> Kept:
    """Sites are ranked by `effects` [pair, site] on half of the groups, and scored on the rest.

    Every pair draws random sets of its own, so an interval over pairs covers that choice too.
    """
    rng = np.random.default_rng(seed)
    names = np.unique(groups)
    is_scored = np.isin(groups, rng.permutation(names)[: len(names) // 2])
    ranking = _ranking({grid: by_pair[~is_scored] for grid, by_pair in effects.items()})
    sizes = np.unique(np.geomspace(1, len(ranking), _SIZES).round().astype(int)).tolist()
    grids = [replace(grid, positions=[positions]) for grid in effects]
    scored = replace(pairs.take(np.flatnonzero(is_scored)), ablation="source")

    dropped = [_sites(grids, ranking[size:]) for size in (0, *sizes)]
    patched = patch(model, scored, dropped, "Testing the top sites alone")
    gaps = patched.source - patched.base
    top = gaps[:, None] - patched.effects

    def random_sets() -> list[list[Site]]:
        orders = [_random_order(ranking, grids, rng) for _ in range(_SETS_FOR_EACH_PAIR)]
        return [_sites(grids, order[size:]) for order in orders for size in sizes]

    at_once = max(1, _MOST_LISTED // (_SETS_FOR_EACH_PAIR * len(sizes) * len(ranking)))
    batches = np.split(np.arange(len(scored)), range(at_once, len(scored), at_once))
    lost = [
        patch_by_pair(model, scored.take(batch), [random_sets() for _ in batch]).effects
        for batch in tracked(batches, "Testing random sets of sites")
    ]
    by_set = rearrange(np.concatenate(lost), "pair (set size) -> pair set size", size=len(sizes))
    # The empty set is the same in both series.
    random = np.hstack([top[:, :1], gaps[:, None] - by_set.mean(1)])
    return Kept([0, *sizes], top, random, gaps, groups[is_scored])


def _ranking(effects: Mapping[SiteGrid, NDArray]) -> NDArray[np.intp]:
    """The sites, counted through all the grids, with the largest effect first."""
    over_positions = "(layer position index) -> (layer index)"
    totals = [
        reduce(by_pair.mean(0), over_positions, "sum", layer=grid.layers, index=grid.indices)
        for grid, by_pair in effects.items()
    ]
    return np.argsort(-abs(np.concatenate(totals)), kind="stable")


def _random_order(ranking: NDArray, grids: list[SiteGrid], rng: np.random.Generator) -> NDArray:
    """`ranking`, with a random site of the same block in each site's place."""
    if not can_match_blocks(grids):
        return rng.permutation(ranking)
    block = np.concatenate([np.arange(grid.layers).repeat(grid.indices) for grid in grids])
    stand_in = np.empty_like(ranking)
    stand_in[np.argsort(block, kind="stable")] = np.lexsort((rng.random(len(block)), block))
    return stand_in[ranking]


def _sites(grids: list[SiteGrid], places: NDArray) -> list[Site]:
    """One site for each block that has any of `places`, which count through all the grids."""
    chosen = np.zeros(sum(map(len, grids)), bool)
    chosen[places] = True
    sites = []
    for grid, own in zip(
        grids, np.split(chosen, np.cumsum(list(map(len, grids)))[:-1]), strict=True
    ):
        for layer, indices in enumerate(own.reshape(grid.layers, grid.indices)):
            if indices.any():
                index = None if indices.all() else tuple(np.flatnonzero(indices).tolist())
                sites.append(Site(layer, grid.positions[0], grid.component, index))
    return sites

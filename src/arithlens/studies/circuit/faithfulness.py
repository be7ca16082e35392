"""Faithfulness: how much of the gap a set of units keeps, when all others are the source's.

With m(S) the base's readout when every unit outside S is patched, the set S keeps m(source) − m(S)
of a pair's gap. That is the gap, less the effect of the patch. The set's faithfulness is the sum of
what it keeps over the pairs, divided by the sum of their gaps.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from arithlens.causal.patching import patch, patch_by_pair
from arithlens.datasets.pairs import Pair
from arithlens.models.loading import LanguageModel
from arithlens.progress import tracked
from arithlens.sites import Site, SiteGrid
from arithlens.stats.intervals import is_firm, mean, ratio_of_sums
from arithlens.stats.metrics import Metrics
from arithlens.studies.circuit.behaviour import Behaviour
from arithlens.studies.circuit.units import Units

_SETS_FOR_EACH_PAIR = 3
_SIZES = 9
# Each random set of neurons lists most of the model's, so only so many are held at once.
_MOST_LISTED = 2 * 10**7


@dataclass(frozen=True)
class Faithfulness:
    """What sets of each size keep of each scored pair's gap."""

    sizes: list[int]
    top: NDArray
    """[pair, size], for the sets of the top units."""
    random: NDArray
    """[pair, size]: the mean over a pair's random sets."""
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
        for series, remaining_gaps in (("top", self.top), ("random", self.random)):
            for size, by_pair in zip(self.sizes, remaining_gaps.T, strict=True):
                share = ratio_of_sums(by_pair, self.gaps, self.groups)
                yield share.named("faithfulness", series=series, size=size)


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
    scored_groups = rng.permutation(groups)[: len(groups) // 2]
    is_scored = np.isin(behaviour.groups, scored_groups)
    ranking = units.ranking(effects, rows=~is_scored)
    pairs = list(compress(behaviour.pairs, is_scored))
    sizes = np.unique(np.geomspace(1, len(units), _SIZES).round().astype(int)).tolist()

    all_but_the_top = [units.sites(ranking[size:]) for size in (0, *sizes)]
    patched = patch(model, pairs, all_but_the_top, "Testing the top sites alone")
    gaps = patched.source - patched.base
    top = gaps[:, None] - patched.effects

    random_effects = _effects_outside_random_sets(model, pairs, units, ranking, sizes, rng)
    # The empty set is the same in both series.
    empty_set = top[:, :1]
    random = np.hstack([empty_set, gaps[:, None] - random_effects])
    return Faithfulness([0, *sizes], top, random, gaps, behaviour.groups[is_scored])


def _effects_outside_random_sets(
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

    listed_for_a_pair = _SETS_FOR_EACH_PAIR * len(sizes) * len(units)
    at_once = max(1, _MOST_LISTED // listed_for_a_pair)
    effects = []
    for start in tracked(range(0, len(pairs), at_once), "Testing random sets of sites"):
        batch = pairs[start : start + at_once]
        sites_by_pair = [draw_for_one_pair() for _ in batch]
        effects.append(patch_by_pair(model, batch, sites_by_pair).effects)
    by_set = rearrange(np.concatenate(effects), "pair (set size) -> pair set size", size=len(sizes))
    return by_set.mean(1)

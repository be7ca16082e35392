"""Where the gain lies: in single parts, in ranges of blocks, and in the smallest set of parts.

With m(S) a row's readout when the base has the tuned weights of the parts S, the row's gain is
m(all) − m(∅). A share is the sum over the rows of some part of that, divided by the sum of it all:

- grafting p brings m({p}) − m(∅);
- reverting p loses m(all) − m(all but p);
- p's activations bring m(∅, with the tuned output of p) − m(∅).
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.grafts import BASE, Graft, Grafter, Memo, ScoredRow
from arithlens.progress import tracked
from arithlens.sites import UNEMBED, Part
from arithlens.stats.intervals import is_firm, mean, ratio_of_sums
from arithlens.stats.metrics import Metric
from arithlens.studies.diff.names import FROM, RANDOM, TOP, UP_TO
from arithlens.studies.diff.settings import ACTIVATION, RANGES, REVERT
from arithlens.studies.diff.verdicts import MOST

_MOST_CUTS = 12
_SIZES = 9
_RANDOM_DRAWS = 12
_FEWEST_GROUPS_FOR_SETS = 8


@dataclass(frozen=True)
class _Measure:
    """One share: its metric and conditions, and the graft that gives it."""

    metric: str
    where: dict[str, object]
    graft: Graft


@dataclass(frozen=True)
class BestSet:
    parts: list[Part]
    """The fewest of the top parts that gave most of the gain on the rows that chose them."""
    metrics: list[Metric]


class Shares:
    def __init__(
        self, grafter: Grafter, rows: Sequence[ScoredRow], groups: NDArray, memo: Memo | None = None
    ):
        self._grafter = grafter
        self._rows = rows
        self._groups = groups
        self._memo = memo
        self._merit = np.zeros((len(rows), len(grafter.parts)))
        """[row, part]: what grafting it brings, plus what reverting it loses."""

    def of_parts_and_ranges(self, skipped: Collection[str]) -> list[Metric]:
        measures = list(self._measures(skipped))
        grafts = [measure.graft for measure in measures]
        brought, gains = self._brought(self._rows, grafts, f"Running {len(grafts):,} grafts")

        metrics = []
        for measure, by_row in zip(measures, brought.T, strict=True):
            if measure.metric == "revert_share":
                by_row = gains - by_row
            share = ratio_of_sums(by_row, gains, self._groups)
            metrics.append(share.named(measure.metric, **measure.where))
            if measure.metric in ("graft_share", "revert_share"):
                part = Part(**measure.where)  # type: ignore[arg-type]
                self._merit[:, self._grafter.parts.index(part)] += by_row
        self._merit *= np.sign(gains.sum())
        return metrics

    def best_set(self, seed: int) -> BestSet | None:
        """Parts are ranked, and the size is chosen, on half of the groups. The rest score them.

        Call it after `of_parts_and_ranges`. None if either half leaves the gain too unsure.
        """
        groups = np.unique(self._groups)
        if len(groups) < _FEWEST_GROUPS_FOR_SETS:
            return None
        rng = np.random.default_rng(seed)
        scored_groups = rng.permutation(groups)[: len(groups) // 2]
        is_scored = np.isin(self._groups, scored_groups)
        parts = self._grafter.parts
        order = np.argsort(-self._merit[~is_scored].mean(axis=0), kind="stable")
        ranking = [parts[number] for number in order]
        sizes = np.unique(np.geomspace(1, len(parts), _SIZES).round().astype(int)).tolist()

        tops = [Graft(frozenset(ranking[:size])) for size in sizes]
        brought, gains = self._brought(self._rows, tops, "Grafting the top parts together")
        for half in (is_scored, ~is_scored):
            if not is_firm(mean(gains[half], self._groups[half]), within=1 / 2):
                return None

        metrics = []
        for size, by_row in zip(sizes, brought[is_scored].T, strict=True):
            share = ratio_of_sums(by_row, gains[is_scored], self._groups[is_scored])
            metrics.append(share.named("set_share", series=TOP, size=size))
        metrics += self._random_sets(scored_groups, sizes, rng)
        # The last size is that of all the parts, which give the whole gain.
        gives_most = brought[~is_scored].sum(axis=0) / gains[~is_scored].sum() >= MOST
        return BestSet(ranking[: sizes[gives_most.argmax()]], metrics)

    def _measures(self, skipped: Collection[str]) -> Iterator[_Measure]:
        parts = self._grafter.parts
        for part in parts:
            yield _Measure("graft_share", vars(part), Graft(frozenset({part})))
        if REVERT not in skipped:
            for part in parts:
                yield _Measure("revert_share", vars(part), Graft(frozenset(parts) - {part}))
        if ACTIVATION not in skipped:
            # The output of the unembedding is the logits, which give the whole gain.
            for part in parts:
                if part.component != UNEMBED:
                    yield _Measure("activation_share", vars(part), Graft(output=part))
        if RANGES not in skipped:
            yield from self._ranges()

    def _ranges(self) -> Iterator[_Measure]:
        """At evenly spaced cuts, the blocks before the cut, and the blocks from it on."""
        blocks = self._grafter.base.layers - 1
        cuts = np.unique(np.linspace(0, blocks, _MOST_CUTS + 1).round().astype(int)).tolist()
        for cut in cuts[1:]:
            where = {"series": UP_TO, "block": cut - 1}
            yield _Measure("range_share", where, self._of_blocks(range(cut)))
        for cut in cuts[:-1]:
            where = {"series": FROM, "block": cut}
            yield _Measure("range_share", where, self._of_blocks(range(cut, blocks)))

    def _of_blocks(self, blocks: range) -> Graft:
        return Graft(frozenset(part for part in self._grafter.parts if part.block in blocks))

    def _random_sets(
        self, groups: NDArray, sizes: Sequence[int], rng: np.random.Generator
    ) -> Iterator[Metric]:
        """Each few groups get sets of their own, and count as one, so intervals cover the draw."""
        parts = self._grafter.parts
        by_draw = []
        gain_by_draw = []
        shares_of_groups = np.array_split(groups, min(_RANDOM_DRAWS, len(groups)))
        for of_draw in tracked(shares_of_groups, "Grafting random sets of parts"):
            shuffled = [parts[number] for number in rng.permutation(len(parts))]
            rows = list(compress(self._rows, np.isin(self._groups, of_draw)))
            sets = [Graft(frozenset(shuffled[:size])) for size in sizes]
            brought, gains = self._brought(rows, sets)
            by_draw.append(brought.sum(axis=0))
            gain_by_draw.append(gains.sum())
        for size, of_size in zip(sizes, np.transpose(by_draw), strict=True):
            share = ratio_of_sums(of_size, gain_by_draw, range(len(by_draw)))
            yield share.named("set_share", series=RANDOM, size=size)

    def _brought(
        self, rows: Sequence[ScoredRow], grafts: Sequence[Graft], what: str = ""
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """What each graft adds to the base's readout as [row, graft], and each row's whole gain."""
        scores = self._grafter.scores(
            rows, [BASE, self._grafter.everything, *grafts], what, self._memo
        )
        over_base = scores[:, 1:] - scores[:, :1]
        return over_base[:, 1:], over_base[:, 0]

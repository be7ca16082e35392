"""The effect of every site on some pairs, exactly or from gradients, as rows of metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.attribution import attribute
from arithlens.causal.direct_effects import direct_effects
from arithlens.causal.patching import patch
from arithlens.causal.replacements import Pairs
from arithlens.files import Record
from arithlens.models.loading import LanguageModel
from arithlens.sites import NEURON, Site, SiteGrid
from arithlens.stats.intervals import gain, mean
from arithlens.stats.metrics import Estimate, Metrics
from arithlens.studies.circuit.behaviour import Behaviour
from arithlens.studies.circuit.settings import ATTRIBUTION, DIRECT, TOTAL, CircuitSettings

Effects = Mapping[SiteGrid, NDArray]
"""[pair, site] for each component."""
_LISTED_NEURONS = 1000
_CHECKED = 10


@dataclass(frozen=True)
class SiteEffects:
    model: LanguageModel
    grids: Sequence[SiteGrid]
    settings: CircuitSettings

    def kind_for(self, grid: SiteGrid) -> str:
        return ATTRIBUTION if grid.component == NEURON else self.settings.effect

    @property
    def estimated(self) -> list[SiteGrid]:
        return [grid for grid in self.grids if self.kind_for(grid) == ATTRIBUTION]

    def measure(self, pairs: Pairs) -> Effects:
        exact = [grid for grid in self.grids if grid not in self.estimated]
        effects: dict[SiteGrid, NDArray] = {}
        if exact:
            sites = [site for grid in exact for site in grid]
            effects |= _by_grid(
                exact, self._exactly(pairs, sites, f"Replacing {len(sites):,} sites")
            )
        if self.estimated:
            what = "Estimating effects from gradients"
            is_direct = self.settings.effect == DIRECT
            estimates = attribute(self.model, pairs, self.estimated, what, is_direct)
            effects |= _by_grid(self.estimated, estimates.effects)
        return effects

    def scores(self, effects: Effects, seen: Behaviour, has_shares: bool) -> Metrics:
        length = max(len(contrast.base) for contrast in seen.contrasts)
        for grid, by_pair in effects.items():
            most = _LISTED_NEURONS if grid.component == NEURON else None
            for index in np.sort(largest_first(by_pair)[:most]):
                site = grid[index]
                if site.span(length).start >= length:
                    continue
                where = {"series": self.kind_for(grid), **self._conditions(site)}
                yield mean(by_pair[:, index], seen.groups).named("effect", **where)
                if has_shares:
                    share = gain(by_pair[:, index], seen.gaps, seen.groups)
                    yield share.named("share_of_gap", **where)

    def checks(
        self, effects: Effects, pairs: Pairs, seen: Behaviour, has_shares: bool, rounding: float
    ) -> Metrics:
        """The exact effects of the sites with the largest estimates, and how far off those are.

        One that is within `rounding` is withheld: there, the gradient is the better figure.
        """
        series = DIRECT if self.settings.effect == DIRECT else TOTAL
        for grid in self.estimated:
            top = largest_first(effects[grid])[:_CHECKED]
            what = f"Checking the top {len(top)} exactly: {grid.component}"
            exact = self._exactly(pairs, [grid[index] for index in top], what)
            is_kept = abs(exact.mean(0)) >= rounding
            top, exact = top[is_kept], exact[:, is_kept]
            for index, by_pair in zip(top, exact.T, strict=True):
                where = {"series": series, **self._conditions(grid[index])}
                yield mean(by_pair, seen.groups).named("checked_effect", **where)
                if has_shares:
                    yield gain(by_pair, seen.gaps, seen.groups).named("checked_share", **where)
            error = abs((effects[grid][:, top] - exact).mean(0)).sum()
            size = abs(exact.mean(0)).sum()
            relative = Estimate(float(error / size) if size else np.nan, n=len(top))
            yield relative.named("attribution_error", component=grid.component)

    def _exactly(self, pairs: Pairs, sites: Sequence[Site], what: str) -> NDArray:
        measure = direct_effects if self.settings.effect == DIRECT else patch
        return measure(self.model, pairs, sites, what).effects

    def _conditions(self, site: Site) -> Record:
        position = {"position": site.positions} if self.settings.tokens == "each" else {}
        return {"component": site.component, "block": site.layer, "index": site.index, **position}


def largest_first(effects: NDArray) -> NDArray[np.intp]:
    return np.argsort(-abs(effects.mean(0)), kind="stable")


def _by_grid(grids: Sequence[SiteGrid], effects: NDArray) -> dict[SiteGrid, NDArray]:
    ends = np.cumsum(list(map(len, grids)))
    return dict(zip(grids, np.split(effects, ends[:-1], axis=1), strict=True))

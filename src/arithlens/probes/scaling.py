"""The centre and the unit in which a probe takes each feature."""

from dataclasses import dataclass

import torch
from torch import Tensor

from arithlens.probes.ridge import ridge

# The kurtosis of a feature that is non-zero in one row of thirty. A normal feature's is 3.
_RARE_KURTOSIS = 30
# From this share of rare columns on, one scale for all columns is considered.
_MANY_RARE = 0.1
# Separate scales must then bring the error under this share of the one scale's error.
_CLEARLY_LESS = 0.9


@dataclass(frozen=True)
class FoldRows:
    """A fold's training rows, and how they standardise each feature."""

    rows: Tensor
    centre: Tensor
    scale: Tensor
    varies: Tensor
    """Whether each feature has more than one value in these rows."""

    @classmethod
    def of(
        cls, features: Tensor, rows: Tensor, targets: Tensor | None = None, counts: bool = False
    ) -> "FoldRows":
        """Measure those `rows` of [row, feature] `features`.

        A column's scale is its standard deviation, unless the column is rare: a few rows hold all
        of its variance, so that its kurtosis, E[(x − mean)⁴] / variance², is high. Such a deviation
        can be far too small for unseen rows, so it is raised to the median one. `counts` need no
        such care, since their smallest step is 1.

        Where many columns are rare, scaling them up may also drown the others. With [row, target]
        `targets`, all columns then share one scale, unless separate ones predict left-out rows
        clearly better.
        """
        # From the first row, so that a constant's deviations are exactly zero.
        origin = features[rows[:1]][0]
        centred = features[rows].sub_(origin)
        shift = centred.mean(dim=0)
        squares = centred.sub_(shift).square_()
        variances = squares.mean(dim=0)
        varies = variances > 0
        deviations = torch.where(varies, variances, 1).sqrt()
        plain = cls(rows, origin + shift, deviations, varies)
        if counts:
            return plain

        kurtosis = squares.div_(deviations**2).square_().mean(dim=0)
        is_rare = kurtosis > min(_RARE_KURTOSIS, len(rows) / 2)
        median = torch.where(varies, deviations, torch.nan).nanquantile(0.5)
        separate = plain._scaled(torch.where(is_rare, deviations.maximum(median), deviations))
        if targets is None or is_rare.sum() <= _MANY_RARE * varies.sum():
            return separate

        shared = plain._scaled((variances.sum() / varies.sum()).sqrt().expand_as(deviations))
        separate_error = separate._leave_one_out_error(features, targets)
        # These rows cannot show the harm of a tiny column that only unseen ones switch on.
        if separate_error < _CLEARLY_LESS * shared._leave_one_out_error(features, targets):
            return separate
        return shared

    def standardised(self, features: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return a copy of the training rows, or of other `rows`. A constant feature becomes 0."""
        chosen = features[self.rows if rows is None else rows]
        return chosen.sub_(self.centre).mul_(self.varies / self.scale)

    def _scaled(self, scale: Tensor) -> "FoldRows":
        return FoldRows(self.rows, self.centre, scale, self.varies)

    def _leave_one_out_error(self, features: Tensor, targets: Tensor) -> Tensor:
        standard = self.standardised(features).double()
        return ridge(standard, targets[self.rows].double()).training_error.sum()

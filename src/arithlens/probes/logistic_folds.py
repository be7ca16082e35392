"""Logistic probes for every fold and label set of one site, each on its own standardised rows.

There are two ways to the same probes.

- **Together.** Where rows outnumber features, all folds read one copy of the features. A fold's own
  centre only moves the bias, and its own scales become a penalty for each feature.
- **Apart.** Otherwise each fold has its own features Z. The weights lie in the span of its rows, so
  wide ones are replaced by the square factor L of ZZᵀ = LLᵀ. The weights u on L are Zᵀ L⁻ᵀ u on Z.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from arithlens.probes.logistic import Problems, solve, typical_inverse_hessian
from arithlens.probes.ridge import gram
from arithlens.probes.scaling import FoldRows

# Folds whose scales for a feature differ by more than this factor cannot share a preconditioner.
_MOST_SPREAD = 2
# The most numbers in one tensor of a solve.
_MOST_NUMBERS = 2**24
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-5}
# So few features are cheap to solve exactly. Theirs are the scores that tie, such as those of
# one-hot digits, and a tie must not be broken by what is left of the error.
_FEW_FEATURES = 64
_EXACT_TOLERANCE = 1e-22
# With more than two classes, they are cheap only up to this many rows × classes × label sets.
_FEW_LABELS = 50_000
# Added to the diagonal of ZZᵀ, as a share of its mean, since rows may repeat.
_JITTER = 1e-10


def logistic_weights(features: Tensor, labels: Tensor, folds: list[FoldRows]) -> Tensor:
    """Return [fold, label set, class, feature + 1]: weights on standardised features, then a bias.

    `features` is [row, feature], and `labels` is [label set, class, row], as in `Problems`.
    """
    width = features.shape[1]
    tolerance = _TOLERANCES[features.dtype]
    has_few_labels = labels.shape[1] == 1 or labels.numel() <= _FEW_LABELS
    if width <= _FEW_FEATURES and has_few_labels and features.dtype == torch.float64:
        tolerance = _EXACT_TOLERANCE
    if min(len(fold.rows) for fold in folds) > width and _are_alike(folds):
        return _together(features, labels, folds, tolerance)
    numbers_per_fold = max(features.numel(), labels.numel())
    groups = _in_groups(folds, numbers_per_fold)
    return torch.cat([_apart(features, labels, group, tolerance) for group in groups])


def _are_alike(folds: list[FoldRows]) -> bool:
    scales = torch.stack([fold.scale for fold in folds])
    varies = torch.stack([fold.varies for fold in folds])
    is_close = scales.amax(dim=0) <= _MOST_SPREAD * scales.amin(dim=0)
    return bool((is_close & (varies == varies[0])).all())


def _in_groups(folds: list[FoldRows], numbers_per_fold: int) -> Iterator[list[FoldRows]]:
    size = max(1, _MOST_NUMBERS // numbers_per_fold)
    for start in range(0, len(folds), size):
        yield folds[start : start + size]


def _together(features: Tensor, labels: Tensor, folds: list[FoldRows], tolerance: float) -> Tensor:
    centre = torch.stack([fold.centre for fold in folds]).mean(dim=0)
    scale = torch.stack([fold.scale for fold in folds]).mean(dim=0)
    shared = _with_constant((features - centre).mul_(folds[0].varies / scale))[None]
    inverse_hessian = typical_inverse_hessian(shared, _penalty(torch.ones_like(scale)))
    label_sets = len(labels)

    weights = []
    for group in _in_groups(folds, labels.numel()):
        masks = features.new_zeros(len(group), len(features))
        for mask, fold in zip(masks, group, strict=True):
            mask.index_fill_(0, fold.rows, 1)
        penalties = torch.stack([_penalty((fold.scale / scale) ** 2) for fold in group])
        problems = Problems(
            shared,
            labels.repeat(len(group), 1, 1)[None],
            masks.repeat_interleave(label_sets, dim=0)[None, :, None],
            penalties.repeat_interleave(label_sets, dim=0)[None, :, None],
        )
        by_fold = solve(problems, inverse_hessian, tolerance)[0].split(label_sets)
        for fold, solved in zip(group, by_fold, strict=True):
            raw = solved[..., :-1] / scale
            bias = solved[..., -1] + raw @ (fold.centre - centre)
            weights.append(torch.cat([raw * fold.scale, bias[..., None]], dim=-1))
    return torch.stack(weights)


def _apart(features: Tensor, labels: Tensor, folds: list[FoldRows], tolerance: float) -> Tensor:
    # A shorter fold is padded with rows of zeros, which its mask leaves out.
    standard = pad_sequence([fold.standardised(features) for fold in folds], batch_first=True)
    mask = pad_sequence([features.new_ones(len(fold.rows)) for fold in folds], batch_first=True)
    by_row = [labels.movedim(-1, 0)[fold.rows] for fold in folds]
    fold_labels = pad_sequence(by_row, batch_first=True).movedim(1, -1).contiguous()

    def solved_on(inputs: Tensor) -> Tensor:
        penalty = _penalty(inputs.new_ones(inputs.shape[-1]))
        inputs = _with_constant(inputs)
        problems = Problems(inputs, fold_labels, mask[:, None, None], penalty)
        return solve(problems, typical_inverse_hessian(inputs, penalty), tolerance)

    _, rows, width = standard.shape
    if rows >= width:
        return solved_on(standard)

    standard = standard.double()
    factor = _square_factor(standard)
    solved = solved_on(factor.to(features.dtype))
    on_factor = solved[..., :-1].flatten(1, 2).double()
    of_rows = torch.linalg.solve_triangular(factor, on_factor, upper=False, left=False)
    weights = (of_rows @ standard).unflatten(1, solved.shape[1:3])
    return torch.cat([weights.to(solved.dtype), solved[..., -1:]], dim=-1)


def _square_factor(standard: Tensor) -> Tensor:
    """Return L as [fold, row, row], for [fold, row, feature] rows."""
    kernel = torch.stack([gram(rows.T) for rows in standard])
    diagonal = kernel.diagonal(dim1=1, dim2=2)
    diagonal += _JITTER * (1 + diagonal.mean(dim=1, keepdim=True))
    return torch.linalg.cholesky(kernel)


def _with_constant(features: Tensor) -> Tensor:
    return pad(features, (0, 1), value=1)


def _penalty(of_features: Tensor) -> Tensor:
    """Add that of the constant, which is none."""
    return pad(of_features, (0, 1))

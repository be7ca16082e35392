"""Which fast paths are exact for a model: by its structure, then by one small trial each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers import PreTrainedModel

from arithlens.engine.attention import why_no_tree_mask
from arithlens.engine.branches import run_branches
from arithlens.engine.kernels import fast_inference
from arithlens.engine.limits import Limits
from arithlens.engine.plain import run_plain
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.rows import Decoding, Edit, Row
from arithlens.engine.shared_prefixes import SharedPrefixes
from arithlens.models.sample import MODEL_FAILURES, relative_tolerance
from arithlens.models.structure import find_blocks
from arithlens.progress import ignore_progress


@dataclass(frozen=True)
class _Comparison:
    """The [..., width] vectors that a fast path computes, and those of plain batches."""

    fast: Tensor
    plain: Tensor

    def agrees(self, dtype: torch.dtype) -> bool:
        """Whether every vector is the same in both, but for rounding in `dtype`."""
        plain = self.plain.float()
        errors = (self.fast.float() - plain).norm(dim=-1)
        return bool((errors <= relative_tolerance(dtype) * plain.norm(dim=-1)).all())


_Trial = Callable[[PreTrainedModel], _Comparison]
_verdicts: WeakKeyDictionary[PreTrainedModel, dict[_Trial, bool]] = WeakKeyDictionary()
_TOKENS_PER_PASS = 64


def why_plain(module: PreTrainedModel, longest_row: int) -> str | None:
    """Why the model cannot share prefixes, or None if it can."""
    reason = why_no_tree_mask(module, longest_row)
    if reason:
        return reason
    if not _passes(module, _tree_and_plain):
        return "a trial of shared prefixes did not give the model's own values"
    window = getattr(module.config.get_text_config(), "sliding_window", None)
    if window and longest_row > window and not _passes(module, _past_the_window):
        return "the model does not apply its sliding window as its config describes it"
    return None


def shares_prefixes(module: PreTrainedModel, longest_row: int) -> bool:
    return why_plain(module, longest_row) is None


def runs_branches(module: PreTrainedModel, longest_row: int) -> bool:
    return shares_prefixes(module, longest_row) and _passes(module, _branches_and_plain)


def forget_trials(module: PreTrainedModel) -> None:
    """Have the trials run again, for a model that may have been changed since."""
    _verdicts.pop(module, None)


def _passes(module: PreTrainedModel, trial: _Trial) -> bool:
    verdicts = _verdicts.setdefault(module, {})
    if trial not in verdicts:
        verdicts[trial] = _run_trial(module, trial)
    return verdicts[trial]


def _run_trial(module: PreTrainedModel, trial: _Trial) -> bool:
    try:
        with fast_inference(module):
            comparison = trial(module)
    except torch.OutOfMemoryError:
        raise
    except MODEL_FAILURES:
        return False
    return comparison.agrees(module.dtype)


def _tree_and_plain(module: PreTrainedModel) -> _Comparison:
    """Compare the stream at the last token of three rows that share prefixes."""
    rows = [Row(tokens, positions=(2,)) for tokens in [(3, 4, 5), (3, 4, 6), (3, 7, 5)]]
    blocks = find_blocks(module)
    (plain,) = run_plain(module, blocks, rows, None, _TOKENS_PER_PASS, ignore_progress)
    (tree,) = SharedPrefixes(module, blocks, Limits(pack=3)).run(rows, None, ignore_progress)
    return _Comparison(tree.activations, plain.activations)


def _past_the_window(module: PreTrainedModel) -> _Comparison:
    """The window is narrowed for the trial, as rows longer than the real one would be costly."""
    config = module.config.get_text_config()
    window = config.sliding_window
    config.sliding_window = 2
    try:
        return _tree_and_plain(module)
    finally:
        config.sliding_window = window


def _branches_and_plain(module: PreTrainedModel) -> _Comparison:
    """Compare the readouts of one prompt, unedited and with its stream halved at a few layers."""
    blocks = find_blocks(module)
    # The last block too, since late blocks may read the keys of earlier ones.
    layers = sorted({1, len(blocks) // 2 + 1, len(blocks) - 1})
    readouts = [LogitDifference(frozenset({3}), frozenset({token})) for token in (4, 5, 6)]
    unedited = [Row((3, 4, 5), readout=readout) for readout in readouts]
    rows = list(unedited)
    for layer in layers:
        edit = Edit(layer, range(1, 3), _halve)
        rows += [replace(row, edits=(edit,)) for row in unedited]

    limits = Limits(tokens_per_pass=_TOKENS_PER_PASS, pack=3)
    (plain,) = run_plain(module, blocks, rows, Decoding(1), _TOKENS_PER_PASS, ignore_progress)
    (fast,) = run_branches(module, blocks, SharedPrefixes(module, blocks, limits), rows, limits)
    return _Comparison(torch.tensor(fast.readouts), torch.tensor(plain.readouts))


def _halve(activations: Tensor, positions: Tensor) -> Tensor:
    return activations / 2

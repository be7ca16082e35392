"""Which fast paths are exact for a model: by its structure, then by one small trial each."""

from collections.abc import Callable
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
from arithlens.models.structure import find_blocks
from arithlens.progress import ignore_progress

_Trial = Callable[[PreTrainedModel], tuple[Tensor, Tensor]]
"""Gives the vectors that a fast path finds, and those of the plain one."""
_passed: WeakKeyDictionary[PreTrainedModel, dict[_Trial, bool]] = WeakKeyDictionary()


def why_plain(module: PreTrainedModel, longest_row: int) -> str | None:
    """Why the model cannot share prefixes, or None if it can."""
    if reason := why_no_tree_mask(module, longest_row):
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
    """For a model that may have been changed since."""
    _passed.pop(module, None)


def _passes(module: PreTrainedModel, trial: _Trial) -> bool:
    known = _passed.setdefault(module, {})
    if trial not in known:
        try:
            with fast_inference(module):
                found, expected = (vectors.float() for vectors in trial(module))
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, TypeError, AttributeError, LookupError):
            known[trial] = False
        else:
            tolerance = max(1e-4, 8 * torch.finfo(module.dtype).eps) * expected.norm(dim=-1)
            known[trial] = bool(((found - expected).norm(dim=-1) <= tolerance).all())
    return known[trial]


def _tree_and_plain(module: PreTrainedModel) -> tuple[Tensor, Tensor]:
    rows = [Row(tokens, (2,)) for tokens in [(3, 4, 5), (3, 4, 6), (3, 7, 5)]]
    blocks = find_blocks(module)
    (plain,) = run_plain(module, blocks, rows, None, 64, ignore_progress)
    (tree,) = SharedPrefixes(module, blocks, Limits(pack=3)).run(rows, None, ignore_progress)
    return tree.activations, plain.activations


def _past_the_window(module: PreTrainedModel) -> tuple[Tensor, Tensor]:
    """The window is narrowed for the trial, as rows longer than the real one would be costly."""
    config = module.config.get_text_config()
    window = config.sliding_window
    config.sliding_window = 2
    try:
        return _tree_and_plain(module)
    finally:
        config.sliding_window = window


def _branches_and_plain(module: PreTrainedModel) -> tuple[Tensor, Tensor]:
    blocks, limits = find_blocks(module), Limits(tokens_per_pass=64, pack=3)
    # The last block too, since late blocks may read the keys of earlier ones.
    layers = sorted({1, len(blocks) // 2 + 1, len(blocks) - 1})
    edits = [(Edit(layer, range(1, 3), lambda x, _: x / 2),) for layer in layers]
    rows = [
        Row((3, 4, 5), edits=own, readout=LogitDifference(frozenset({3}), frozenset({token})))
        for own in ((), *edits)
        for token in (4, 5, 6)
    ]
    (plain,) = run_plain(module, blocks, rows, Decoding(1), 64, ignore_progress)
    (fast,) = run_branches(module, blocks, SharedPrefixes(module, blocks, limits), rows, limits)
    return torch.tensor(fast.readouts), torch.tensor(plain.readouts)

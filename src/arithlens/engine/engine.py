"""The entry point: rows in, activations and continuations out, by the best path available."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers import PreTrainedModel

from arithlens.engine.attention import accepts_tree_mask
from arithlens.engine.forward import unembed
from arithlens.engine.kernels import fast_linear_layers
from arithlens.engine.plain import run_plain
from arithlens.engine.rows import Decoding, Result, Row
from arithlens.engine.shared import Limits, SharedPrefixes, steps
from arithlens.models.structure import find_blocks
from arithlens.progress import Advance, ignore_progress

_passed_trial: WeakKeyDictionary[PreTrainedModel, bool] = WeakKeyDictionary()


class Engine:
    """Runs rows on a model. Consecutive calls with rows in sorted order share prefixes too."""

    def __init__(
        self, module: PreTrainedModel, *, plain: bool = False, limits: Limits | None = None
    ):
        self._module = module
        self._blocks = find_blocks(module)
        self._plain = plain
        self._limits = limits or _default_limits(module)
        self._shared = SharedPrefixes(module, self._blocks, self._limits)

    def run(
        self,
        rows: Sequence[Row],
        decoding: Decoding | None = None,
        advance: Advance = ignore_progress,
    ) -> Result:
        """Capture each row's positions and, given `decoding`, continue each row."""
        places: dict[Row, list[int]] = {}
        for place, row in enumerate(rows):
            places.setdefault(row, []).append(place)
        longest = max(len(row.tokens) for row in rows) + (
            decoding.max_new_tokens if decoding else 0
        )
        if not self._plain and shares_prefixes(self._module, longest):
            distinct = _in_tree_order(list(places))
            parts = self._shared.run(distinct, decoding, advance)
        else:
            distinct = sorted(places, key=lambda row: len(row.tokens))
            size = self._limits.tokens_per_pass
            parts = run_plain(self._module, self._blocks, distinct, decoding, size, advance)

        activations = torch.empty(0, len(rows), 0, 0)
        continuations: list[list[int]] = [[] for _ in rows]
        confidences: list[list[float]] = [[] for _ in rows]
        margins = [0.0] * len(rows)
        pending = iter(distinct)
        with _inference(self._module):
            for part in parts:
                if len(part.activations) and not len(activations):
                    layers, _, *vectors = part.activations.shape
                    activations = part.activations.new_empty(layers, len(rows), *vectors)
                for index, tokens in enumerate(part.continuations):
                    for place in places[next(pending)]:
                        continuations[place], confidences[place] = tokens, part.confidences[index]
                        margins[place] = part.margins[index]
                        if len(activations):
                            activations[:, place] = part.activations[:, index]
        return Result(activations, continuations, confidences, margins)

    def unembed(self, residuals: Tensor) -> Tensor:
        """[row, d_model] to logits, by the model's own final norm, head and soft cap."""
        with _inference(self._module):
            return unembed(self._module, self._blocks, residuals)


def shares_prefixes(module: PreTrainedModel, longest_row: int) -> bool:
    """Whether the tree path is exact for this model: by its structure, then by one trial."""
    if not accepts_tree_mask(module, longest_row):
        return False
    if module not in _passed_trial:
        _passed_trial[module] = _tree_matches_plain(module)
    return _passed_trial[module]


def _tree_matches_plain(module: PreTrainedModel) -> bool:
    rows = [Row(tokens, (2,)) for tokens in [(3, 4, 5), (3, 4, 6), (3, 7, 5)]]
    blocks = find_blocks(module)
    with _inference(module):
        (plain,) = run_plain(module, blocks, rows, None, 64, ignore_progress)
        try:
            (tree,) = SharedPrefixes(module, blocks, Limits(pack=3)).run(
                rows, None, ignore_progress
            )
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, TypeError, AttributeError, LookupError):
            return False
    expected = plain.activations.float()
    error = (tree.activations.float() - expected).norm(dim=-1)
    tolerance = max(1e-4, 8 * torch.finfo(module.dtype).eps)
    return bool((error <= tolerance * expected.norm(dim=-1)).all())


def _in_tree_order(rows: list[Row]) -> list[Row]:
    if not any(row.edits for row in rows):
        return sorted(rows, key=lambda row: row.tokens)
    # Edits have no order of their own, and any consistent one keeps equal prefixes together.
    rank: dict[Hashable, int] = {}
    return sorted(rows, key=lambda row: [rank.setdefault(step, len(rank)) for step in steps(row)])


def _default_limits(module: PreTrainedModel) -> Limits:
    if module.device.type != "cuda":
        return Limits()
    free, _ = torch.cuda.mem_get_info(module.device)
    return Limits(
        tokens_per_pass=4096, pack=128, decode_pack=64, rows=512, key_value_bytes=free // 3
    )


@contextmanager
def _inference(module: PreTrainedModel) -> Iterator[None]:
    """No gradients and no dropout, leaving a model in training as it was found."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        with torch.no_grad(), fast_linear_layers(module):
            yield
    finally:
        for part in training:
            part.training = True

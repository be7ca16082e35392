"""Choosing each row's next token, and knowing when the row is done."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import LogitsProcessorList, TopKLogitsWarper, TopPLogitsWarper

from arithlens.engine.rows import Decoding, Row, Sampling
from arithlens.errors import ArithlensError


class Continuations:
    def __init__(self, rows: Sequence[Row], decoding: Decoding):
        self.tokens: list[list[int]] = [[] for _ in rows]
        self.confidences: list[list[float]] = [[] for _ in rows]
        self._rows = rows
        self._decoding = decoding
        self._dice = [random.Random(row.seed) for row in rows] if decoding.sampling else []

    def advance(self, rows: Sequence[int], logits: Tensor) -> list[int]:
        """Give each of `rows` one more token, and return those that are not yet done."""
        if not rows:
            return []
        logits = logits.float()
        for index, row in enumerate(rows):
            allowed = self._rows[row].first_tokens
            if allowed is not None and not self.tokens[row]:
                penalty = torch.full_like(logits[index], -torch.inf)
                penalty[list(allowed)] = 0
                logits[index] += penalty
        best, chosen = logits.max(dim=-1)
        if not best.isfinite().all():
            raise NonFiniteError("the logits")
        if self._decoding.sampling:
            chosen = _sample(
                logits, self._decoding.sampling, [self._dice[r].random() for r in rows]
            )
        chances = (logits.gather(1, chosen[:, None])[:, 0] - logits.logsumexp(dim=-1)).exp()
        for row, token, chance in zip(rows, chosen.tolist(), chances.tolist(), strict=True):
            self.tokens[row].append(token)
            self.confidences[row].append(chance)
        return [row for row in rows if not self._is_done(self.tokens[row])]

    def _is_done(self, tokens: list[int]) -> bool:
        decoding = self._decoding
        return (
            len(tokens) >= decoding.max_new_tokens
            or tokens[-1] in decoding.stop_tokens
            or (decoding.is_complete is not None and decoding.is_complete(tokens))
        )


class NonFiniteError(ArithlensError):
    def __init__(self, where: str):
        super().__init__(
            f"The model produced an infinite or NaN value in {where}. If it runs in float16, "
            "use --dtype bfloat16 or float32; otherwise its weights are damaged."
        )


def _sample(logits: Tensor, sampling: Sampling, draws: list[float]) -> Tensor:
    """Inverse-CDF sampling, so that each row uses one number from its own generator."""
    warpers = LogitsProcessorList()
    if sampling.top_k:
        warpers.append(TopKLogitsWarper(sampling.top_k))
    if sampling.top_p < 1:
        warpers.append(TopPLogitsWarper(sampling.top_p))
    cumulative = warpers(None, logits / sampling.temperature).softmax(-1).cumsum(-1)  # type: ignore[arg-type]
    # Draws in (0, 1] never land on a token of zero probability.
    targets = cumulative.new_tensor([1 - draw for draw in draws])[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, targets)[:, 0]

"""Sampling tokens so that a row's draws do not depend on the rows that it is run with."""

import torch
from torch import Tensor
from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from arithlens.engine.rows import Sampling
from arithlens.models.transfers import sent, sent_indices


def sample(logits: Tensor, sampling: Sampling, draws: list[float]) -> Tensor:
    """Choose [row] tokens from [row, vocabulary] logits, by inverting each row's distribution.

    `draws` has one uniform number u in [0, 1) for each row. Its token is the first whose cumulative
    probability reaches 1 − u. That is never 0, so a token of zero probability is never chosen.
    """
    warpers = LogitsProcessorList()
    if sampling.top_k:
        warpers.append(TopKLogitsWarper(sampling.top_k))
    if sampling.top_p < 1:
        warpers.append(TopPLogitsWarper(sampling.top_p))
    if sampling.min_p:
        warpers.append(MinPLogitsWarper(sampling.min_p))
    warped = warpers(None, logits / sampling.temperature)  # type: ignore[arg-type]
    cumulative = warped.softmax(-1).cumsum(-1)
    # Rounding leaves a row's total a little off 1.
    totals = cumulative[:, -1:]
    shares = sent(torch.tensor([1 - draw for draw in draws], dtype=totals.dtype), totals.device)
    targets = shares[:, None] * totals
    last_token = logits.shape[1] - 1
    return torch.searchsorted(cumulative, targets)[:, 0].clamp(max=last_token)


def penalise_repeats(logits: Tensor, texts: list[list[int]], penalty: float) -> None:
    """Lower, in place, each row's logits of the tokens in its text (Keskar et al., 2019)."""
    longest = max(map(len, texts))
    # A token is penalised once however often it occurs, so a repeat is harmless filler.
    filled = [text + [text[0]] * (longest - len(text)) for text in texts]
    occurred = sent_indices(filled, logits.device)
    logits[:] = RepetitionPenaltyLogitsProcessor(float(penalty))(occurred, logits)

"""Learning the subspaces of an interchange, by distributed alignment search (Geiger et al., 2023).

1. Each token gets an orthonormal basis, and each of its directions a gate from 0 to 1.
2. Adam lowers the cross-entropy of the whole target, plus a cost for each open gate.
3. For the last updates every gate is fully open or shut, and only the directions are learnt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from einops import einsum
from numpy.typing import NDArray
from torch import Tensor

from arithlens.causal.interchange import Basis, Interchange
from arithlens.engine.kernels import fast_inference
from arithlens.engine.limits import Limits, rows_with_gradients
from arithlens.engine.readouts import narrowed_head
from arithlens.engine.tree import Indices
from arithlens.errors import NonFiniteError
from arithlens.models.sample import frozen
from arithlens.tasks.lined_up import ABSENT

_RATE = 0.3
_FIRST_LOG_ODDS = 1.0
_SHARE_WITH_SOFT_GATES = 0.7
# In nats for each pair.
_DIRECTION_COST = 0.002
_TOKEN_COST = 0.02


@dataclass(frozen=True)
class Schedule:
    updates: int
    batch_size: int
    seed: int


def learn_subspaces(
    interchange: Interchange, positions: Sequence[int], rank: int, schedule: Schedule
) -> dict[int, Basis]:
    """A basis of at most `rank` directions for some of `positions`, the most open one first."""
    recording = interchange.recording
    choices, labels = _labels(interchange)
    rng = np.random.default_rng(schedule.seed)
    batches = np.resize(rng.permutation(len(labels)), (schedule.updates, schedule.batch_size))
    d_model = recording.module.config.get_text_config().hidden_size
    # On the CPU, since not every device can differentiate a QR decomposition.
    spans = torch.tensor(rng.normal(size=(len(positions), d_model, rank)), dtype=torch.float32)
    log_odds = torch.full((len(positions), rank), _FIRST_LOG_ODDS)
    learnt = [spans.requires_grad_(), log_odds.requires_grad_()]
    optimizer = torch.optim.Adam([{"params": [values]} for values in learnt], _RATE)
    length = recording.tokens_run(interchange.first, interchange.end)

    def size(limits: Limits) -> int:
        return min(
            limits.tokens_per_pass // length, rows_with_gradients(recording.module, limits, length)
        )

    def gradients(pairs: Indices, is_soft: bool, part: Indices) -> Sequence[Tensor]:
        """Those of the share of the loss of `pairs` that falls to a part of them."""
        gates = log_odds.sigmoid() if is_soft else _is_open(log_odds).float()
        logits = _logits(interchange, pairs[part], positions, torch.linalg.qr(spans).Q, gates)
        if logits.shape[-1] != len(choices):
            logits = logits[..., choices]
        loss = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1).float(),
            torch.from_numpy(labels[pairs[part]].ravel()).to(logits.device),
            ignore_index=ABSENT,
            reduction="sum",
        )
        share = loss.cpu() / len(pairs) + _cost(gates) * (len(part) / len(pairs))
        return torch.autograd.grad(share, learnt if is_soft else learnt[:1])

    with (
        fast_inference(recording.module),
        frozen(recording.module),
        narrowed_head(recording.module, choices),
        torch.enable_grad(),
    ):
        for update, pairs in enumerate(batches):
            progress = update / schedule.updates
            optimizer.param_groups[0]["lr"] = _RATE * (1 - progress)
            work = partial(gradients, pairs, progress < _SHARE_WITH_SOFT_GATES)
            by_part = list(recording.engine.in_batches(len(pairs), size, work))
            optimizer.zero_grad()
            for values, parts in zip(learnt, zip(*by_part, strict=True), strict=False):
                values.grad = torch.stack(parts).sum(0)
            optimizer.step()

    directions = torch.linalg.qr(spans.detach()).Q.numpy()
    if not np.isfinite(directions).all():
        raise NonFiniteError("the gradients")
    open_counts = _is_open(log_odds).sum(1).tolist()
    most_open_first = log_odds.argsort(dim=1, descending=True, stable=True).numpy()
    bases = {}
    for index, position in enumerate(positions):
        if count := open_counts[index]:
            kept = most_open_first[index, :count]
            bases[position] = np.ascontiguousarray(directions[index][:, kept])
    return bases


def _labels(interchange: Interchange) -> tuple[list[int], NDArray[np.int64]]:
    """The tokens of any answer, and each target as [pair, token] indices among them.

    The loss is among these choices, which spares the rest of the output head.
    """
    swaps = interchange.swaps
    is_absent = swaps.target == ABSENT
    # A target that is shorter than the others must also be ended.
    target = np.where(is_absent & (is_absent.cumsum(1) == 1), swaps.ending, swaps.target)
    own_answers = interchange.recording.tokens[:, interchange.start :]
    choices = np.unique([*own_answers.flat, *target[target != ABSENT], swaps.ending])
    return choices.tolist(), np.where(target == ABSENT, ABSENT, np.searchsorted(choices, target))


def _logits(
    interchange: Interchange, pairs: Indices, positions: Sequence[int], bases: Tensor, gates: Tensor
) -> Tensor:
    """[pair, target token, choice], under [position, d_model, rank] `bases` and their gates."""
    streams, change = interchange.streams(pairs)
    edited = torch.tensor([position - interchange.first for position in positions])
    edited = edited.to(streams.device)
    bases = bases.to(streams.device)
    along = einsum(change[:, edited], bases, "pair at d, at d rank -> pair at rank")
    moved = einsum(along * gates.to(along.device), bases, "pair at rank, at d rank -> pair at d")
    # No token of a target is predicted from the last position.
    streams = streams[:, :-1].index_add(1, edited, moved)
    predicted = range(interchange.start - 1, interchange.end - 1)
    rows = interchange.swaps.base[pairs]
    return interchange.recording.logits_from(rows, interchange.layer, streams, predicted)


def _is_open(log_odds: Tensor) -> Tensor:
    """The most open gate always is, so that there is always a subspace to score."""
    return (log_odds > 0) | (log_odds == log_odds.max())


def _cost(gates: Tensor) -> Tensor:
    """The square root makes a token's first directions dearest, so that few tokens are used."""
    by_token = gates.sum(1)
    return _DIRECTION_COST * by_token.sum() + _TOKEN_COST * (by_token + 1e-2).sqrt().sum()

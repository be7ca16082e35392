"""Learning the subspaces of an interchange, by distributed alignment search (Geiger et al., 2023).

1. Each token gets an orthonormal basis R, and each of its directions a gate g from 0 to 1. The
   stream h becomes h + R diag(g) Rᵀ (h_source − h).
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
from arithlens.models.transfers import sent, sent_indices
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
    interchange: Interchange, positions: Sequence[int], rank: int, schedule: Schedule, ending: int
) -> dict[int, Basis]:
    """A basis of at most `rank` directions for some of `positions`, the most open one first.

    `ending` is the token with which the model ends an answer.
    """
    recording = interchange.recording
    module = recording.module
    rng = np.random.default_rng(schedule.seed)
    order = rng.permutation(len(interchange.pairs))
    # The pairs are gone through again, in the same order, if there are too few.
    batches = np.resize(order, (schedule.updates, schedule.batch_size))
    d_model = module.config.get_text_config().hidden_size
    subspaces = _GatedSubspaces(rng.normal(size=(len(positions), d_model, rank)))
    loss = _Loss(interchange, positions, ending)
    optimizer = torch.optim.Adam(
        [{"params": [subspaces.spans]}, {"params": [subspaces.log_odds]}], _RATE
    )
    length = recording.tokens_run(interchange.first, interchange.end)

    def part_size(limits: Limits) -> int:
        return min(limits.tokens_per_pass // length, rows_with_gradients(module, limits, length))

    def gradients(batch: Indices, has_soft_gates: bool, part: Indices) -> Sequence[Tensor]:
        """Those of the share of a batch's loss that falls to a part of it."""
        gates = subspaces.gates(has_soft_gates)
        cross_entropy = loss.summed_over(batch[part], subspaces.bases(), gates)
        # Left apart, since the cost is on the CPU, which would wait for the device to add them.
        terms = [cross_entropy / len(batch)]
        if has_soft_gates:
            terms.append(_cost(gates) * (len(part) / len(batch)))
        return torch.autograd.grad(terms, subspaces.parameters(has_soft_gates))

    with (
        fast_inference(module),
        frozen(module),
        narrowed_head(module, loss.choices),
        torch.enable_grad(),
    ):
        for update, batch in enumerate(batches):
            progress = update / schedule.updates
            has_soft_gates = progress < _SHARE_WITH_SOFT_GATES
            work = partial(gradients, batch, has_soft_gates)
            by_part = list(recording.engine.in_batches(len(batch), part_size, work))

            optimizer.zero_grad()
            # A batch that is too large for memory ran in parts, whose gradients add up.
            for index, parameter in enumerate(subspaces.parameters(has_soft_gates)):
                parameter.grad = torch.stack([of_part[index] for of_part in by_part]).sum(0)
            # Only the directions' rate falls.
            optimizer.param_groups[0]["lr"] = _RATE * (1 - progress)
            optimizer.step()
    return subspaces.open_directions(positions)


class _GatedSubspaces:
    """What is learnt. It is on the CPU, since not every device can differentiate a QR."""

    def __init__(self, first_spans: NDArray):
        positions, _, rank = first_spans.shape
        self.spans = torch.tensor(first_spans, dtype=torch.float32, requires_grad=True)
        """[position, d_model, rank]: vectors that span each subspace."""
        self.log_odds = torch.full((positions, rank), _FIRST_LOG_ODDS, requires_grad=True)
        """[position, rank], of each gate."""

    def parameters(self, has_soft_gates: bool) -> list[Tensor]:
        return [self.spans, self.log_odds] if has_soft_gates else [self.spans]

    def bases(self) -> Tensor:
        return torch.linalg.qr(self.spans).Q

    def gates(self, are_soft: bool) -> Tensor:
        return self.log_odds.sigmoid() if are_soft else self._is_open().float()

    def open_directions(self, positions: Sequence[int]) -> dict[int, Basis]:
        directions = self.bases().detach().numpy()
        if not np.isfinite(directions).all():
            raise NonFiniteError("the gradients")
        open_counts = self._is_open().sum(1).tolist()
        most_open_first = self.log_odds.argsort(dim=1, descending=True, stable=True).numpy()

        subspaces = {}
        for index, position in enumerate(positions):
            if open_counts[index]:
                columns = most_open_first[index, : open_counts[index]]
                subspaces[position] = np.ascontiguousarray(directions[index][:, columns])
        return subspaces

    def _is_open(self) -> Tensor:
        """The most open gate always is, so that there is always a subspace to score."""
        return (self.log_odds > 0) | (self.log_odds == self.log_odds.max())


class _Loss:
    """The cross-entropy of each target, with the softmax over only the tokens that answers have.

    The model's head then computes those few logits, and not the whole vocabulary's.
    """

    def __init__(self, interchange: Interchange, positions: Sequence[int], ending: int):
        self._interchange = interchange
        self._edited = torch.tensor([position - interchange.first for position in positions])

        # A target that is shorter than the others must also be ended.
        is_absent = interchange.targets == ABSENT
        is_first_absent = is_absent & (is_absent.cumsum(1) == 1)
        targets = np.where(is_first_absent, ending, interchange.targets)
        true_answers = interchange.recording.tokens[:, interchange.start :]
        choices = np.unique([*true_answers.flat, *targets[targets != ABSENT], ending])

        self.choices: list[int] = choices.tolist()
        self._labels = np.where(targets == ABSENT, ABSENT, np.searchsorted(choices, targets))
        """[pair, answer token]: indices into `choices`."""

    def summed_over(self, pairs: Indices, bases: Tensor, gates: Tensor) -> Tensor:
        """Under [position, d_model, rank] `bases` and their [position, rank] `gates`."""
        logits = self._logits(pairs, bases, gates)
        # A head that could not be narrowed gives the whole vocabulary.
        if logits.shape[-1] != len(self.choices):
            logits = logits[..., sent_indices(self.choices, logits.device)]
        labels = sent(self._labels[pairs].ravel(), logits.device)
        return torch.nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), labels, ignore_index=ABSENT, reduction="sum"
        )

    def _logits(self, pairs: Indices, bases: Tensor, gates: Tensor) -> Tensor:
        """[pair, target token, choice]"""
        interchange = self._interchange
        streams, change = interchange.streams(pairs)
        edited = sent(self._edited, streams.device)
        bases = sent(bases, streams.device)
        along = einsum(change[:, edited], bases, "pair at d, at d rank -> pair at rank")
        gated = along * sent(gates, streams.device)
        moved = einsum(gated, bases, "pair at rank, at d rank -> pair at d")

        # No token of a target is predicted from the last position.
        streams = streams[:, :-1].index_add(1, edited, moved)
        predicted = range(interchange.start - 1, interchange.end - 1)
        rows = interchange.base_rows[pairs]
        return interchange.recording.logits_from(rows, interchange.layer, streams, predicted)


def _cost(gates: Tensor) -> Tensor:
    """The square root makes a token's first directions dearest, so that few tokens are used."""
    by_token = gates.sum(1)
    return _DIRECTION_COST * by_token.sum() + _TOKEN_COST * (by_token + 1e-2).sqrt().sum()

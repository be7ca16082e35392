"""Choosing each row's next token, and knowing when the row is done.

One step takes the logits of the unfinished rows:

1. For a first token only: add the row's bias, take its readout, and apply its constraint.
2. Rule out the row's banned tokens.
3. Take the likeliest token, or sample one, and note the probability that the logits give it.
4. End the row at a stop token, at its stop rule, or at the limit on tokens.
"""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from arithlens.engine.rows import Decoding, Result, Row, Sampling
from arithlens.engine.sampling import penalise_repeats, sample
from arithlens.errors import NonFiniteError
from arithlens.models.transfers import sent_indices

# Temporaries for this many rows of logits stay in a CPU's cache.
_ROWS_IN_CACHE = 8


class Continuations:
    """What some rows have written so far. Methods name rows by their index among them."""

    def __init__(self, rows: Sequence[Row], decoding: Decoding):
        self.tokens: list[list[int]] = [[] for _ in rows]
        self._confidences: list[list[float]] = [[] for _ in rows]
        self._readouts = [math.nan] * len(rows)
        self._is_done = [False] * len(rows)
        self._rows = rows
        self._decoding = decoding
        self._rngs = [random.Random(row.seed) for row in rows] if decoding.sampling else []

    def advance(self, rows: Sequence[int], logits: Tensor) -> None:
        """Give each of `rows` one more token, from [row, vocabulary] logits that may be changed."""
        if not rows:
            return
        logits = logits.float()
        is_first_token = not self.tokens[rows[0]]
        readouts = self._start(rows, logits) if is_first_token else logits.new_zeros(len(rows))
        self._rule_out_banned(rows, logits)
        top_logits, chosen = logits.max(dim=-1)
        if self._decoding.sampling:
            chosen = self._sample(rows, logits, self._decoding.sampling)
        confidences = _probabilities(logits, chosen)
        # One copy to the host for the whole step. Token ids are exact in float32.
        step = torch.stack([chosen.float(), confidences, top_logits, readouts], dim=1).tolist()
        for row, (token, confidence, top_logit, readout) in zip(rows, step, strict=True):
            if not math.isfinite(top_logit):
                raise NonFiniteError("the logits")
            self.tokens[row].append(int(token))
            self._confidences[row].append(confidence)
            if is_first_token:
                self._readouts[row] = readout
            self._is_done[row] = self._has_ended(row)

    def unfinished(self, rows: Iterable[int]) -> list[int]:
        return [row for row in rows if not self._is_done[row]]

    def length(self, row: int) -> int:
        """How many tokens the row has, with those of its prompt."""
        return len(self._rows[row].tokens) + len(self.tokens[row])

    def leaders(self, prompt_ends: Sequence[int]) -> dict[int, int]:
        """Map each unfinished row to the first one that is bound to go on as it does.

        `prompt_ends` has each row's last node. Rows that differ in a bias or a constraint on their
        first token often write the same one, and only their leader need then be decoded.
        """
        unfinished = self.unfinished(range(len(self._rows)))
        if self._decoding.sampling:
            return {index: index for index in unfinished}
        first_in_state: dict[Hashable, int] = {}
        leaders = {}
        for index in unfinished:
            row = self._rows[index]
            state = (prompt_ends[index], tuple(self.tokens[index]), row.edits, row.banned, row.stop)
            leaders[index] = first_in_state.setdefault(state, index)
        return leaders

    def follow(self, leaders: Mapping[int, int]) -> None:
        """Give each row what its leader wrote after their first token."""
        for row, leader in leaders.items():
            self.tokens[row][1:] = self.tokens[leader][1:]
            self._confidences[row][1:] = self._confidences[leader][1:]

    def result(self, activations: Tensor) -> Result:
        return Result(activations, self.tokens, self._confidences, self._readouts)

    def _start(self, rows: Sequence[int], logits: Tensor) -> Tensor:
        """Apply biases and constraints to `logits` in place, and return the [row] readouts."""
        alike = defaultdict(list)
        for place, index in enumerate(rows):
            row = self._rows[index]
            alike[row.bias, row.readout, row.first_tokens].append(place)
        readouts = logits.new_full((len(rows),), math.nan)
        for (bias, readout, allowed), places in alike.items():
            if not (bias or readout or allowed):
                continue
            # Indexing copies the logits, which a group of all rows can do without.
            is_copy = len(places) < len(rows)
            on_device = sent_indices(places, logits.device)
            group = logits[on_device] if is_copy else logits
            if bias:
                biased_tokens, amount = bias
                group[:, sent_indices(list(biased_tokens), logits.device)] += amount
            if readout:
                readouts[on_device] = readout(group)
            if allowed:
                penalty = torch.full_like(group[0], -math.inf)
                penalty.index_fill_(0, sent_indices(list(allowed), logits.device), 0)
                group += penalty
            if is_copy and (bias or allowed):
                logits[on_device] = group
        return readouts

    def _rule_out_banned(self, rows: Sequence[int], logits: Tensor) -> None:
        places_banning = defaultdict(list)
        for place, index in enumerate(rows):
            banned = self._rows[index].banned
            if banned:
                places_banning[banned].append(place)
        for banned, places in places_banning.items():
            as_column = sent_indices(places, logits.device)[:, None]
            tokens = sent_indices(list(banned), logits.device)
            logits[as_column, tokens] = logits.new_full((), -math.inf)

    def _sample(self, rows: Sequence[int], logits: Tensor, sampling: Sampling) -> Tensor:
        if sampling.repetition_penalty != 1:
            texts = [[*self._rows[row].tokens, *self.tokens[row]] for row in rows]
            penalise_repeats(logits, texts, sampling.repetition_penalty)
        draws = [self._rngs[row].random() for row in rows]
        return sample(logits, sampling, draws)

    def _has_ended(self, row: int) -> bool:
        tokens = self.tokens[row]
        decoding = self._decoding
        if len(tokens) >= decoding.max_new_tokens or tokens[-1] in decoding.stop_tokens:
            return True
        stop = self._rows[row].stop
        if decoding.spell is None or not stop.can_stop:
            return False
        return stop(decoding.spell(tokens))


def _probabilities(logits: Tensor, tokens: Tensor) -> Tensor:
    """The probability of each of [row] `tokens`, under [row, vocabulary] `logits`."""
    parts = logits.split(_ROWS_IN_CACHE if logits.is_cpu else len(logits))
    log_totals = torch.cat([part.logsumexp(dim=-1) for part in parts])
    token_logits = logits.gather(1, tokens[:, None])[:, 0]
    return (token_logits - log_totals).exp()

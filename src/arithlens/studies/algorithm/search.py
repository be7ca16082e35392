"""The search for a step's subspaces. Every choice in it is made on validation pairs.

1. At each layer, subspaces are learnt at all the tokens at once.
2. At the best layer, the least useful token is dropped for as long as the score holds.
3. The rank is then lowered in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from arithlens.causal.interchange import Bases, Basis, Interchange, Swaps
from arithlens.causal.subspace_learning import Schedule, learn_subspaces
from arithlens.engine.recording import Recording
from arithlens.files import content_key, write_bytes
from arithlens.runs.integrity import is_cut_short
from arithlens.studies.algorithm.counterfactuals import Trial
from arithlens.studies.algorithm.problems import TRAIN, VALIDATION
from arithlens.tasks.lined_up import ABSENT, LinedUp

At = tuple[int, int]
"""A layer and a position."""
_AS_GOOD = 0.02


@dataclass(frozen=True)
class Hits:
    """For each pair, whether the model writes the target."""

    whole: NDArray[np.bool_]
    first_token: NDArray[np.bool_]
    """Its first token that is not the base's own."""

    def is_as_good_as(self, other: "Hits") -> bool:
        return bool(
            self.whole.mean() >= other.whole.mean() - _AS_GOOD
            and self.first_token.mean() >= other.first_token.mean() - _AS_GOOD
        )


@dataclass(frozen=True)
class Candidate:
    layer: int
    bases: dict[int, Basis]
    validation: Hits

    @property
    def rank(self) -> int:
        """The directions at all its tokens together."""
        return sum(basis.shape[1] for basis in self.bases.values())


@dataclass(frozen=True)
class Found:
    chosen: Candidate
    main_position: int
    """The token whose subspace, alone, best sets the first changed token of the answer."""
    by_layer: list[Candidate]
    """Before any token was dropped."""


@dataclass(frozen=True)
class Grid:
    """Where to search, and how."""

    layers: list[int]
    last_layer: int
    ranks: list[int]
    schedule: Schedule
    only_last: bool

    def positions(self, layer: int, first_known: int, lined_up: LinedUp) -> range:
        """Up to the one that predicts an answer's last token."""
        # After the last block, no token affects a later one.
        only_last = self.only_last or layer == self.last_layer
        first = lined_up.start - 1 if only_last else min(first_known, lined_up.start - 1)
        return range(first, lined_up.tokens.shape[1] - 1)


@dataclass(frozen=True)
class Search:
    recording: Recording
    lined_up: LinedUp
    grid: Grid
    folder: Path
    """Keeps each subspace as it is learnt, so that an interrupted run goes on from there."""

    def run(self, trial: Trial) -> Found:
        by_layer = []
        for layer in self.grid.layers:
            at_layer = _AtLayer(self, trial, layer)
            by_layer.append(at_layer.learn(at_layer.positions, self.grid.ranks[-1]))
            if _best(by_layer) is by_layer[-1]:
                at_best = at_layer
        best = _best(by_layer)
        if at_best.layer != best.layer:
            at_best = _AtLayer(self, trial, best.layer)
        chosen = at_best.with_lower_rank(at_best.with_fewer_tokens(best), best.validation)
        return Found(chosen, at_best.main_position(chosen), by_layer)

    def interchange(self, layer: int, first_known: int, swaps: Swaps) -> Interchange:
        first = self.grid.positions(layer, first_known, self.lined_up).start
        return Interchange(self.recording, layer, first, swaps)

    def hits(self, interchange: Interchange, bases: Bases) -> Hits:
        swaps = interchange.swaps
        top_tokens = interchange.top_tokens(bases)
        whole = self.lined_up.are_written(top_tokens, swaps.target)
        pairs = np.arange(len(swaps))
        place = (swaps.target != self.lined_up.answers[swaps.base]).argmax(1)
        wanted = swaps.target[pairs, place]
        # Where the change is that the answer ends sooner, the whole answer shows it.
        return Hits(whole, np.where(wanted == ABSENT, whole, top_tokens[pairs, place] == wanted))


def _best(candidates: Sequence[Candidate]) -> Candidate:
    """The smallest of those that are as good as any: on whole answers, then on first tokens."""
    top = max(each.validation.whole.mean() for each in candidates)
    good = [each for each in candidates if each.validation.whole.mean() >= top - _AS_GOOD]
    top = max(each.validation.first_token.mean() for each in good)
    good = [each for each in good if each.validation.first_token.mean() >= top - _AS_GOOD]
    return min(good, key=lambda each: (len(each.bases), each.rank))


class _AtLayer:
    """One trial's search within one layer."""

    def __init__(self, search: Search, trial: Trial, layer: int):
        self._search = search
        self._trial = trial
        self.layer = layer
        self.positions = search.grid.positions(layer, trial.first_position, search.lined_up)
        self._validation = search.interchange(layer, trial.first_position, trial.parts[VALIDATION])

    @cached_property
    def _training(self) -> Interchange:
        schedule = self._search.grid.schedule
        swaps = self._trial.parts[TRAIN].take(slice(schedule.updates * schedule.batch_size))
        return self._search.interchange(self.layer, self._trial.first_position, swaps)

    def learn(self, positions: Sequence[int], rank: int) -> Candidate:
        name = content_key(self._trial.key, self.layer, list(positions), rank)
        file = self._search.folder / f"{name}.safetensors"
        if not file.exists() or is_cut_short(file):
            bases = learn_subspaces(self._training, positions, rank, self._search.grid.schedule)
            write_bytes(file, save({str(position): basis for position, basis in bases.items()}))
        stored = {int(position): basis for position, basis in load_file(file).items()}
        return self._scored(dict(sorted(stored.items())))

    def with_fewer_tokens(self, best: Candidate) -> Candidate:
        found = best
        while len(found.bases) > 1:
            options = [self._scored(_without(found.bases, position)) for position in found.bases]
            cut = max(options, key=lambda option: _merit(option.validation))
            smaller = self._mended(cut, self._search.grid.ranks[-1], best.validation)
            if smaller is None:
                break
            found = smaller
        return found

    def with_lower_rank(self, found: Candidate, best: Hits) -> Candidate:
        for rank in reversed(self._search.grid.ranks):
            if all(basis.shape[1] <= rank for basis in found.bases.values()):
                continue
            cut = {at: basis[:, :rank].copy() for at, basis in found.bases.items()}
            smaller = self._mended(self._scored(cut), rank, best)
            if smaller is None:
                break
            found = smaller
        return found

    def main_position(self, found: Candidate) -> int:
        def alone(position: int) -> float:
            return self._scored({position: found.bases[position]}).validation.first_token.mean()

        return max(found.bases, key=alone)

    def _mended(self, cut: Candidate, rank: int, best: Hits) -> Candidate | None:
        """`cut` if it is as good as the best, or else a new fit at its tokens if that is."""
        if cut.validation.is_as_good_as(best):
            return cut
        learnt = self.learn(list(cut.bases), rank)
        return learnt if learnt.validation.is_as_good_as(best) else None

    def _scored(self, bases: dict[int, Basis]) -> Candidate:
        return Candidate(self.layer, bases, self._search.hits(self._validation, bases))


def _without(bases: dict[int, Basis], position: int) -> dict[int, Basis]:
    return {at: basis for at, basis in bases.items() if at != position}


def _merit(hits: Hits) -> float:
    return hits.whole.mean() + hits.first_token.mean()

"""The search for a step's subspaces. Every choice in it is made on validation pairs.

1. At each layer, subspaces are learnt at all the tokens at once, on training pairs.
2. At the best layer, the least useful token is dropped for as long as the score holds.
3. The rank is then lowered in the same way.

`causal/subspace_learning.py` does the learning, and `causal/interchange.py` runs the model with the
subspaces swapped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from arithlens.causal.interchange import Basis, Interchange, Subspaces
from arithlens.causal.subspace_learning import learn_subspaces
from arithlens.datasets.pairs import Pair
from arithlens.engine.recording import Recording
from arithlens.files import content_key, write_bytes
from arithlens.runs.integrity import is_cut_short
from arithlens.sites import Site
from arithlens.studies.algorithm.counterfactuals import Trial
from arithlens.studies.algorithm.scope import Scope
from arithlens.tasks.lined_up import ABSENT, LinedUp, first_changes

# A score within this much of the best is as good.
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Hits:
    """For each pair, whether the model writes the target."""

    whole: NDArray[np.bool_]
    first_token: NDArray[np.bool_]
    """Its first token that is not the base's own."""


@dataclass(frozen=True)
class Candidate:
    """Subspaces at some tokens of one layer, with the share of validation pairs that they hit."""

    layer: int
    subspaces: dict[int, Basis]
    """By position."""
    whole_score: float
    first_token_score: float

    @property
    def sites(self) -> list[Site]:
        return [Site(self.layer, position) for position in self.subspaces]

    @property
    def rank(self) -> int:
        """The directions at all its tokens together."""
        return sum(basis.shape[1] for basis in self.subspaces.values())

    def is_as_good_as(self, other: "Candidate") -> bool:
        return (
            self.whole_score >= other.whole_score - _TOLERANCE
            and self.first_token_score >= other.first_token_score - _TOLERANCE
        )


@dataclass(frozen=True)
class Outcome:
    """What a search ends with."""

    chosen: Candidate
    main_position: int
    """The token whose subspace, alone, best sets the first changed token of the answer."""
    by_layer: list[Candidate]
    """Before any token was dropped."""


@dataclass(frozen=True)
class Search:
    """The search in one model's recording, which can be `run` for any step."""

    recording: Recording
    lined_up: LinedUp
    scope: Scope
    folder: Path
    """Keeps each subspace as it is learnt, so that an interrupted run goes on from there."""

    def run(self, trial: Trial) -> Outcome:
        """Find the best layer, and there the fewest tokens and directions that do as well."""
        by_layer = []
        for layer in self.scope.layers:
            at_layer = _AtLayer(self, trial, layer)
            by_layer.append(at_layer.learn(at_layer.positions, self.scope.highest_rank))
            # The best layer so far keeps its streams, so that they need not be computed again.
            if _best(by_layer).layer == layer:
                leader = at_layer

        best = _best(by_layer)
        # A higher score at a later layer can make another of the earlier ones the best.
        if leader.layer != best.layer:
            leader = _AtLayer(self, trial, best.layer)
        chosen = leader.with_fewer_tokens(best)
        chosen = leader.with_lower_rank(chosen, best)
        return Outcome(chosen, leader.main_position(chosen), by_layer)

    def interchange(self, layer: int, first_known: int, pairs: Sequence[Pair]) -> Interchange:
        """Make `pairs` ready to be run with subspaces at any searched token of a layer."""
        first = self.scope.positions(layer, first_known, self.lined_up).start
        return Interchange(self.recording, layer, first, pairs)

    def follows(self, interchange: Interchange, subspaces: Subspaces) -> NDArray[np.bool_]:
        """For each pair, whether the model writes its whole target."""
        return self.lined_up.are_written(interchange.top_tokens(subspaces), interchange.targets)

    def hits(self, interchange: Interchange, subspaces: Subspaces) -> Hits:
        """Score pairs whose target is not the base's own answer, whole and at its first change."""
        top_tokens = interchange.top_tokens(subspaces)
        whole = self.lined_up.are_written(top_tokens, interchange.targets)
        rows = np.arange(len(whole))
        first_changed = first_changes(interchange.pairs)
        wanted = interchange.targets[rows, first_changed]
        is_chosen = top_tokens[rows, first_changed] == wanted
        # Where the change is that the answer ends sooner, the whole answer shows it.
        return Hits(whole, np.where(wanted == ABSENT, whole, is_chosen))


def _best(candidates: Sequence[Candidate]) -> Candidate:
    """The smallest of those that are as good as any: on whole answers, then on first tokens."""
    top = max(candidate.whole_score for candidate in candidates)
    good = [candidate for candidate in candidates if candidate.whole_score >= top - _TOLERANCE]
    top = max(candidate.first_token_score for candidate in good)
    good = [candidate for candidate in good if candidate.first_token_score >= top - _TOLERANCE]
    return min(good, key=lambda candidate: (len(candidate.subspaces), candidate.rank))


class _AtLayer:
    """One trial's search within one layer."""

    def __init__(self, search: Search, trial: Trial, layer: int):
        self._search = search
        self._scope = search.scope
        self._trial = trial
        self.layer = layer
        self.positions = search.scope.positions(layer, trial.first_known, search.lined_up)
        self._validation = search.interchange(layer, trial.first_known, trial.validation)

    @cached_property
    def _training(self) -> Interchange:
        schedule = self._scope.schedule
        pairs = self._trial.train[: schedule.updates * schedule.batch_size]
        return self._search.interchange(self.layer, self._trial.first_known, pairs)

    def learn(self, positions: Sequence[int], rank: int) -> Candidate:
        """Learn subspaces at `positions` and score them, or load those that were learnt before."""
        name = content_key(self._trial.key, self.layer, list(positions), rank)
        file = self._search.folder / f"{name}.safetensors"
        if not file.exists() or is_cut_short(file):
            learnt = learn_subspaces(
                self._training, positions, rank, self._scope.schedule, self._trial.ending
            )
            write_bytes(file, save({str(position): basis for position, basis in learnt.items()}))
        stored = {int(position): basis for position, basis in load_file(file).items()}
        return self._scored(dict(sorted(stored.items())))

    def with_fewer_tokens(self, best: Candidate) -> Candidate:
        """Drop the token that is missed least, for as long as the rest is as good as `best`."""
        smallest = best
        while len(smallest.subspaces) > 1:
            options = [self._without(smallest, position) for position in smallest.subspaces]
            cut = max(options, key=lambda option: option.whole_score + option.first_token_score)
            smaller = self._as_good_as_best(cut, self._scope.highest_rank, best)
            if smaller is None:
                break
            smallest = smaller
        return smallest

    def with_lower_rank(self, smallest: Candidate, best: Candidate) -> Candidate:
        """Cut each basis to its most open directions, for as long as that is as good as `best`."""
        for rank in reversed(self._scope.ranks):
            subspaces = smallest.subspaces
            if all(basis.shape[1] <= rank for basis in subspaces.values()):
                continue
            cut = {position: basis[:, :rank].copy() for position, basis in subspaces.items()}
            smaller = self._as_good_as_best(self._scored(cut), rank, best)
            if smaller is None:
                break
            smallest = smaller
        return smallest

    def main_position(self, candidate: Candidate) -> int:
        def score_alone(position: int) -> float:
            return self._scored({position: candidate.subspaces[position]}).first_token_score

        return max(candidate.subspaces, key=score_alone)

    def _as_good_as_best(self, cut: Candidate, rank: int, best: Candidate) -> Candidate | None:
        """`cut`, or else subspaces learnt anew at its tokens: the first that is as good as `best`.

        None if neither is.
        """
        if cut.is_as_good_as(best):
            return cut
        learnt = self.learn(list(cut.subspaces), rank)
        return learnt if learnt.is_as_good_as(best) else None

    def _without(self, candidate: Candidate, position: int) -> Candidate:
        subspaces = dict(candidate.subspaces)
        del subspaces[position]
        return self._scored(subspaces)

    def _scored(self, subspaces: dict[int, Basis]) -> Candidate:
        hits = self._search.hits(self._validation, subspaces)
        return Candidate(self.layer, subspaces, hits.whole.mean(), hits.first_token.mean())

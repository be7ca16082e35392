"""Grafts: the base model, run with some of the tuned model's parts.

A graft takes the tuned *weights* of some parts (Panigrahi et al., 2023), or the tuned *output* of
one part on the same prompt (Prakash et al., 2024).

1. The prompts of a batch become one prefix tree, so a token that they share runs once a graft.
2. Up to three references run whole, and keep their streams: the base, the tuned model, and the
   base with all the tuned blocks.
3. A graft starts at the first block in which it differs from the reference that it is most like,
   from that one's stream.
"""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arithlens.engine.answer_loss import as_rows, as_tree
from arithlens.engine.engine import Engine
from arithlens.engine.forward import logits_only_at
from arithlens.engine.kernels import fast_inference
from arithlens.engine.limits import Limits, bytes_per_node
from arithlens.engine.readouts import Readout, read_with_few_logits
from arithlens.engine.tree import Indices, shared_with_previous
from arithlens.errors import ArithlensError
from arithlens.files import content_key
from arithlens.models.components import require_component, watching
from arithlens.models.loading import LanguageModel
from arithlens.models.memory_budget import release_freed_memory
from arithlens.models.overrides import skipped
from arithlens.models.parts import find_paths, grafted, has_tied_head
from arithlens.models.sample import logit_distance, rounding_in
from arithlens.models.structure import rope_switch
from arithlens.models.tokens import Tokens
from arithlens.progress import Advance, stage
from arithlens.sites import ATTN, EMBED, MLP, RESID, Part

# A token's vectors at each layer: three references' streams, and the tuned attention and MLP.
_KEPT_VECTORS = 5
_CHECKED_TOKENS = 8


@dataclass(frozen=True)
class ScoredRow:
    """Tokens whose score is a sum of readouts: one after each of as many last tokens."""

    tokens: Tokens
    readouts: tuple[Readout, ...]


@dataclass(frozen=True)
class Graft:
    weights: frozenset[Part] = frozenset()
    output: Part | None = None

    def __str__(self) -> str:
        return f"weights of {sorted(map(str, self.weights))}, output of {self.output}"


BASE = Graft()

Memo = MutableMapping[str, list[float]]
"""Scores that are already known, by a key for a graft on a batch."""


class Grafter:
    """Two loaded models from `side_by_side`. Both are as they were after every pass."""

    def __init__(self, base: LanguageModel, tuned: LanguageModel):
        self.base = base
        self.tuned = tuned
        self.engine = Engine.of(base)
        self.host = base.module
        self.donor = tuned.module
        require_component(self.host, MLP)
        self.is_tied = has_tied_head(self.host) and has_tied_head(self.donor)
        self.paths = find_paths(self.host, self.is_tied)
        self.parts = list(self.paths)
        self.everything = Graft(frozenset(self.parts))
        self.every_block = Graft(frozenset(part for part in self.parts if part.block is not None))

    def require_only_weights_differ(self, tokens: Tokens) -> None:
        """With all its parts grafted, the base must be the tuned model on this prompt."""
        ids = torch.tensor([tokens], device=self.engine.device)
        last = torch.arange(len(tokens))[-_CHECKED_TOKENS:]
        with fast_inference(self.donor), logits_only_at(self.donor, last):
            expected = self.donor(input_ids=ids, use_cache=False).logits[0]
        with self.grafting(self.everything), logits_only_at(self.host, last):
            logits = self.host(input_ids=ids, use_cache=False).logits[0]
        distance = logit_distance(logits.float().cpu(), expected.float().cpu())
        if distance > rounding_in(self.host.dtype):
            raise ArithlensError(
                f"{self.base.source.name} and {self.tuned.source.name} differ in more than their "
                f"weights: with all of those grafted, the logits are still {distance:.2g} of their "
                "spread apart. Give both the same config, and remove any hooks."
            )

    def scores(
        self,
        rows: Sequence[ScoredRow],
        grafts: Sequence[Graft],
        what: str = "",
        memo: Memo | None = None,
    ) -> NDArray[np.float64]:
        """[row, graft]. `memo` is read before each pass, and written after it."""
        order = sorted(range(len(rows)), key=lambda row: rows[row].tokens)
        in_order = [rows[row] for row in order]
        known: Memo = {} if memo is None else memo
        longest = max(len(row.tokens) for row in rows)
        # Both try the model, which they must not do while it has another's parts.
        is_tree = self.engine.shares_prefixes(longest)
        can_resume = self.engine.runs_branches(longest)

        def score_batch(advance: Advance, numbers: Indices) -> NDArray[np.float64]:
            batch = _Batch(self, [in_order[number] for number in numbers], is_tree, can_resume)
            batch.keeps_outputs = any(graft.output for graft in grafts)
            by_graft = []
            for graft in grafts:
                key = content_key(batch.key, str(graft))
                if key not in known:
                    known[key] = batch.scores(graft)
                by_graft.append(known[key])
                advance(len(numbers))
                if self.base.is_limited:
                    release_freed_memory()
            return np.transpose(by_graft)

        scores = np.empty((len(rows), len(grafts)))
        with stage(what, len(rows) * len(grafts)) as advance:
            size = partial(self._batch_size, in_order, is_tree)
            batches = self.engine.in_batches(len(rows), size, partial(score_batch, advance))
            scores[order] = np.concatenate(list(batches))
        return scores

    @contextmanager
    def grafting(self, graft: Graft) -> Iterator[None]:
        """Within it, the host has the graft's weights and is ready for inference."""
        paths = chain.from_iterable(self.paths[part] for part in graft.weights)
        with grafted(self.host, self.donor, paths), fast_inference(self.host):
            yield

    def _batch_size(self, rows: Sequence[ScoredRow], is_tree: bool, limits: Limits) -> int:
        """For sorted `rows`."""
        prompts = [row.tokens for row in rows]
        longest = max(map(len, prompts))
        switch = rope_switch(self.host.config)
        if switch is not None and longest > switch:
            # A longer row would change the positions of the others in its batch.
            return 1

        base = self.base
        token_bytes = _KEPT_VECTORS * base.layers * base.d_model * base.dtype.itemsize
        most_tokens = min(limits.tokens_per_pass, limits.held_bytes // token_bytes)
        tokens_per_row = longest
        if is_tree and len(rows) > 1:
            most_tokens = min(most_tokens, limits.key_value_bytes // bytes_per_node(self.host))
            shared_by_all = min(shared_with_previous(prompts)[1:])
            tokens_per_row = max(1, longest - shared_by_all)
        readouts_per_row = max(len(row.readouts) for row in rows)
        return min(most_tokens // tokens_per_row, 2 * limits.rows // readouts_per_row)


@dataclass(frozen=True)
class _Reference:
    scores: list[float]
    activations: dict[tuple[str, int], Tensor]
    """By component and layer, in the shape of the batch."""


class _Batch:
    """Sorted rows that run together, under one graft after another."""

    def __init__(self, grafter: Grafter, rows: list[ScoredRow], is_tree: bool, can_resume: bool):
        self._grafter = grafter
        self._host = grafter.host
        self._blocks = grafter.engine.blocks
        self._rows = rows
        self._as_inputs = as_tree if is_tree else as_rows
        self._can_resume = can_resume
        self._references: dict[Graft, _Reference] = {}
        self.keeps_outputs = False
        """Whether the tuned model's reference is to keep what its sublayers write."""
        self.key = content_key([(row.tokens, len(row.readouts)) for row in rows])

    def scores(self, graft: Graft) -> list[float]:
        grafter = self._grafter
        references = (BASE, grafter.everything, grafter.every_block)
        if graft in references:
            return self._reference(graft).scores

        nearest = max(references, key=lambda reference: self._layers_alike(graft, reference))
        start = self._layers_alike(graft, nearest) if self._can_resume else 0
        replaced = {}
        if start > 0:
            replaced[RESID, start] = self._reference(nearest).activations[RESID, start]
        if graft.output:
            part = graft.output
            site = (RESID, 0) if part.block is None else (part.component, part.block)
            replaced[site] = self._reference(grafter.everything).activations[site]

        def replace(component: str, layer: int, activations: Tensor) -> Tensor:
            if (component, layer) not in replaced:
                return activations
            # A copy, since some blocks add to their input in place.
            return replaced[component, layer].to(activations.device, copy=True)

        components = {component for component, _ in replaced}
        return self._run(graft, components, replace, first_block=start)

    def _layers_alike(self, graft: Graft, reference: Graft) -> int:
        """How many blocks, from the first on, compute the same under both."""
        differing = set(graft.weights ^ reference.weights)
        if graft.output:
            differing.add(graft.output)
        if Part(EMBED) in differing:
            return 0
        blocks = [part.block for part in differing if part.block is not None]
        return min(blocks, default=len(self._blocks))

    def _reference(self, graft: Graft) -> _Reference:
        if graft not in self._references:
            activations = {}

            def keep(component: str, layer: int, values: Tensor) -> Tensor:
                activations[component, layer] = values.clone()
                return values

            components = {RESID}
            if self.keeps_outputs and graft == self._grafter.everything:
                components |= {ATTN, MLP}
            self._references[graft] = _Reference(self._run(graft, components, keep), activations)
        return self._references[graft]

    @cached_property
    def _inputs(self) -> tuple[dict[str, object], Tensor]:
        """The model's arguments, and the tokens of the flattened batch that are read out."""
        inputs, places = self._as_inputs(self._host, [row.tokens for row in self._rows])
        read_at = [
            of_row[-len(row.readouts) :] for row, of_row in zip(self._rows, places, strict=True)
        ]
        return inputs, torch.from_numpy(np.concatenate(read_at))

    def _run(
        self,
        graft: Graft,
        components: set[str],
        visit: Callable[[str, int, Tensor], Tensor],
        first_block: int = 0,
    ) -> list[float]:
        """Each row's score, from one pass that visits `components` at every layer."""
        host = self._host
        inputs, read_at = self._inputs
        readouts = list(chain.from_iterable(row.readouts for row in self._rows))
        with self._grafter.grafting(graft), ExitStack() as hooks:
            for component in components:
                watcher = watching(host, self._blocks, component, partial(visit, component))
                hooks.enter_context(watcher)
            hooks.enter_context(skipped(list(self._blocks)[:first_block]))
            hooks.enter_context(logits_only_at(host, read_at))
            values = read_with_few_logits(host, readouts, lambda: host(**inputs).logits[0])
        row_of_value = np.repeat(range(len(self._rows)), [len(row.readouts) for row in self._rows])
        return np.bincount(row_of_value, values).tolist()

"""What a patched site takes: its source's activations, their mean over the sources, or zeros."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from arithlens.engine.branches import waves
from arithlens.engine.engine import Engine
from arithlens.engine.rows import Decoding, Row, last_positions
from arithlens.engine.tree import shared_length
from arithlens.errors import ArithlensError
from arithlens.models.loading import LanguageModel
from arithlens.models.tokens import Tokens
from arithlens.sites import RESID, Site

ByComponent = dict[str, Tensor]
"""[layer, pair, position, width] at the last few positions, on the model's first device."""


@dataclass(frozen=True)
class Pairs:
    """Base prompts, each with a readout, and a source for each."""

    bases: Sequence[Row]
    sources: Sequence[Tokens]
    ablation: str = "source"
    """Or `zero`, or `mean`, which is over all sources at each place from the prompt's end."""

    def __len__(self) -> int:
        return len(self.bases)

    def take(self, pairs: Sequence[int] | NDArray[np.intp]) -> "Pairs":
        return Pairs(
            [self.bases[i] for i in pairs], [self.sources[i] for i in pairs], self.ablation
        )

    def first_change(self, pair: int) -> int:
        """The position before which a patch brings nothing new."""
        base, source = self.bases[pair].tokens, self.sources[pair]
        is_aligned = self.ablation == "source" and len(base) == len(source)
        return shared_length(base, source) if is_aligned else 0


@dataclass(frozen=True)
class Patched:
    effects: NDArray[np.float32]
    """[pair, site]: the readout of the patched base, less that of the base."""
    base: NDArray[np.float64]
    """[pair] readouts of the base prompts, unpatched."""
    source: NDArray[np.float64]
    """[pair]: the same readouts on the source prompts."""

    @classmethod
    def empty(cls, pairs: int, sites: int) -> "Patched":
        return cls(np.zeros((pairs, sites), np.float32), np.zeros(pairs), np.zeros(pairs))

    def record(self, pairs: list[int], readouts: Sequence[float]) -> None:
        """For each of `pairs` in turn, `readouts` has the base's own and then one for each site."""
        by_pair = rearrange(np.array(readouts), "(pair site) -> pair site", pair=len(pairs))
        self.base[pairs], self.effects[pairs] = by_pair[:, 0], by_pair[:, 1:] - by_pair[:, :1]


def replacements(
    model: LanguageModel,
    engine: Engine,
    pairs: Pairs,
    sites: Sequence[Site],
    with_bases: bool = False,
) -> Iterator[tuple[list[int], ByComponent, list[float]]]:
    """For each wave of pairs: their indices, what their `sites` take, and the sources' readouts.

    `with_bases` leaves room for the caller to hold the same of the bases, with their stream.
    """
    earliest = cache(
        lambda length: min((site.span(length).start for site in sites), default=length)
    )
    firsts = []
    for pair, (base, source) in enumerate(zip(pairs.bases, pairs.sources, strict=True)):
        last = len(base.tokens) - 1
        if len(source) != len(base.tokens) and earliest(last + 1) < last:
            raise ArithlensError(
                "Patching any but the last token needs each base and its source to have as many "
                "tokens."
            )
        firsts.append(min(last, max(earliest(last + 1), pairs.first_change(pair))))
    order = sorted(range(len(pairs)), key=lambda pair: pairs.bases[pair].tokens)
    windows = [len(base.tokens) - first for base, first in zip(pairs.bases, firsts, strict=True)]
    prompts = [pairs.bases[pair].tokens for pair in order]
    components = tuple(dict.fromkeys(site.component for site in sites))
    held = [*components, *components, RESID] if with_bases else components
    token_bytes = model.layers * sum(_width(model, name) for name in held) * model.dtype.itemsize
    spans = waves(prompts, [firsts[pair] for pair in order], engine.limits, token_bytes)
    parts = [order[span.start : span.stop] for span in spans]

    def sources_of(some: list[int]) -> list[Row]:
        return [replace(pairs.bases[pair], tokens=pairs.sources[pair]) for pair in some]

    if pairs.ablation == "source":
        for some in parts:
            window = max(windows[pair] for pair in some)
            yield some, *read_last(model, engine, sources_of(some), components, window)
        return
    window = max(windows)
    constant = {
        name: torch.zeros(model.layers, 1, window, _width(model, name), device=engine.device)
        for name in components
    }
    if pairs.ablation == "mean":
        # A short source has no token at the window's start.
        has = torch.tensor([[len(s) >= window - k for k in range(window)] for s in pairs.sources])
        weights = (has / has.sum(0).clamp(min=1)).to(engine.device)
        for some in parts:
            found, _ = read_last(model, engine, sources_of(some), components, window)
            for name, values in found.items():
                constant[name][: len(values)] += (values * weights[some][..., None]).sum(1, True)
    for some in parts:
        each = {name: values.expand(-1, len(some), -1, -1) for name, values in constant.items()}
        yield some, each, engine.read_out(sources_of(some))


def read_last(
    model: LanguageModel,
    engine: Engine,
    rows: Sequence[Row],
    components: tuple[str, ...],
    count: int,
) -> tuple[ByComponent, list[float]]:
    """The components at each row's last `count` positions, and its readout, from one run."""
    asked = [
        replace(row, positions=last_positions(len(row.tokens), count), components=components)
        for row in rows
    ]
    found = engine.run(asked, Decoding(1))
    parts = found.activations.to(engine.device).split([_width(model, c) for c in components], -1)
    return dict(zip(components, parts, strict=True)), found.readouts


def _width(model: LanguageModel, component: str) -> int:
    return math.prod(model.shape_of(component))

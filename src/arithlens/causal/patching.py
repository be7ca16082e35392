"""Patch: how a readout moves when a site takes its activations from another prompt."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from torch import Tensor

from arithlens.causal.replacements import ByComponent, Pairs, Patched, replacements
from arithlens.engine.engine import Engine
from arithlens.engine.rows import Edit, Row
from arithlens.hooks.interventions import Columns, columns_of
from arithlens.models.loading import LanguageModel
from arithlens.progress import stage
from arithlens.sites import RESID, Site

_ROWS_AT_ONCE = 2048
Sites = Sequence[Site | Sequence[Site]]
_Placed = list[tuple[Site, Columns]]
"""Sites that are patched together, each with its columns."""


def patch(model: LanguageModel, pairs: Pairs, sites: Sites, what: str = "") -> Patched:
    """The total effect of each of `sites`. An entry that holds several patches them together."""
    placed = _placed(model, sites)
    return _patch(model, pairs, [placed] * len(pairs), placed, what)


def patch_by_pair(model: LanguageModel, pairs: Pairs, sites: Sequence[Sites]) -> Patched:
    """`patch`, where each pair has its own list of sites, all of one length."""
    placed = [_placed(model, of_pair) for of_pair in sites]
    return _patch(model, pairs, placed, list(chain(*placed)), "")


def _placed(model: LanguageModel, sites: Sites) -> list[_Placed]:
    sets = ([entry] if isinstance(entry, Site) else entry for entry in sites)
    return [[(site, columns_of(model, site)) for site in together] for together in sets]


def _patch(
    model: LanguageModel,
    pairs: Pairs,
    by_pair: Sequence[list[_Placed]],
    of_any_pair: list[_Placed],
    what: str,
) -> Patched:
    engine = Engine.of(model)
    count = len(by_pair[0])
    patched = Patched.empty(len(pairs), count)
    every = [site for together in of_any_pair for site, _ in together]
    ends_by_token = engine.shares_prefixes(1)
    with stage(what, len(pairs) * (1 + count)) as advance:
        for some, given, of_sources in replacements(model, engine, pairs, every):
            patched.source[some] = of_sources
            rows = _rows(model, pairs, some, given, by_pair, ends_by_token)
            readouts: list[float] = []
            while together := list(islice(rows, _ROWS_AT_ONCE)):
                readouts += engine.read_out(together)
                advance(len(together))
            patched.record(some, readouts)
    return patched


def positions_that_matter(
    site: Site, length: int, first_change: int, layers: int, ends_by_token: bool = True
) -> range:
    """Those of `site` at which a patch can change the readout. Its component has `layers`.

    Before the prompts differ, the source has nothing new. No block follows a component's last
    layer, so only the last token counts there. That holds within a block only if it
    `ends_by_token`, with no convolution or recurrence after its attention.
    """
    if site.layer_among(layers) == layers - 1 and (ends_by_token or site.component == RESID):
        first_change = max(first_change, length - 1)
    span = site.span(length)
    return span[bisect_left(span, first_change) : bisect_left(span, length)]


def _rows(
    model: LanguageModel,
    pairs: Pairs,
    some: list[int],
    given: ByComponent,
    by_pair: Sequence[list[_Placed]],
    ends_by_token: bool,
) -> Iterator[Row]:
    """A site that cannot matter leaves the base as it is, and equal rows are run only once."""
    layers = {component: model.layers_of(component) for component in given}
    for place, pair in enumerate(some):
        base, first = pairs.bases[pair], pairs.first_change(pair)
        length = len(base.tokens)
        for together in ([], *by_pair[pair]):
            edits = []
            for site, columns in together:
                count = layers[site.component]
                if positions := positions_that_matter(site, length, first, count, ends_by_token):
                    layer = site.layer_among(count)
                    put = partial(_put, given[site.component][layer, place], length, columns)
                    edits.append(Edit(layer, positions, put, site.component))
            yield replace(base, edits=tuple(edits))


def _put(last: Tensor, length: int, columns: Columns, old: Tensor, positions: Tensor) -> Tensor:
    """`last` is [position, width], for the end of a prompt of `length` tokens."""
    old[:, columns] = last[:, columns].to(old)[positions - length]
    return old

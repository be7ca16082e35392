"""Direct effects: a site's change at the last token reaches only the final norm and the head."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from einops import rearrange, repeat
from torch import Tensor

from arithlens.causal.replacements import Pairs, Patched, read_last, replacements
from arithlens.engine.engine import Engine
from arithlens.engine.kernels import fast_inference
from arithlens.models.components import require_direct_path, sublayers_of, written
from arithlens.models.loading import LanguageModel
from arithlens.progress import stage
from arithlens.sites import HEAD, NEURON, RESID, Site


def direct_effects(
    model: LanguageModel, pairs: Pairs, sites: Sequence[Site], what: str = ""
) -> Patched:
    """For `sites` at the last token. The blocks run once on each base and each source."""
    engine, found = Engine.of(model), Patched.empty(len(pairs), len(sites))
    for component in dict.fromkeys(site.component for site in sites):
        require_direct_path(engine.module, component)
    with stage(what, len(pairs)) as advance:
        for some, given, of_sources in replacements(model, engine, pairs, sites, with_bases=True):
            found.source[some] = of_sources
            bases = [pairs.bases[pair] for pair in some]
            own, _ = read_last(model, engine, bases, tuple(dict.fromkeys([RESID, *given])), 1)
            final, readouts = own[RESID][-1, :, 0].float(), [base.readout for base in bases]
            by_site = engine.read_residuals(final, readouts)
            for (component, layer), alike in groupby(sites, lambda s: (s.component, s.layer)):
                old, new = (values[component][layer, :, -1] for values in (own, given))
                changes = _changes(model, engine, list(alike), old, new)
                moved = rearrange(final + changes, "site pair d_model -> (site pair) d_model")
                by_site += engine.read_residuals(moved, readouts * len(changes))
            by_pair = rearrange(np.array(by_site), "(site pair) -> (pair site)", pair=len(some))
            found.record(some, by_pair.tolist())
            advance(len(some))
    return found


def _changes(
    model: LanguageModel, engine: Engine, sites: list[Site], old: Tensor, new: Tensor
) -> Tensor:
    """[site, pair, d_model]: what each of one block's sites adds to the stream once patched."""
    component, layer = sites[0].component, sites[0].layer
    values = repeat(old, "pair width -> site pair width", site=1 + len(sites)).clone()
    for own, site in zip(values[1:], sites, strict=True):
        columns = site.columns(model.shape_of(component))
        own[:, columns] = new[:, columns].to(own.dtype)
    if component in (HEAD, NEURON):
        # The whole sublayer, since a norm after it makes one head's share depend on the others.
        sublayer = sublayers_of(engine.module, component)[layer]
        with fast_inference(engine.module):
            values = written(engine.blocks[layer], sublayer, values)
    values = values.to(old.device, torch.float32)
    return values[1:] - values[0]

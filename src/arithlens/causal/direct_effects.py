"""Direct effects: a site's change at the last token reaches only the final norm and the head.

If h is the base's final stream and Δ_s is how much patching site s changes what its sublayer
writes, the effect is m(head(norm(h + Δ_s))) − m(head(norm(h))), for the pair's readout m. The norm
is applied anew, so this is exact.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from einops import rearrange, repeat
from torch import Tensor

from arithlens.causal.patched import Patched
from arithlens.causal.replacements import SOURCE, Wave, bases_of, read_last, replacements
from arithlens.datasets.pairs import Pair
from arithlens.engine.engine import Engine
from arithlens.engine.kernels import fast_inference
from arithlens.hooks.interventions import columns_of
from arithlens.models.components import require_direct_path, sublayers_of, written
from arithlens.models.loading import LanguageModel
from arithlens.progress import stage
from arithlens.sites import HEAD, NEURON, RESID, Site


def direct_effects(
    model: LanguageModel,
    pairs: Sequence[Pair],
    sites: Sequence[Site],
    what: str = "",
    ablation: str = SOURCE,
) -> Patched:
    """The [pair, site] effects at the last token. The blocks run once on each base and source."""
    engine = Engine.of(model)
    for component in dict.fromkeys(site.component for site in sites):
        require_direct_path(engine.module, component)

    patched = Patched.empty(len(pairs), len(sites))
    with stage(what, len(pairs)) as advance:
        for wave in replacements(model, engine, pairs, sites, ablation, with_bases=True):
            patched.record(wave.pairs, _readouts(model, engine, pairs, sites, wave))
            patched.source[wave.pairs] = wave.source_readouts
            advance(len(wave.pairs))
    return patched


def _readouts(
    model: LanguageModel, engine: Engine, pairs: Sequence[Pair], sites: Sequence[Site], wave: Wave
) -> np.ndarray:
    """[pair of the wave, 1 + site]: of the base as it is, and then with each site patched."""
    bases = bases_of([pairs[number] for number in wave.pairs])
    readouts = [base.readout for base in bases]
    components = tuple(dict.fromkeys([RESID, *wave.replacements]))
    of_bases, _ = read_last(model, engine, bases, components, window=1)
    final_stream = of_bases[RESID][-1, :, -1].float()

    values = engine.read_residuals(final_stream, readouts)
    for (component, layer), of_block in groupby(sites, lambda site: (site.component, site.layer)):
        old = of_bases[component][layer, :, -1]
        new = wave.replacements[component][layer, :, -1]
        changes = _changes(model, engine, list(of_block), old, new)
        moved = rearrange(final_stream + changes, "site pair d_model -> (site pair) d_model")
        values += engine.read_residuals(moved, readouts * len(changes))
    return rearrange(np.array(values), "(site pair) -> pair site", pair=len(bases))


def _changes(
    model: LanguageModel, engine: Engine, sites: list[Site], old: Tensor, new: Tensor
) -> Tensor:
    """Δ as [site, pair, d_model], for sites of one block and [pair, width] activations."""
    component = sites[0].component
    layer = sites[0].layer
    # The first copy stays unpatched.
    copies = repeat(old, "pair width -> site pair width", site=1 + len(sites)).clone()
    for copy, site in zip(copies[1:], sites, strict=True):
        columns = columns_of(model, site)
        copy[:, columns] = new[:, columns].to(copy.dtype)

    outputs = copies
    if component in (HEAD, NEURON):
        # The whole sublayer, since a norm after it makes one head's share depend on the others.
        sublayer = sublayers_of(engine.module, component)[layer]
        with fast_inference(engine.module):
            outputs = written(engine.blocks[layer], sublayer, copies)
    outputs = outputs.to(old.device, torch.float32)
    return outputs[1:] - outputs[0]

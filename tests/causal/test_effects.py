"""Total, direct and estimated effects, against plain forward hooks and TransformerLens."""

from contextlib import ExitStack
from functools import cache, partial

import families
import numpy as np
import plain_hooks
import pytest
import torch
from families import SIX
from transformer_lens import patching

import arithlens
from arithlens.causal.attribution import attribute
from arithlens.causal.direct_effects import direct_effects
from arithlens.causal.patching import patch
from arithlens.causal.patterns import mean_patterns
from arithlens.causal.replacements import bases_of
from arithlens.datasets.pairs import Pair, Side
from arithlens.engine import engine
from arithlens.engine.limits import Limits
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.trials import runs_branches
from arithlens.models.tiny import tiny_tokenizer
from arithlens.sites import Site, SiteGrid

ALL = slice(None)
READOUTS = [
    LogitDifference(frozenset({20}), frozenset({7})),
    LogitDifference(frozenset({21, 22}), frozenset({3})),
    LogitDifference(frozenset({9}), frozenset({7})),
]
# Longer than the sliding windows, of two lengths, and with a shared start.
TEXTS = [
    ("Q: 31-8 is ", "Q: 81-3 is "),
    ("Q: 4-5 is ", "Q: 4-9 is "),
    ("Q: 72-6 is ", "R: 72-6 is "),
]


def pairs_of(texts=TEXTS, readouts=READOUTS):
    def side(text):
        return Side(tuple(tiny_tokenizer().encode(text)))

    return [
        Pair(side(base), side(source), readout)
        for (base, source), readout in zip(texts, readouts, strict=False)
    ]


def sources(pairs):
    return [pair.source.tokens for pair in pairs]


def grids(positions, neurons=48):
    sizes = {"resid": (4, 1), "attn": (3, 1), "mlp": (3, 1), "head": (3, 4), "neuron": (3, neurons)}
    return [SiteGrid(name, layers, positions, count) for name, (layers, count) in sizes.items()]


def sites_at(*positions):
    return [site for grid in grids(positions, neurons=2) for site in grid]


@pytest.fixture(scope="module")
def model_of(folder_of):
    return cache(lambda family: arithlens.load_model(folder_of(family)))


@torch.no_grad()
def plain_effects(module, pairs, sites, given=None):
    effects = []
    for base, source in zip(bases_of(pairs), sources(pairs), strict=True):
        values = given or plain_hooks.run(module, source)[1]
        together = [[], *(each if isinstance(each, list) else [each] for each in sites)]
        logits = [plain_hooks.patched(module, base.tokens, some, values)[0] for some in together]
        readouts = base.readout(torch.stack(logits))
        effects.append(readouts[1:] - readouts[0])
    return np.array(effects)


@pytest.mark.parametrize("family", [*SIX, "mistral"])
def test_total_effects_equal_plain_hooks(model_of, family):
    model, pairs, sites = model_of(family), pairs_of(), sites_at(ALL, -1, 5)
    assert runs_branches(model.hf_model, 20)
    expected = plain_effects(model.hf_model, pairs, sites)
    np.testing.assert_allclose(patch(model._model, pairs, sites).effects, expected, atol=1e-4)
    assert (abs(expected) > 1e-3).mean() > 0.5


@pytest.mark.parametrize("family", SIX)
def test_total_effects_equal_transformer_lens(model_of, family):
    model, pairs = model_of(family), pairs_of(TEXTS[:1])
    bridge, (base,), readout = model.to_bridge(), bases_of(pairs), READOUTS[0]
    with torch.no_grad():
        _, given = bridge.run_with_cache(torch.tensor(sources(pairs)))
        asked = bridge, torch.tensor([base.tokens]), given, lambda logits: readout(logits[0, -1])
        heads = patching.get_act_patch_attn_head_out_all_pos(*asked)
        mlps = patching.get_act_patch_mlp_out(*asked)
    each = range(len(base.tokens))
    for grid, expected in (
        (SiteGrid("head", 3, [ALL], 4), heads),
        (SiteGrid("mlp", 3, each, 1), mlps),
    ):
        found = patch(model._model, pairs, list(grid))
        np.testing.assert_allclose(found.effects[0] + found.base, expected.flatten(), atol=1e-4)


@pytest.mark.parametrize("how", ["cramped", "plain", "whole head"])
def test_every_way_to_run_gives_the_same_effects(model_of, monkeypatch, how):
    model, sites = model_of("gemma2"), sites_at(ALL, 4)
    sites.append([Site(0, ALL, "head", 1), Site(2, -1, "mlp"), Site(1, 6, "neuron", 3)])
    pairs = (
        pairs_of(readouts=[lambda logits: logits.softmax(-1)[:, 5] * 99] * 3)
        if how == "whole head"
        else pairs_of()
    )
    if how == "cramped":
        cramped = Limits(tokens_per_pass=9, pack=2, rows=2, key_value_bytes=1)
        monkeypatch.setattr(engine, "default_limits", lambda *_: cramped)
    monkeypatch.setattr(model._model, "is_rewired", how == "plain")
    expected = plain_effects(model.hf_model, pairs, sites)
    np.testing.assert_allclose(patch(model._model, pairs, sites).effects, expected, atol=1e-4)


def test_prompts_of_unequal_length_are_patched_at_the_last_token(model_of):
    model, sites = model_of("gpt2"), sites_at(-1)
    pairs = pairs_of([("3-8=", "Is 81-3="), ("Q: 4-5=", "7"), ("3-8=", "3-8=1")])
    expected = plain_effects(model.hf_model, pairs, sites)
    np.testing.assert_allclose(patch(model._model, pairs, sites).effects, expected, atol=1e-4)


@pytest.mark.parametrize("ablation", ["zero", "mean"])
def test_ablations_equal_plain_hooks(model_of, ablation):
    model, sites, pairs = model_of("olmo2"), sites_at(ALL, -1), pairs_of(TEXTS[::2])
    with torch.no_grad():
        first, second = (plain_hooks.run(model.hf_model, ids)[1] for ids in sources(pairs))
    given = {key: (first[key] + second[key]) / 2 * (ablation == "mean") for key in first}
    expected = plain_effects(model.hf_model, pairs, sites, given)
    patched = patch(model._model, pairs, sites, ablation=ablation)
    np.testing.assert_allclose(patched.effects, expected, atol=1e-4)


def test_a_mean_is_over_the_sources_that_have_such_a_token(model_of):
    model, pairs = model_of("llama"), pairs_of(TEXTS[:2])
    at_start = [Site(1, 0, "mlp")]
    # Only the longer source has a token that far from its end.
    alone = patch(model._model, pairs[:1], at_start, ablation="mean").effects
    together = patch(model._model, pairs, at_start, ablation="mean").effects
    np.testing.assert_allclose(together[:1], alone, atol=1e-5)


@torch.no_grad()
def plain_direct_effects(module, base, source, sites):
    """Patch the site while every other sublayer writes what it wrote for the base."""
    (clean, own), (_, given) = (plain_hooks.run(module, ids) for ids in (base.tokens, source))
    for site in sites:
        holder = {"head": "attn", "neuron": "mlp"}.get(site.component, site.component)
        frozen = [
            Site(block, ALL, name)
            for name, block in own
            if name in ("attn", "mlp") and (name, block) != (holder, site.layer)
        ]
        values = own | {(site.component, site.layer): given[site.component, site.layer]}
        logits, _ = plain_hooks.patched(module, base.tokens, [site, *frozen], values)
        yield base.readout(logits) - base.readout(clean)


@pytest.mark.parametrize("family", SIX)
def test_direct_effects_equal_a_run_with_all_else_frozen(model_of, family):
    model, pairs, sites = model_of(family), pairs_of(), sites_at(-1)
    both = zip(bases_of(pairs), sources(pairs), strict=True)
    expected = [list(plain_direct_effects(model.hf_model, *pair, sites)) for pair in both]
    found = direct_effects(model._model, pairs, sites).effects
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert abs(found - patch(model._model, pairs, sites).effects).max() > 0.01


@pytest.mark.parametrize("family", SIX)
def test_attribution_equals_plain_gradients(model_of, family):
    model, pairs, asked = (
        model_of(family),
        pairs_of(),
        grids([ALL, -1, 5], 128 if family == "gpt2" else 48),
    )
    expected, module = [], model.hf_model
    for base, source in zip(bases_of(pairs), sources(pairs), strict=True):
        logits, own = plain_hooks.run(module, base.tokens, lambda _, __, x: x.requires_grad_())
        given = plain_hooks.run(module, source)[1]
        gradients = torch.autograd.grad(base.readout(logits), list(own.values()))
        terms = {k: ((given[k] - own[k]) * g).detach() for k, g in zip(own, gradients, strict=True)}
        sites = [(site, terms[site.component, site.layer]) for grid in asked for site in grid]
        expected.append([term[plain_hooks.mask_of(module, s, term)].sum() for s, term in sites])
    np.testing.assert_allclose(attribute(model._model, pairs, asked).effects, expected, atol=1e-4)
    assert all(weight.grad is None for weight in module.parameters())


def test_direct_attribution_estimates_the_direct_effect(model_of):
    model, pairs, grid = model_of("llama")._model, pairs_of(), SiteGrid("neuron", 3, [-1], 48)
    exact = direct_effects(model, pairs, list(grid)).effects
    errors = [
        abs(attribute(model, pairs, [grid], direct=d).effects - exact).sum() for d in (True, False)
    ]
    assert errors[0] < 0.1 * abs(exact).sum() < errors[1]


def test_a_patch_runs_no_block_below_it_and_no_token_before_it(model_of):
    model, pairs, tokens = model_of("llama"), pairs_of(TEXTS[:1]), [0, 0, 0]

    def count(sites):
        def add(block, _, args):
            tokens[block] += args[0].shape[:2].numel()

        tokens[:] = 0, 0, 0
        with ExitStack() as hooks:
            for index, block in enumerate(model.hf_model.model.layers):
                hooks.enter_context(block.mlp.register_forward_pre_hook(partial(add, index)))
            patch(model._model, pairs, sites)
        return list(tokens)

    runs_branches(model.hf_model, 20)
    few, many = (count([Site(2, -1, "neuron", index) for index in range(n)]) for n in (1, 41))
    assert few[:2] == many[:2]
    assert many[2] - few[2] == 40


@pytest.mark.parametrize("family", ["gemma2", "gpt2"])
def test_patterns_are_those_of_transformers_and_leave_the_model_as_it_was(model_of, family):
    model, prompts = model_of(family), sources(pairs_of(TEXTS[::2]))
    heads = [Site(2, -1, "head", 1), Site(0, -1, "head", 3)]
    found = mean_patterns(model._model, prompts, heads, queries=4)
    assert not model._is_rewired()
    module = families.build(family)
    module.set_attn_implementation("eager")
    weights = module(torch.tensor(prompts), output_attentions=True).attentions
    expected = torch.stack([weights[2][:, 1, -4:], weights[0][:, 3, -4:]]).mean(1).detach()
    np.testing.assert_allclose(found, expected, atol=1e-5)

import numpy as np
import pytest
import torch
from families import FIVE, PROMPTS, build, plain_continuation, relative_error
from transformer_lens.tools.analysis import logit_readout

import arithlens
from arithlens import ArithlensError, Patch, Steer, capture, generate, unembed
from arithlens.causal.patching import patch
from arithlens.causal.steering import steer
from arithlens.datasets.pairs import Pair, Side
from arithlens.engine.engine import Engine
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.rows import Decoding, Row, Sampling
from arithlens.hooks.interventions import add, unchanged
from arithlens.sites import Site

PUSH = np.random.default_rng(0).normal(size=32) * 5
READOUT = LogitDifference(frozenset({20, 21}), frozenset(range(2, 12)))


def last_logits(model, prompts):
    with torch.no_grad():
        return np.stack([model(prompt)[0, -1] for prompt in prompts])


@pytest.mark.parametrize("family", [*FIVE, "bloom", "mamba"])
def test_the_last_layers_lens_is_the_models_logits(folder_of, family):
    model = arithlens.load_model(folder_of(family))
    acts = capture(model, PROMPTS)
    assert relative_error(unembed(model, acts.layer(-1)), last_logits(model, PROMPTS)) < 1e-4
    assert relative_error(unembed(model, acts)[:, 1], last_logits(model, PROMPTS)) > 0.1


def test_the_lens_equals_that_of_the_bridge_under_a_soft_cap(folder_of):
    model = arithlens.load_model(folder_of("gemma2"))
    residuals = capture(model, PROMPTS).layer(1)
    expected = logit_readout(model.to_bridge(), torch.from_numpy(residuals)[:, None])
    assert relative_error(unembed(model, residuals), expected.values[:, 0]) < 1e-4


@pytest.mark.parametrize("family", FIVE)
def test_steering_by_zero_changes_nothing(folder_of, family):
    model, zero = arithlens.load_model(folder_of(family)), [Steer(1, np.zeros(32))]
    steered = capture(model, PROMPTS, interventions=zero).values
    assert relative_error(steered, capture(model, PROMPTS).values) < 1e-5
    assert generate(model, PROMPTS, interventions=zero) == generate(model, PROMPTS)
    assert generate(model, PROMPTS, interventions=[Steer(1, PUSH)]) != generate(model, PROMPTS)


@pytest.mark.parametrize("family", FIVE)
def test_patching_the_last_layers_last_token_gives_the_sources_logits(folder_of, family):
    model, sources = arithlens.load_model(folder_of(family)), ["8 - 3 =", "What is 9 - 1?"]
    swap = Patch(-1, capture(model, sources[::-1]).layer(-1)[::-1])
    patched = capture(model, ["3 - 8 =", "3 - 8 ="], interventions=[swap]).layer(-1)
    assert relative_error(unembed(model, patched), last_logits(model, sources)) < 1e-4


def test_an_intervention_reaches_neither_its_neighbours_nor_the_cache(llama, cache_folder):
    prompts, vectors = ["3 - 8 =", "3 - 8 =", "3 - 9 ="], np.stack([PUSH, 0 * PUSH, 0 * PUSH])
    steer = [Steer(1, vectors, positions=1)]
    steered = capture(llama, prompts, interventions=steer).values
    texts = generate(llama, prompts, interventions=steer)
    assert not list(cache_folder.rglob("*.safetensors"))
    clean = capture(llama, prompts).values
    assert relative_error(steered[1:], clean[1:]) < 1e-5
    assert texts[1:] == generate(llama, prompts)[1:]
    assert relative_error(steered[0, 2:], clean[0, 2:]) > 1e-2
    np.testing.assert_array_equal(capture(llama, prompts, interventions=steer).values, steered)


@pytest.mark.parametrize(
    ("positions", "touched"),
    [(slice(-1, None), range(6, 99)), (-1, [6]), (slice(None), range(99)), (8, [8])],
)
def test_steering_while_decoding_equals_a_hook_on_the_whole_text(llama, positions, touched):
    def push(residual, hook):
        residual[:, [p for p in touched if p < residual.shape[1]]] += torch.tensor(PUSH).float()

    tokens = llama.tokenizer.encode("3 - 8 =")
    with torch.no_grad(), llama.hooks(fwd_hooks=[("blocks.1.hook_out", push)]):
        while len(tokens) < 13 and tokens[-1]:
            tokens.append(int(llama(torch.tensor([tokens]))[0, -1].argmax()))
    steer = Steer(2, PUSH, positions)
    found = generate(llama, ["3 - 8 ="], max_new_tokens=6, interventions=[steer])
    assert found == [llama.tokenizer.decode(tokens[7:], skip_special_tokens=True)]


@pytest.mark.parametrize(
    ("intervention", "message"),
    [
        (Steer(4, PUSH), "no layer 4"),
        (Steer(1, PUSH[:5]), r"shape \(5,\)"),
        (Steer(1, PUSH * np.inf), "infinite"),
        (Patch(1, PUSH, -9), "no position -9"),
        (Patch(1, PUSH, 7), "touches no token"),
        (Patch(1, PUSH, [1, 2]), "index or a slice"),
        (np.negative, "Steer or a Patch"),
    ],
)
def test_a_bad_intervention_is_explained(llama, intervention, message):
    with pytest.raises(ArithlensError, match=message):
        capture(llama, ["3 - 8 ="], interventions=[intervention])


@pytest.mark.parametrize("family", [*FIVE, "bloom"])
def test_the_patch_map_equals_a_full_forward_pass_per_cell(folder_of, family):
    model = arithlens.load_model(folder_of(family))
    own, source = (tuple(model.tokenizer.encode(text)) for text in ("Q: 3-8=", "Q: 8-3="))
    sites = [Site(*cell) for cell in np.ndindex(4, 7)]
    found = patch(model._model, [Pair(Side(own), Side(source), READOUT)], sites)
    changes, clean = found.effects.reshape(4, 7), found.base[0]
    _, given = model.run_with_cache(torch.tensor([source]))
    names = ["blocks.0.hook_in", *(f"blocks.{i}.hook_out" for i in range(3))]
    expected = np.zeros((4, 7))
    for layer, token in np.ndindex(4, 7):

        def put(residual, hook, token=token):
            residual[:, token] = given[hook.name][:, token]

        with torch.no_grad():
            logits = model.run_with_hooks(torch.tensor([own]), fwd_hooks=[(names[layer], put)])
        expected[layer, token] = READOUT(logits[0, -1]) - clean
    np.testing.assert_allclose(changes, expected, atol=1e-4)
    assert abs(expected).max() > 0.01


def test_patching_computes_no_token_before_the_patch_twice(llama, passes):
    own, source = (tuple(llama.tokenizer.encode("x" * 200 + end)) for end in ("3-8=", "8-3="))
    Engine(llama.hf_model).read_out([Row(own, readout=READOUT)])
    passes.clear()
    sites = [Site(*cell) for cell in np.ndindex(4, len(own))]
    patch(llama._model, [Pair(Side(own), Side(source), READOUT)], sites)
    # The source and the base's own end once, then the tokens from each patch that can matter.
    needed = len(source) + 4 + 3 * (4 + 3 + 2 + 1) + 1
    assert sum(packs * size for packs, size in passes) <= needed + 8


def test_a_margin_is_a_log_odds_and_a_bias_adds_to_it():
    module, tokens = build("gemma2"), (5, 6, 7)
    rows = [Row(tokens, readout=READOUT, bias=b) for b in (None, (READOUT.tokens, 30.0))]
    result = Engine(module).run(rows, Decoding(1))
    chances = module(torch.tensor([tokens])).logits[0, -1].softmax(-1).detach()
    odds = float((chances[20:22].sum() / chances[2:12].sum()).log())
    np.testing.assert_allclose(result.readouts, [odds, odds + 30], atol=1e-4)
    assert result.continuations[1][0] in READOUT.tokens


def test_a_repetition_penalty_is_that_of_transformers():
    module, tokens = build("llama"), (5, 6, 7)
    sampling = Sampling(top_k=1, repetition_penalty=3.0)
    found = Engine(module).run([Row(tokens)], Decoding(30, frozenset({0}), sampling=sampling))
    assert found.continuations[0] != plain_continuation(module, tokens, 30)
    module.generation_config.repetition_penalty = 3.0
    assert found.continuations[0] == plain_continuation(module, tokens, 30)


def test_a_site_of_several_tokens_is_patched_at_once(llama):
    own, source = (tuple(llama.tokenizer.encode(text)) for text in ("Q: 3-8=", "Q: 8-3="))
    sites = [Site(0, slice(None)), Site(1, slice(3, None)), Site(-1), Site(1, slice(0, 3))]
    found = patch(llama._model, [Pair(Side(own), Side(source), READOUT)], sites)
    gap = (found.source - found.base).item()
    np.testing.assert_allclose(found.effects[0], [gap, gap, gap, 0], atol=1e-4)
    assert abs(gap) > 0.01
    with pytest.raises(ArithlensError, match="as many tokens"):
        patch(llama._model, [Pair(Side(own), Side(source[1:]), READOUT)], sites)


def test_steering_keeps_interventions_apart_and_takes_any_readout(llama):
    rows = [
        Row(tuple(ids), readout=lambda logits: logits[..., 20])
        for ids in llama.tokenizer(PROMPTS).input_ids
    ]
    found = steer(llama._model, rows, [unchanged, add(Site(2), PUSH)])
    for written, changes in zip(found, ([], [Steer(2, PUSH)]), strict=True):
        logits = unembed(llama, capture(llama, PROMPTS, interventions=changes).layer(-1))
        np.testing.assert_allclose([each.readout for each in written], logits[:, 20], atol=1e-4)

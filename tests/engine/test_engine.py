from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from families import (
    FIVE,
    PROMPTS,
    WITHOUT_TREE_MASK,
    build,
    plain_continuation,
    plain_residuals,
    relative_error,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel

from arithlens import ArithlensError
from arithlens.answers.stopping import StopRule
from arithlens.engine import kernels
from arithlens.engine.engine import Engine
from arithlens.engine.limits import Limits
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.rows import Decoding, Edit, Row, Sampling
from arithlens.engine.tree import Tree
from arithlens.engine.trials import shares_prefixes
from arithlens.models.devices import without_cudnn_attention
from arithlens.models.tiny import tiny_tokenizer
from arithlens.models.tokens import encode

TOKENS = encode(tiny_tokenizer(), PROMPTS)
LAST = [Row(tokens, (len(tokens) - 1,)) for tokens in TOKENS]
EIGHT = Decoding(8, frozenset({0}))
CRAMPED = Limits(tokens_per_pass=7, pack=3, decode_pack=2, rows=3)
shared_model = cache(build)


def assert_equals_plain(module, rows, result):
    for index, row in enumerate(rows):
        expected = plain_residuals(module, row.tokens)[:, row.positions]
        assert relative_error(result.activations[:, index], expected) < 1e-4
        assert result.continuations[index] == plain_continuation(module, row.tokens, 8)


@pytest.mark.parametrize("limits", [Limits(), CRAMPED], ids=["roomy", "cramped"])
@pytest.mark.parametrize("family", [*FIVE, "mistral"])
def test_tree_equals_hugging_face_prompt_by_prompt(family, limits):
    module = shared_model(family)
    assert shares_prefixes(module, 50)
    result = Engine(module, limits=limits).run(LAST, EIGHT)
    assert_equals_plain(module, LAST, result)
    assert len(set(map(tuple, result.continuations))) > 3


@pytest.mark.parametrize("family", [*FIVE, "bloom", "lfm2"])
def test_plain_batches_equal_hugging_face(family):
    module = shared_model(family)
    assert_equals_plain(module, LAST, Engine(module, plain=family in FIVE).run(LAST, EIGHT))


@pytest.mark.parametrize("family", WITHOUT_TREE_MASK)
def test_other_architectures_fall_back_unasked(family):
    module = shared_model(family)
    assert not shares_prefixes(module, 50)
    together = Engine(module).run(LAST, EIGHT)
    for index, row in enumerate(LAST):
        alone = Engine(module).run([row]).activations[:, 0]
        assert relative_error(together.activations[:, index], alone) < 1e-4
        assert together.continuations[index] == plain_continuation(module, row.tokens, 8)


def test_a_model_that_only_looks_suitable_fails_its_trial():
    module = build("llama")
    module.model.layers[1].mlp.register_forward_hook(lambda _, args, out: out.cumsum(1))
    assert not shares_prefixes(module, 50)
    assert (
        relative_error(
            Engine(module).run(LAST).activations[:, 1, 0], plain_residuals(module, TOKENS[1])[:, -1]
        )
        < 1e-4
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("family", FIVE)
def test_on_a_gpu(family):
    module = build(family).cuda()
    assert_equals_plain(module, LAST, Engine(module).run(LAST, EIGHT))


@settings(max_examples=15)
@given(
    st.lists(st.lists(st.integers(2, 4), min_size=1, max_size=10), min_size=1, max_size=7),
    st.builds(Limits, st.integers(1, 20), st.integers(1, 6), st.integers(1, 4), st.integers(1, 5)),
)
def test_any_packing_gives_the_plain_result(prompts, limits):
    module = shared_model("gemma2")
    rows = [Row(tuple(p), (len(p) - 1, len(p) // 2)) for p in prompts]
    assert_equals_plain(module, rows, Engine(module, limits=limits).run(rows, EIGHT))


@pytest.mark.parametrize("limits", [Limits(), CRAMPED], ids=["roomy", "cramped"])
@pytest.mark.parametrize("decoding", [None, EIGHT], ids=["capture", "decode"])
def test_each_prefix_and_each_new_token_is_computed_once(monkeypatch, limits, decoding):
    module = shared_model("llama")
    shares_prefixes(module, 50)
    computed, pack = [], Tree.pack
    monkeypatch.setattr(
        Tree,
        "pack",
        lambda tree, nodes, size: computed.append(len(nodes)) or pack(tree, nodes, size),
    )
    result = Engine(module, limits=limits).run(LAST, decoding)
    prefixes = {tokens[: end + 1] for tokens in TOKENS for end in range(len(tokens))}
    fed_back = dict(zip(TOKENS, result.continuations, strict=True)).values()
    assert sum(computed) == len(prefixes) + sum(len(tokens[:-1]) for tokens in fed_back)


@pytest.mark.parametrize("plain", [False, True])
def test_a_row_stops_when_its_answer_is_complete(plain):
    engine = Engine(shared_model("llama"), plain=plain)
    full = engine.run(LAST, Decoding(8)).continuations
    rows = [replace(row, stop=StopRule(("0",))) for row in LAST]
    stopped = engine.run(rows, Decoding(8, spell=lambda tokens: str(tokens[-1] % 3))).continuations
    ends = [next((i + 1 for i, t in enumerate(row) if t % 3 == 0), 8) for row in full]
    assert stopped == [row[:end] for row, end in zip(full, ends, strict=True)]
    assert len(set(ends)) > 1


def test_samples_depend_on_the_row_seed_alone():
    module, decoding = shared_model("llama"), Decoding(6, sampling=Sampling(0.9, 20, 0.95))
    rows = [Row(TOKENS[0], seed=seed) for seed in range(5)]
    together = Engine(module).run([*rows, *map(Row, TOKENS)], decoding).continuations[:5]
    assert together == [
        Engine(module, plain=True).run([r], decoding).continuations[0] for r in rows
    ]
    assert len(set(map(tuple, together))) == 5


def test_samples_follow_the_model_distribution():
    module = shared_model("llama")
    rows = [Row(TOKENS[0], seed=seed) for seed in range(2000)]
    drawn = Engine(module).run(rows, Decoding(1, sampling=Sampling(0.5, top_k=3))).continuations
    top = module(torch.tensor([TOKENS[0]])).logits[0, -1].detach().topk(3)
    counts = Counter(tokens[0] for tokens in drawn)
    assert set(counts) == set(top.indices.tolist())
    shares = [counts[token] / 2000 for token in top.indices.tolist()]
    np.testing.assert_allclose(shares, (top.values / 0.5).softmax(0), atol=0.04)


def test_a_constraint_binds_only_its_row_and_its_first_token():
    module = shared_model("llama")
    rows = [Row(TOKENS[0], first_tokens=frozenset({50, 51})), Row(TOKENS[0])]
    forced, free = Engine(module).run(rows, EIGHT).continuations
    assert forced[0] in (50, 51)
    assert forced[1:] == plain_continuation(module, (*TOKENS[0], forced[0]), 7)
    assert free == plain_continuation(module, TOKENS[0], 8)


@pytest.mark.parametrize("limits", [Limits(), CRAMPED], ids=["roomy", "cramped"])
def test_an_edit_splits_a_shared_prefix_and_never_leaks(limits):
    module = shared_model("gemma2")
    edits = [
        (Edit(1, range(2, 3), lambda x, _: -x),),
        (Edit(2, range(6, 99), lambda x, _: x + 3),),
        (),
    ]
    rows = [Row(row.tokens, row.positions, edit) for row in LAST[:2] for edit in edits]
    tree = Engine(module, limits=limits).run(rows, EIGHT)
    plain = Engine(module, plain=True).run(rows, EIGHT)
    assert relative_error(tree.activations, plain.activations) < 1e-4
    assert tree.continuations == plain.continuations
    untouched = plain_residuals(module, TOKENS[0])[:, -1]
    assert relative_error(tree.activations[:, 2, 0], untouched) < 1e-4
    assert relative_error(tree.activations[:, 0, 0], untouched) > 1e-2
    assert relative_error(tree.activations[2, 1, 0], untouched[2] + 3) < 1e-4


def test_a_non_finite_activation_names_its_layer():
    module = build("llama")
    module.model.layers[1].mlp.down_proj.weight.data[0] = torch.inf
    with pytest.raises(ArithlensError, match="layer 2"):
        Engine(module).run(LAST, EIGHT)


def test_a_training_model_is_run_without_dropout_and_left_training():
    module = build("gpt2").train()
    result = Engine(module).run(LAST, EIGHT)
    assert all(part.training for part in module.modules())
    assert_equals_plain(module.eval(), LAST, result)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_products_and_gradients_equal_torch(monkeypatch):
    monkeypatch.setattr(kernels, "_amd_with_avx512", lambda: True)
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(400, 300), torch.randn(5, 20, 400, requires_grad=True)

    def run():
        output = layer(inputs)
        return output, *torch.autograd.grad(output.sin().sum(), [inputs, *layer.parameters()])

    with kernels.fast_linear_layers(layer):
        fast = run()
    plain = run()
    assert type(fast[0].grad_fn) is not type(plain[0].grad_fn)
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)


def test_rows_that_start_alike_are_decoded_once_and_as_if_alone(passes):
    module, prompt = shared_model("llama"), TOKENS[0]
    usual = plain_continuation(module, prompt, 8)
    rows = [Row(prompt, bias=(frozenset({5}), amount)) for amount in (0.0, -1.0, 50.0, 60.0)]
    rows.append(Row(prompt, banned=frozenset(usual[1:2]) - {usual[0]}))
    alone = [Engine(module, plain=True).run([row], EIGHT) for row in rows]
    engine = Engine(module)
    together = engine.run(rows, EIGHT)
    for index, own in enumerate(alone):
        assert together.continuations[index] == own.continuations[0]
        np.testing.assert_allclose(together.confidences[index], own.confidences[0], atol=1e-5)
    passes.clear()
    engine.run(rows[:4], EIGHT)
    assert passes[1] == (1, 2)


@pytest.mark.parametrize("plain", [False, True])
def test_a_models_first_run_may_reach_two_components(plain):
    """Finding the MLP runs the model, which the hooks on the stream must not see."""
    prompt = TOKENS[0]
    end = len(prompt) - 1
    both = Row(prompt, (end,), components=("resid", "mlp"))
    module = build("llama")
    activations = Engine(module, plain=plain).run([both]).activations
    assert relative_error(activations[:, 0, 0, :32], plain_residuals(module, prompt)[:, -1]) < 1e-4

    silence = Edit(1, range(end, end + 1), lambda values, _: 0 * values, "mlp")
    readout = LogitDifference(frozenset({3}), frozenset({4}))
    rows = [Row(prompt, edits=(silence,), readout=readout)]
    expected = Engine(module, plain=True).read_out(rows)
    assert Engine(build("llama"), plain=plain).read_out(rows) == pytest.approx(expected, abs=1e-4)


def test_attention_is_kept_off_cudnn_and_the_users_choice_is_restored():
    module = build("llama")
    enabled = set()
    module.register_forward_pre_hook(
        lambda *_: enabled.add(torch.backends.cuda.cudnn_sdp_enabled())
    )
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH]):
        Engine(module).run([Row((3, 4, 5), (2,))], Decoding(2))
        assert torch.backends.cuda.cudnn_sdp_enabled()
        assert not torch.backends.cuda.flash_sdp_enabled()
    assert enabled == {False}
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION), without_cudnn_attention():
        assert torch.backends.cuda.cudnn_sdp_enabled()

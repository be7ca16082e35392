"""Capture, hook points and interventions on attention, MLPs, heads and neurons."""

import families
import numpy as np
import plain_hooks
import pytest
import torch
from families import PROMPTS, SIX, relative_error

import arithlens
from arithlens import ArithlensError, Patch, Steer, capture, generate, unembed
from arithlens.engine.rows import Row
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.models.tiny import tiny_tokenizer
from arithlens.sites import Site

POINTS = {
    "attn": "hook_attn_out",
    "mlp": "hook_mlp_out",
    "head": "attn.hook_z",
    "neuron": "mlp.hook_post",
}
TEXT = "What is 1234 - 98765? Answer:"


@pytest.mark.parametrize("family", [*SIX, "phi3", "mistral"])
def test_every_component_equals_plain_hooks(folder_of, family):
    model, module = arithlens.load_model(folder_of(family)), families.build(family)
    module.set_attn_implementation("eager")
    with torch.no_grad():
        seen = [plain_hooks.run(module, model.tokenizer.encode(text))[1] for text in PROMPTS]
        _, cache = model.run_with_cache(PROMPTS[0])
    found = {name: capture(model, PROMPTS, component=name).values for name in ("resid", *POINTS)}
    assert found["head"].shape == (len(PROMPTS), 3, 4, 8)
    for name, point in POINTS.items():
        expected = np.array([[own[name, block][-1] for block in range(3)] for own in seen])
        assert relative_error(found[name].reshape(expected.shape), expected) < 1e-4
        assert relative_error(cache[f"blocks.2.{point}"][0, -1], found[name][0, 2]) < 1e-4
    stream = found["resid"]
    assert relative_error(stream[:, :-1] + found["attn"] + found["mlp"], stream[:, 1:]) < 1e-4


def test_heads_need_not_divide_the_stream(tmp_path):
    model = arithlens.load_model(families.save(tmp_path, "qwen3", head_dim=6))
    assert capture(model, PROMPTS, component="head", positions=[0, -1]).shape == (8, 3, 2, 4, 6)


def test_each_component_has_its_own_place_in_the_cache(folder_of, passes):
    model = LanguageModel(find_model(folder_of("llama")), "cpu")
    rows = [[Row((3, 4, 5), components=(name,))] for name in ("attn", "mlp")]
    first = [observe(model, row).activations.values for row in rows]
    passes.clear()
    again = [observe(model, row).activations.values for row in rows]
    assert not passes
    np.testing.assert_array_equal(first, again)
    assert relative_error(*first) > 0.1


@pytest.mark.parametrize("family", ["gemma2", "gpt2"])
@pytest.mark.parametrize(
    ("component", "index"),
    [("attn", None), ("mlp", None), ("head", None), ("head", 2), ("neuron", 7)],
)
def test_patches_and_ablations_equal_plain_hooks(folder_of, family, component, index):
    model = arithlens.load_model(folder_of(family))
    tokens, site = model.tokenizer.encode("3 - 8 ="), Site(1, -1, component, index)
    with torch.no_grad():
        _, given = plain_hooks.run(model.hf_model, model.tokenizer.encode(TEXT))
    source = capture(model, [TEXT], component=component).layer(1)
    zeros = {key: 0 * values for key, values in given.items()}
    for vector, values in ((source if index is None else source[:, index], given), (0, zeros)):
        change = Patch(1, vector, component=component, index=index)
        found = unembed(model, capture(model, [tokens], interventions=[change]).layer(-1))
        expected, _ = plain_hooks.patched(model.hf_model, tokens, [site], values)
        assert relative_error(found[0], expected) < 1e-4


def test_steering_a_head_while_decoding_equals_its_hook_point(llama):
    push = np.full(8, 9.0)

    def steer(z, hook):
        z[:, 6:, 3] += torch.tensor(push).float()

    with llama.hooks(fwd_hooks=[("blocks.0.attn.hook_z", steer)]), torch.no_grad():
        tokens = llama.tokenizer.encode("3 - 8 =")
        for _ in range(4):
            tokens.append(int(llama(torch.tensor([tokens]))[0, -1].argmax()))
    change = Steer(0, push, component="head", index=3)
    found = generate(llama, ["3 - 8 ="], max_new_tokens=4, interventions=[change])
    assert (
        found
        == [llama.tokenizer.decode(tokens[7:])]
        != generate(llama, ["3 - 8 ="], max_new_tokens=4)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (Patch(3, 0, component="mlp"), "no block 3: blocks run from 0 to 2"),
        (Patch(0, 0, component="head", index=4), "no head 4: they run from 0 to 3"),
        (Patch(0, 0, component="head", index=1.5), "no head 1.5"),
        (Patch(0, 0, component="mlp", index=0), "Only heads and neurons"),
        (Patch(0, 0, component="heads"), "one of resid, attn"),
        (Steer(0, np.ones(32), component="head", index=0), r"Give it \(8,\)"),
        (Steer(0, 2.0), r"Give it \(32,\)"),
    ],
)
def test_a_bad_site_is_explained(llama, change, message):
    with pytest.raises(ArithlensError, match=message):
        capture(llama, ["3 - 8 ="], interventions=[change])


@pytest.mark.parametrize(
    ("family", "component", "reason"),
    [
        ("mamba", "mlp", "not every block has one MLP"),
        ("lfm2", "head", "not every block has one attention"),
        ("rwkv", "head", "not divided into heads"),
        ("qwen3_moe", "neuron", "does not always end in one"),
    ],
)
def test_a_component_that_a_model_lacks_is_refused_by_name(folder_of, family, component, reason):
    model = arithlens.load_model(folder_of(family))
    with pytest.raises(ArithlensError, match=f"no component {component}: .*{reason}"):
        capture(model, PROMPTS, component=component)
    assert f"blocks.0.{POINTS[component]}" not in model.hook_dict
    assert capture(model, PROMPTS).shape == (8, 4, 32)


def test_a_scaled_output_is_read_and_steered_as_it_joins_the_stream(folder_of):
    model = arithlens.load_model(folder_of("granite"))
    stream, attn, mlp = (
        capture(model, PROMPTS, component=c).values for c in ("resid", "attn", "mlp")
    )
    assert relative_error(stream[:, :-1] + attn + mlp, stream[:, 1:]) < 1e-4
    push = np.linspace(-1, 1, 32)
    steered = capture(model, PROMPTS, interventions=[Steer(1, push, component="mlp")])
    assert relative_error(steered.layer(2), stream[:, 2] + push) < 1e-4


def test_hook_points_do_not_round_a_scaled_output():
    module = families.build("granite", residual_multiplier=0.22).bfloat16()
    tokens = torch.arange(3, 30)[None]
    expected = module(tokens, output_hidden_states=True).hidden_states[2]
    model = arithlens.load_model(module, tokenizer=tiny_tokenizer())
    _, cache = model.run_with_cache(tokens)
    assert "blocks.1.hook_mlp_out" in cache
    assert torch.equal(cache["blocks.1.hook_out"], expected)


def test_a_mixture_of_experts_has_heads_and_an_mlp(folder_of):
    model = arithlens.load_model(folder_of("qwen3_moe"))
    stream, attn, mlp = (
        capture(model, PROMPTS, component=c).values for c in ("resid", "attn", "mlp")
    )
    assert relative_error(stream[:, :-1] + attn + mlp, stream[:, 1:]) < 1e-4


def test_the_probe_sweep_finds_the_one_head_that_holds_a_label(tmp_path):
    model = arithlens.load_model(families.copier(tmp_path))
    # The other heads hold the digit too, though they write nothing. Leave them only the letter.
    first, second, third = (block.self_attn for block in model.hf_model.model.layers)
    first.q_proj.weight.data.zero_()
    first.v_proj.weight.data[:, model.tokenizer.encode("37")] = 0
    second.v_proj.weight.data[:32] = third.v_proj.weight.data[:] = 0
    prompts = [f"{letter}{digit}=" for letter in "abcdefghij" for digit in "37"]
    seen = capture(model, prompts, component="head", positions=[0, -1])
    table = arithlens.probe_layers(
        seen, [p[1] for p in prompts], [p[0] for p in prompts], probe="mass-mean"
    )
    found = table.query("metric == 'accuracy' and series == 'probe' and value > 0.6")
    assert found[["block", "position", "index", "value"]].to_numpy().tolist() == [
        [1, 1, 2, 1],
        [1, 1, 3, 1],
    ]
    assert set(table.component) == {"head"}

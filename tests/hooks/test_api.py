import numpy as np
import pytest
import torch
from families import FIVE, PROMPTS, build, plain_continuation, plain_residuals, relative_error

import arithlens
from arithlens import ArithlensError
from arithlens.datasets.formats import BOXED_FORMATS
from arithlens.datasets.subtraction import difference
from arithlens.engine.key_values import NodeCache
from arithlens.models.tiny import tiny_tokenizer


def assert_equals_plain(model, prompts):
    acts, texts = (
        arithlens.capture(model, prompts),
        arithlens.generate(model, prompts, max_new_tokens=6),
    )
    for index, prompt in enumerate(prompts):
        tokens = model.tokenizer(prompt).input_ids
        assert (
            relative_error(acts.values[index], plain_residuals(model.hf_model, tokens)[:, -1])
            < 1e-4
        )
        expected = plain_continuation(model.hf_model, tokens, 6)
        assert texts[index] == model.tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize("family", FIVE)
def test_public_calls_equal_hugging_face(folder_of, family):
    assert_equals_plain(arithlens.load_model(folder_of(family)), PROMPTS)


def test_real_smollm2():
    model = arithlens.load_model("smollm2-135m", dtype="float32")
    boxed = [form.prompt(difference(3, b)) for form in BOXED_FORMATS[:2] for b in (1, 8)]
    assert_equals_plain(model, [*boxed, "3 - 8 =", "3 - 8"])
    assert arithlens.capture(model, ["3 - 8 ="]).values.shape == (1, 31, 576)


def test_positions_add_an_axis(llama):
    prompts = ["3 - 8 =", "12 - 7 ="]
    shared = arithlens.capture(llama, prompts, positions=[0, -3, -1])
    own = arithlens.capture(llama, prompts, positions=[[4], [5]])
    assert shared.values.shape == shared.shape == (2, 4, 3, 32)
    assert own.layer(2).shape == (2, 1, 32)
    for index, prompt in enumerate(prompts):
        expected = plain_residuals(llama.hf_model, llama.tokenizer(prompt).input_ids)
        assert relative_error(shared.values[index], expected[:, [0, -3, -1]]) < 1e-4
        assert relative_error(own.layer(-1)[index, 0], expected[-1, 4 + index]) < 1e-4


def test_token_ids_are_prompts_too(llama):
    ids = llama.tokenizer(PROMPTS).input_ids
    assert arithlens.generate(llama, ids) == arithlens.generate(llama, PROMPTS, cache=False)


def test_stop_text_ends_a_continuation(llama):
    (full,) = arithlens.generate(llama, ["3 - 8 ="])
    assert arithlens.generate(llama, ["3 - 8 ="], stop=full[3]) == [full[: full.index(full[3]) + 1]]


@pytest.mark.parametrize(
    ("prompts", "positions", "message"),
    [
        ("3 - 8 =", None, "list of prompts"),
        ([], None, "no prompts"),
        (["3", ""], None, "Prompt 1 is empty"),
        (["3", None], None, "all be texts"),
        ([[3, 999]], None, "vocabulary"),
        (["3" * 3000], None, "context length of 2048"),
        (["3 - 8", "3"], [2], "Prompt 1 has 1 tokens"),
        (["3 - 8", "3"], [[0, 1], [0]], "one length"),
        (["3"], [], "list of token indices"),
    ],
)
def test_bad_input_is_named(llama, prompts, positions, message):
    with pytest.raises(ArithlensError, match=message):
        arithlens.capture(llama, prompts, positions=positions)


def test_a_missing_layer_is_named(llama):
    with pytest.raises(ArithlensError, match="from 0 to 3"):
        arithlens.capture(llama, ["3"]).layer(4)


@pytest.mark.parametrize("family", FIVE)
def test_activations_equal_the_bridge_and_the_model_survives_it(folder_of, family):
    model = arithlens.load_model(folder_of(family))
    tokens = torch.tensor([model.tokenizer(PROMPTS[1]).input_ids])
    logits, cache = model.to_bridge().run_with_cache(tokens)
    names = ["blocks.0.hook_in", *(f"blocks.{i}.hook_out" for i in range(3))]
    expected = torch.stack([cache[name][0, -1] for name in names]).cpu()
    assert relative_error(arithlens.capture(model, [PROMPTS[1]]).values[0], expected) < 1e-4
    torch.testing.assert_close(model(tokens), logits, atol=1e-4, rtol=1e-4)


def test_last_layer_is_before_the_norm(folder_of):
    model = arithlens.load_model(folder_of("gemma2"), device="cpu")
    last = torch.from_numpy(arithlens.capture(model, ["3 - 8 ="]).layer(-1))
    logits = model.hf_model.lm_head(model.hf_model.model.norm(last))
    torch.testing.assert_close(3 * (logits / 3).tanh(), model("3 - 8 =")[:, -1], atol=1e-4, rtol=0)


def test_users_hooks_see_ordinary_batches(llama):
    def silence_first_token(residual, hook):
        residual[:, 0] = 0

    prompts = ["3 - 8 =", "3 - 9 =", "12 - 7 ="]
    with llama.hooks(fwd_hooks=[("blocks.0.hook_resid_post", silence_first_token)]):
        hooked = arithlens.capture(llama, prompts)
        expected = [llama.run_with_cache(p)[1]["blocks.2.hook_out"][0, -1] for p in prompts]
    assert relative_error(hooked.layer(3), torch.stack(expected)) < 1e-4
    assert relative_error(arithlens.capture(llama, prompts).layer(3), hooked.layer(3)) > 1e-2


def test_large_bfloat16_values_read_back_finite(tmp_path):
    module = build("llama")
    module.model.embed_tokens.weight.data *= 1e6
    module.save_pretrained(tmp_path / "loud")
    tiny_tokenizer().save_pretrained(tmp_path / "loud")
    model = arithlens.load_model(tmp_path / "loud", dtype="bfloat16")
    values = arithlens.capture(model, PROMPTS).values
    assert np.isfinite(values).all()
    assert abs(values).max() > 1e5
    with pytest.raises(ArithlensError, match=r"layer 0.*float16"):
        arithlens.capture(arithlens.load_model(tmp_path / "loud", dtype="float16"), PROMPTS)


@pytest.mark.parametrize("call", [arithlens.capture, arithlens.generate])
def test_working_memory_does_not_grow_with_the_prompts(llama, monkeypatch, passes, call):
    slots, start = [], NodeCache.__init__
    monkeypatch.setattr(NodeCache, "__init__", lambda c, n, p: slots.append(n) or start(c, n, p))
    peaks = []
    for count in (300, 3000):
        call(llama, [f"{n * 7919 % 10007:05} - 12345 =" for n in range(count)])
        peaks.append(np.array([max(slots), max(map(np.prod, passes))]))
    assert (peaks[1] <= 1.1 * peaks[0]).all()

"""When the fast paths are not exact, the plain one is taken, and the reason is recorded."""

import pytest
import torch
from families import build, plain_continuation, plain_residuals, relative_error
from small_configs import small_model

from arithlens.engine.engine import Engine
from arithlens.engine.fallbacks import collected_fallbacks
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.rows import Decoding, Row

PROMPT = tuple(range(11, 20))
ROW = Row(PROMPT, (8,), readout=LogitDifference(frozenset({3}), frozenset({4})))


def fallbacks_of(engine):
    with collected_fallbacks() as fallbacks:
        engine.run([ROW])
        engine.read_out([ROW])
    return fallbacks


def test_the_fast_path_records_nothing():
    assert fallbacks_of(Engine(build("mistral"))) == []


@pytest.mark.parametrize(
    ("family", "plain", "reason"),
    [
        ("bloom", False, "takes no positions"),
        ("mamba", False, "full or sliding attention"),
        ("llama", True, "of your own"),
    ],
)
def test_a_slow_path_is_recorded_once_with_its_reason(family, plain, reason):
    (sentence,) = fallbacks_of(Engine(build(family), plain=plain))
    assert "plain batches" in sentence
    assert reason in sentence


def test_a_failed_trial_is_recorded():
    module = build("llama")
    module.model.layers[1].mlp.register_forward_hook(lambda _, args, out: out.cumsum(1))
    (sentence,) = fallbacks_of(Engine(module))
    assert "a trial of shared prefixes" in sentence


def test_a_last_block_that_reads_an_earlier_ones_keys_runs_no_branches():
    kinds = ["sliding_attention", "full_attention"] * 4
    module = small_model(
        "gemma4_text", num_hidden_layers=8, layer_types=kinds, num_kv_shared_layers=2
    )
    (sentence,) = fallbacks_of(Engine(module))
    assert "from the first block" in sentence


def test_a_window_that_the_model_ignores_is_not_applied():
    module = small_model("moshi", sliding_window=5)
    found = Engine(module).run([ROW]).activations[:, 0, 0]
    assert relative_error(found, plain_residuals(module, PROMPT)[:, -1]) < 1e-4
    assert module.config.sliding_window == 5


def long_rope(family):
    factors = {"short_factor": [1.0] * 4, "long_factor": [2.0, 5.0, 9.0, 20.0]}
    switch = {"original_max_position_embeddings": 12}
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "factor": 8.0, **factors, **switch}
    return build(family, rope_parameters=rope, max_position_embeddings=96, **switch)


@pytest.mark.parametrize("family", ["phi3", "llama"])
def test_decoding_across_the_long_rope_switch_equals_generate(family):
    """Phi-3 computes its keys afresh at the switch, and a Llama keeps them."""
    module = long_rope(family)
    prompts = [tuple(range(30, 30 + length)) for length in (2, 9, 11, 12, 13)]
    prompts.append(tuple(range(50, 59)))
    with collected_fallbacks() as fallbacks:
        found = Engine(module).run(list(map(Row, prompts)), Decoding(8, frozenset({0})))
    assert found.continuations == [plain_continuation(module, tokens, 8) for tokens in prompts]
    assert "past 12 tokens" in fallbacks[0]


def test_phi3_past_its_switch_writes_what_a_whole_pass_would():
    module = long_rope("phi3")
    (written,) = Engine(module).run([Row(PROMPT)], Decoding(8)).continuations
    for count, token in enumerate(written):
        logits = module(torch.tensor([[*PROMPT, *written[:count]]])).logits
        assert token == logits[0, -1].argmax()

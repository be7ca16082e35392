"""Grafts against a plain swap of weights, and a hook that copies a part's output."""

import families
import numpy as np
import plain_hooks
import pytest
import torch
from two_models import moved, part_of, saved, swapped

from arithlens import ArithlensError
from arithlens.causal.grafts import BASE, Graft, Grafter, ScoredRow
from arithlens.engine.limits import Limits
from arithlens.engine.readouts import LogitDifference, LogProbability
from arithlens.models.adopted import adopt
from arithlens.models.loading import LanguageModel
from arithlens.models.side_by_side import side_by_side
from arithlens.models.source import find_model
from arithlens.models.structure import find_blocks
from arithlens.models.tiny import tiny_tokenizer
from arithlens.sites import Part
from arithlens.studies.diff.weights import weight_metrics

SEVEN = LogProbability(frozenset({7}))
DIGITS = LogProbability(frozenset({20, 21}))
# Of several lengths, past the sliding windows, with a shared start, and one within another.
ROWS = [
    ScoredRow((3, 4, 5, 6, 7, 8, 9, 10), (SEVEN, DIGITS)),
    ScoredRow((3, 4, 5, 9, 7, 8), (DIGITS, SEVEN, SEVEN)),
    ScoredRow((3, 4, 5), (SEVEN,)),
    ScoredRow((8, 4), (LogitDifference(frozenset({5}), frozenset({6})),)),
]
MODELS = [(family, False) for family in [*families.SIX, "qwen3_moe", "bloom"]]
MODELS += [("llama", True), ("gpt2", True), ("gemma2", True)]


def grafter_of(base, tuned):
    return Grafter(*(adopt(module, tiny_tokenizer()) for module in (base, tuned)))


def score(logits, row):
    last = logits[-len(row.readouts) :]
    return sum(float(readout(one)) for readout, one in zip(row.readouts, last, strict=True))


@torch.no_grad()
def plain_scores(module):
    return [score(module(torch.tensor([row.tokens])).logits[0], row) for row in ROWS]


def weight_grafts(parts):
    every = frozenset(parts)
    sets = [frozenset(), every, *({part} for part in parts), *(every - {part} for part in parts)]
    sets += [parts[1:3], parts[1:5], parts[3:7], parts[1:7], parts[:3], parts[::2]]
    return [Graft(frozenset(chosen)) for chosen in sets]


@pytest.mark.parametrize(("family", "is_tied"), MODELS)
def test_grafts_equal_a_plain_swap_of_weights(family, is_tied):
    base = families.build(family, tie_word_embeddings=is_tied)
    tuned = moved(base)
    grafter = grafter_of(base, tuned)
    assert grafter.is_tied == is_tied
    grafts = weight_grafts(grafter.parts)
    expected = np.transpose([plain_scores(swapped(base, tuned, graft.weights)) for graft in grafts])
    np.testing.assert_allclose(grafter.scores(ROWS, grafts), expected, atol=1e-4)
    assert len(set(expected[0].round(3))) > len(grafts) // 2

    changes = weight_metrics(grafter)[:-1]
    for part, change in zip(grafter.parts, changes, strict=True):
        names = [name for name, _ in base.named_parameters() if part_of(base, name) == part]
        old, new = (
            torch.cat([module.get_parameter(name).detach().flatten() for name in names])
            for module in (base, tuned)
        )
        assert change.estimate.value == pytest.approx(
            float((new - old).norm() / old.norm()), abs=1e-4
        )


@pytest.mark.parametrize("family", families.SIX)
@torch.no_grad()
def test_a_copied_output_equals_a_plain_hook(family):
    base = families.build(family)
    tuned = moved(base)
    grafter = grafter_of(base, tuned)
    parts = grafter.parts[:-1]

    def with_output(row, part):
        site = ("resid", 0) if part.block is None else (part.component, part.block)
        output = plain_hooks.run(tuned, row.tokens)[1][site]
        total = 0
        for length, readout in enumerate(row.readouts, len(row.tokens) - len(row.readouts) + 1):

            def put(component, layer, values, length=length):
                is_site = (component, layer) == site
                return output[..., :length, :].reshape(values.shape) if is_site else values

            total += float(readout(plain_hooks.run(base, row.tokens[:length], put)[0]))
        return total

    expected = [[with_output(row, part) for part in parts] for row in ROWS]
    scores = grafter.scores(ROWS, [Graft(output=part) for part in parts])
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_small_batches_and_a_memo_change_nothing():
    base = families.build("gemma2")
    grafter = grafter_of(base, moved(base))
    grafts = [*weight_grafts(grafter.parts), Graft(output=Part("mlp", 1))]
    expected = grafter.scores(ROWS, grafts)
    grafter.engine.limits = Limits(tokens_per_pass=9, pack=3)
    memo = {}
    np.testing.assert_allclose(grafter.scores(ROWS, grafts, memo=memo), expected, atol=1e-4)
    with base.register_forward_pre_hook(lambda *_: pytest.fail("The model ran again.")):
        np.testing.assert_allclose(grafter.scores(ROWS, grafts, memo=memo), expected, atol=1e-4)


def test_a_graft_runs_no_block_that_a_reference_has_run_and_each_shared_token_once():
    base = families.build("llama")
    grafter = grafter_of(base, moved(base))
    grafter.scores(ROWS, [BASE])
    ran = []
    for number, block in enumerate(find_blocks(base)):
        block.mlp.register_forward_pre_hook(lambda _, x, k=number: ran.append((k, x[0].shape[:2])))
    grafter.scores(ROWS, [BASE, Graft(frozenset({Part("attn", 2)}))])
    assert ran == [(0, (1, 13)), (1, (1, 13)), (2, (1, 13)), (2, (1, 13))]


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_both_models_are_as_they_were_after_an_error_in_the_middle_of_a_graft(error):
    base = families.build("llama")
    tuned = moved(base)
    grafter = grafter_of(base, tuned)
    grafter.scores(ROWS, [BASE])
    before = [(list(module.named_modules()), plain_scores(module)) for module in (base, tuned)]

    def fail(*_):
        raise error

    with find_blocks(tuned)[1].mlp.register_forward_hook(fail), pytest.raises(error):
        grafter.scores(ROWS, [Graft(frozenset(grafter.parts[2:]))])
    for module, (modules, scores) in zip((base, tuned), before, strict=True):
        assert (list(module.named_modules()), plain_scores(module)) == (modules, scores)
        for part in module.modules():
            assert not (part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part))


def test_models_that_differ_in_more_than_weights_are_refused():
    base = families.build("llama")
    tuned = families.build("llama", rope_parameters={"rope_type": "default", "rope_theta": 3.0})
    grafter_of(base, moved(base)).require_only_weights_differ(ROWS[0].tokens)
    with pytest.raises(ArithlensError, match="differ in more than their weights"):
        grafter_of(base, tuned).require_only_weights_differ(ROWS[0].tokens)


def test_two_models_share_the_limit_on_memory_and_offloaded_ones_give_the_same_scores():
    base = families.build("llama", num_hidden_layers=12, tie_word_embeddings=True)
    tuned = moved(base, size=0.02)
    sources = [find_model(saved(base, "base")), find_model(saved(tuned, "tuned"))]
    models = side_by_side(*(LanguageModel(source, max_memory="600KB") for source in sources))
    assert LanguageModel(sources[0], max_memory="600KB").placement.device_map is None
    assert [model.placement.offloads for model in models] == [True, True]

    offloaded = Grafter(*models)
    whole = grafter_of(base, tuned)
    grafts = [Graft(frozenset(whole.parts[start::5])) for start in range(3)]
    np.testing.assert_allclose(
        offloaded.scores(ROWS, grafts), whole.scores(ROWS, grafts), atol=1e-4
    )
    changes = [[m.estimate.value for m in weight_metrics(one)] for one in (offloaded, whole)]
    np.testing.assert_allclose(*changes)

from dataclasses import replace

import families
import numpy as np
import pytest
import torch
import transformers
from scipy import stats
from torch import nn
from transformers import AutoModelForCausalLM, LlamaForCausalLM

from arithlens.files import content_key
from arithlens.models import draws, random_weights
from arithlens.models.loading import LanguageModel
from arithlens.models.source import FIRST_CONTROL_SEED, find_model
from arithlens.progress import ignore_progress

CPU = torch.device("cpu")


@pytest.fixture
def drawn(monkeypatch):
    """Every matrix counts as large. The list gains the size of each that is drawn."""
    sizes = []

    def counted(tensor, *rest):
        sizes.append(tensor.numel())
        draws.draw(tensor, *rest)

    monkeypatch.setattr(random_weights, "_LARGEST_FOR_TORCH", 100)
    monkeypatch.setattr(random_weights, "draw", counted)
    return sizes


def control(config, model_class=None, seed=0):
    source = replace(find_model("tiny"), config=config, model_class=model_class)
    source = source.with_random_weights(FIRST_CONTROL_SEED + seed)
    return random_weights.random_model(source, CPU, torch.float32)


def normals(count, key, dtype=torch.float32):
    values = torch.empty(count, dtype=dtype)
    draws.draw(values, draws.normal_quantiles(), key, ignore_progress)
    return values


def test_the_words_are_those_of_splitmix64():
    def word(state):
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB % 2**64
        return state ^ (state >> 31)

    expected = [word((1234567 + i * 0x9E3779B97F4A7C15) % 2**64) for i in range(1, 6)]
    picks = torch.empty(19)
    draws.draw(picks, torch.arange(2**16), 1234567, ignore_progress)
    assert picks.tolist() == np.array(expected, np.uint64).view(np.uint16)[:19].tolist()


def test_draws_are_normal_and_independent():
    values = normals(512 * 512, key=1).double()
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert abs(np.corrcoef(values, normals(512 * 512, key=2))[0, 1]) < 0.01
    # Any pattern would lift the largest singular value above that of a Gaussian matrix, 2√n.
    assert torch.linalg.matrix_norm(values.view(512, 512), 2) == pytest.approx(45.25, rel=0.02)


def test_draws_depend_on_neither_threads_nor_chunks_nor_precision(monkeypatch):
    expected = normals(10_001, key=7)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(draws, "_CPU_CHUNK", 256)
    assert torch.equal(normals(10_001, key=7), expected)
    assert torch.equal(normals(10_001, key=7, dtype=torch.bfloat16), expected.bfloat16())


@pytest.mark.parametrize("family", families.CONFIGS)
def test_a_family_keeps_its_own_initialisation(drawn, family):
    config = families.build(family, pad_token_id=3).config
    expected = AutoModelForCausalLM.from_config(config)
    module = control(config)
    assert drawn
    torch.testing.assert_close(dict(module.named_buffers()), dict(expected.named_buffers()))
    for name, reference in expected.state_dict().items():
        weight = module.state_dict()[name]
        assert torch.equal((weight == 0).all(-1), (reference == 0).all(-1)), name
        allowed = 6 * reference.std() / reference.numel() ** 0.5
        assert abs(weight.mean() - reference.mean()) <= allowed, name
        assert abs(weight.std() - reference.std()) <= allowed, name


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("family", families.FIVE)
def test_each_matrix_is_drawn_once(drawn, family, is_tied):
    module = control(families.build(family, pad_token_id=3, tie_word_embeddings=is_tied).config)
    assert sorted(drawn) == sorted(w.numel() for w in module.parameters() if w.ndim > 1)
    assert (module.lm_head.weight is module.get_input_embeddings().weight) == is_tied


def test_code_that_reads_a_weight_sees_its_values(drawn):
    class Own(LlamaForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            mlp = self.model.layers[0].mlp
            with torch.no_grad():
                mlp.down_proj.weight.copy_(mlp.up_proj.weight.T)
                mlp.gate_proj.weight[:24].uniform_(5, 6)
                mlp.gate_proj.weight[:, 0] = 9
            if not self.lm_head.weight.is_meta:
                self.through_numpy = self.lm_head.weight.detach().numpy().copy()
            self.unregistered = [nn.Linear(64, 64)]

    module = control(families.build("llama").config, Own)
    mlp = module.model.layers[0].mlp
    assert torch.equal(mlp.down_proj.weight, mlp.up_proj.weight.T)
    gate = mlp.gate_proj.weight.detach()
    assert gate[:, 0].unique().tolist() == [9]
    assert gate[:24, 1:].mean() == pytest.approx(5.5, abs=0.05)
    assert gate[24:, 1:].std() == pytest.approx(0.2, rel=0.1)
    np.testing.assert_array_equal(module.through_numpy, module.lm_head.weight.detach())
    assert module.unregistered[0].weight.std().item() == pytest.approx(1 / 8 / 3**0.5, rel=0.05)


def test_matrices_differ_from_each_other_and_by_seed(drawn):
    config = families.build("llama").config
    first, again, other = (control(config, seed=seed) for seed in (0, 0, 1))
    assert torch.equal(first.lm_head.weight, again.lm_head.weight)
    assert not torch.equal(first.lm_head.weight, other.lm_head.weight)
    assert not torch.equal(first.lm_head.weight, first.model.embed_tokens.weight)


def test_tiny_keeps_the_weights_and_the_fingerprint_that_stored_runs_name(drawn):
    source = find_model("tiny-1x16").with_random_weights(3)
    torch.manual_seed(3)
    expected = AutoModelForCausalLM.from_config(find_model("tiny-1x16").config).state_dict()
    module = LanguageModel(source, "cpu").module
    torch.testing.assert_close(module.state_dict(), expected, rtol=0, atol=0)
    assert source.fingerprint == key_of_torchs_draws(source)


def test_a_control_is_never_served_the_activations_of_torchs_draws():
    source = LanguageModel(find_model("tiny"), "cpu").with_random_weights(0).source
    assert source.fingerprint != key_of_torchs_draws(source)


def key_of_torchs_draws(source):
    versions = torch.__version__, transformers.__version__
    return content_key(source.config.to_json_string(), source.random_seed, versions)


def test_a_large_model_shows_its_progress(monkeypatch, capsys):
    config = families.build("llama").config
    control(config)
    assert not capsys.readouterr().err
    monkeypatch.setattr(random_weights, "_FEWEST_SHOWN", 1000)
    control(config)
    assert "Drawing random weights: done" in capsys.readouterr().err

"""Studies of a model that the user holds, and may change between two calls."""

import copy
from pathlib import Path

import families
import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaForCausalLM

import arithlens
from arithlens import ArithlensError, load_model
from arithlens.models import placement
from arithlens.models.tokens import end_of_turn

PAIRS = pd.DataFrame(
    [(f"{a}+1=", f"{a}+2=", a + 1, a + 2) for a in range(4)],
    columns=["base", "source", "answer", "source_answer"],
)
STEPS = {"test_size": 4, "epochs": 1, "train_size": 8}
SIGN = {"subset": "0-4", "templates": "plain", "folds": 2, "probe": "mass-mean"}
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def model():
    module = families.build("llama", num_hidden_layers=1)
    return load_model(module, tokenizer=families.tokenizer_with())


def circuit(model, **settings):
    return arithlens.circuit(PAIRS, model=model, components="mlp", **settings)


@pytest.mark.parametrize("out", [None, "run"])
def test_a_repeated_cell_measures_again_and_keeps_its_folder(model, passes, out):
    first = circuit(model, out=out)
    passes.clear()
    again = circuit(model, out=out)
    assert passes
    assert again.path == first.path
    assert again.metrics.equals(first.metrics)
    assert not list(first.path.glob(".successor"))


def test_a_change_that_no_hash_sees_gives_a_new_run_and_replaces_none(model):
    first, named = circuit(model), circuit(model, out="run")
    model.tokenizer.add_bos_token = True
    changed = circuit(model)
    assert changed.path != first.path
    assert not np.allclose(changed.metrics.value, first.metrics.value)
    with pytest.raises(ArithlensError, match="holds a different run"):
        circuit(model, out="run")
    assert arithlens.Run.open("run").info == named.info
    assert named.metrics.equals(first.metrics)


def test_a_run_that_lost_a_file_gets_it_back_only_from_the_same_results(model, monkeypatch):
    def draw(run, report):
        (run.path / "figures").mkdir(exist_ok=True)
        (run.path / "figures/blocks.png").touch()

    monkeypatch.setattr("arithlens.studies.study.write_report", draw)
    metrics = circuit(model, out="run").metrics
    figure = Path("run/figures/blocks.png")
    figure.unlink()
    model.tokenizer.add_bos_token = True
    with pytest.raises(ArithlensError, match="holds a different run"):
        circuit(model, out="run")
    assert arithlens.Run.open("run").metrics.equals(metrics)
    model.tokenizer.add_bos_token = False
    assert circuit(model, out="run").metrics.equals(metrics)
    assert figure.exists()


def test_an_edited_models_run_is_not_taken_for_that_of_its_files(llama, folder_of):
    llama.hf_model.model.layers[0].mlp.act_fn = torch.nn.ReLU()
    circuit(llama, out="run")
    with pytest.raises(ArithlensError, match="holds a different run"):
        circuit(folder_of("llama"), out="run")


def test_an_interrupted_repeat_never_replaces_its_run(model, monkeypatch):
    first = circuit(model, out="run")
    model.tokenizer.add_bos_token = True
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("arithlens.runs.claim.settle_repeat", interrupt)
        circuit(model, out="run")
    model.tokenizer.add_bos_token = False
    assert circuit(model, out="run").info == first.info


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_a_new_chat_template_is_seen(model):
    for ending in ("<eos>", "<s>"):
        model.tokenizer.chat_template = "{% for m in messages %}{{ m.content }}" + ending
        model.tokenizer.chat_template += "{% endfor %}"
        with model._in_use() as now:
            assert end_of_turn(now.tokenizer) == model.tokenizer.convert_tokens_to_ids(ending)


def test_a_run_that_was_replaced_says_so(model):
    first, second, third = (circuit(model, out="run", overwrite=True, pairs=n) for n in (2, 3, 4))
    for replaced in (first, second):
        with pytest.raises(ArithlensError, match="has been replaced"):
            replaced.metrics  # noqa: B018
    assert len(third.predictions) == 4


def test_a_later_change_of_precision_is_recorded_with_its_rounding(llama):
    llama.hf_model.to(torch.bfloat16)
    run = circuit(llama)
    assert run.info["model"]["dtype"] == "bfloat16"
    assert "rounding_noise" in set(run.metrics.metric)


def test_a_wrapped_model_is_named_without_its_path(folder_of):
    module = AutoModelForCausalLM.from_pretrained(folder_of("llama"))
    run = circuit(load_model(module, tokenizer=families.tokenizer_with()))
    assert set(run.metrics.model) == {Path(folder_of("llama")).name}


def test_training_refuses_an_edit_that_no_file_would_hold(model):
    model.hf_model.model.layers[0].mlp.act_fn = torch.nn.ReLU()
    before = copy.deepcopy(model.hf_model.config.to_dict())
    with pytest.raises(ArithlensError, match="would compute something else"):
        arithlens.finetune(model=model, **STEPS)
    assert model.hf_model.config.to_dict() == before
    assert not list(Path("runs").rglob("*.*json"))


def test_training_takes_the_tokenizer_as_it_is_now(model):
    first = arithlens.finetune(model=model, **STEPS)
    assert arithlens.finetune(model=model, **STEPS).path == first.path
    model.tokenizer.add_bos_token = True
    second = arithlens.finetune(model=model, **STEPS)
    lengths = [len(load_model(run.path).tokenizer.encode("1")) for run in (first, second)]
    assert lengths == [1, 2]


def test_the_random_control_is_built_from_the_class_that_is_loaded():
    class Own(LlamaForCausalLM):
        pass

    module = Own(families.build("llama").config)
    with load_model(module, tokenizer=families.tokenizer_with())._in_use() as now:
        assert type(now.with_random_weights(0).module) is Own


def test_a_control_that_does_not_fit_beside_the_model_is_offloaded_or_refused_first(
    monkeypatch, passes
):
    module = families.build("llama", num_hidden_layers=8)
    model = load_model(module, tokenizer=families.tokenizer_with())
    expected = arithlens.sign(model=model, max_new_tokens=1, **SIGN)
    size = sum(weight.nbytes for weight in module.parameters())
    monkeypatch.setattr(placement, "free_memory", lambda place: size * 3 // 4)
    with model._in_use() as now:
        assert now.with_random_weights(0).placement.offloads
    offloaded = arithlens.sign(model=model, max_new_tokens=1, out="offloaded", **SIGN)
    np.testing.assert_allclose(offloaded.metrics.value, expected.metrics.value, atol=1e-4)
    monkeypatch.setattr(placement, "free_memory", lambda place: size // 10)
    passes.clear()
    with pytest.raises(ArithlensError, match="It would fit with"):
        arithlens.algorithm("addition", model=model, pairs=40)
    assert not passes


def test_a_run_records_why_it_took_the_slow_path(model):
    assert "slow_path" not in circuit(model).info
    with model.hooks([("blocks.0.hook_out", lambda stream, hook: stream)]):
        assert "hooks or code of your own" in str(circuit(model).info["slow_path"])

"""Models, tables and estimators that are given as Python objects."""

import copy
import json
from pathlib import Path

import families
import layout
import numpy as np
import pandas as pd
import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import arithlens
from arithlens import ArithlensError, capture, load_model
from arithlens.models.tiny import tiny_tokenizer
from arithlens.models.weights_hash import weights_of
from arithlens.studies.registry import summary_of

TOKENIZER = tiny_tokenizer()
ROWS = pd.DataFrame(
    [(f"{a}+{b}=", a, b) for a in range(6) for b in range(6)], columns=["prompt", "a", "b"]
)
FEW = {"folds": 2, "probe": "mass-mean"}
PLAIN = {"subset": "0-4", "templates": "plain"}
STEPS = {"test_size": 4, "epochs": 1, "train_size": 8}
CALLS = {
    "sign": PLAIN | FEW | {"max_new_tokens": 2},
    "lens": PLAIN | FEW,
    "patch": PLAIN | {"pairs": 2},
    "steer": PLAIN | {"doses": [2], "random_directions": 2},
    "evaluate": {"subsets": "0-2", "templates": "plain", "shots": 0, "max_new_tokens": 2},
    "tokens": {},
    "numbers": {"range": "10-39", "periods": [5], "folds": 2},
    "products": {"targets": "A2*B2", "pairs": 160, "folds": 2},
    "circuit": {"task": "a+b", "subset": "0-3", "pairs": 4, "components": ["mlp", "neuron"]},
    "algorithm": {"steps": "addition", "pairs": 40, "layers": [1]},
    "custom": {"file": ROWS, "label": "a", **FEW},
}
pytestmark = pytest.mark.usefixtures("no_figures")


def state_of(module):
    modes = [part.training for part in module.modules()]
    grads = [(weight.requires_grad, weight.grad) for weight in module.parameters()]
    code = [
        (
            type(part),
            vars(part).get("forward"),
            len(part._forward_hooks),
            len(part._forward_pre_hooks),
        )
        for part in module.modules()
    ]
    configs = module.config.to_dict(), module.generation_config.to_dict()
    return weights_of(module), code, configs, modes, grads


def with_lora(module, **options):
    config = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False, **options)
    return get_peft_model(module, config)


@pytest.mark.parametrize("name", CALLS)
def test_a_study_of_a_model_in_memory_equals_that_of_its_folder(name, monkeypatch):
    module = families.build("llama", num_hidden_layers=1, attention_dropout=0.5).train()
    module.save_pretrained("saved")
    TOKENIZER.save_pretrained("saved")
    expected = getattr(arithlens, name)(model="saved", **CALLS[name])
    before = state_of(module)
    monkeypatch.setattr("arithlens.models.weights.AutoModelForCausalLM", None)
    with torch.inference_mode():
        run = getattr(arithlens, name)(model=load_model(module, tokenizer=TOKENIZER), **CALLS[name])
    assert state_of(module) == before
    assert (run.info["command_line"], run.info["model"]["in_memory"]) == ("", True)
    np.testing.assert_allclose(run.metrics.value, expected.metrics.value, atol=1e-4)


def test_a_wrapped_model_is_the_users_own_and_has_hook_points_only_in_our_calls():
    module, prompts = families.build("gpt2").train(), ["3-8=", "12+7="]
    before, model = state_of(module), load_model(module, tokenizer=TOKENIZER)
    assert model.hf_model is module
    first = capture(model, prompts).values
    _, cache = model.run_with_cache(prompts[0])
    np.testing.assert_allclose(cache["blocks.1.hook_out"][0, -1], first[0, 2], atol=1e-5)
    with model.hooks([("blocks.1.hook_out", lambda x, hook: 0 * x)]):
        assert not capture(model, prompts).layer(2).any()
    assert state_of(module) == before
    with torch.no_grad():
        module.transformer.wte.weight.mul_(2)
    assert not np.allclose(capture(model, prompts).values, first)
    with module.transformer.h[0].register_forward_hook(lambda *call: 0 * call[-1]):
        assert not capture(model, prompts).layer(1).any()


def test_a_peft_model_is_read_with_its_adapter_as_it_stands():
    adapted = with_lora(families.build("llama"))
    merged = copy.deepcopy(adapted).merge_and_unload()
    before, prompts = state_of(adapted), ["3-8=", "3-9="]
    model, plain, base = (
        load_model(each, tokenizer=TOKENIZER) for each in (adapted, merged, families.build("llama"))
    )
    for component in ("resid", "head", "neuron"):
        found, expected = (capture(m, prompts, component=component).values for m in (model, plain))
        np.testing.assert_allclose(found, expected, atol=1e-3)
    assert state_of(adapted) == before
    with adapted.disable_adapter():
        np.testing.assert_allclose(capture(model, prompts), capture(base, prompts), atol=1e-5)
    runs = [arithlens.circuit(model=each, **CALLS["circuit"]) for each in (model, plain)]
    effects = (run.metrics.query("metric == 'effect'").value for run in runs)
    np.testing.assert_allclose(*effects, atol=1e-3)


def test_a_study_keeps_edits_and_tells_models_of_one_name_apart(folder_of):
    plain, edited = (load_model(folder_of("llama")) for _ in range(2))
    with torch.no_grad():
        edited.hf_model.model.layers[0].mlp.down_proj.weight.zero_()
    runs = [arithlens.patch(model=each, **CALLS["patch"]) for each in (plain, edited, edited)]
    assert runs[0].path != runs[1].path == runs[2].path
    assert not np.allclose(runs[0].metrics.value, runs[1].metrics.value)
    both = arithlens.evaluate(model=[plain, edited], **CALLS["evaluate"])
    assert both.metrics.model.nunique() == len({model["fingerprint"] for model in both.models}) == 2


@pytest.mark.parametrize("method", ["lora", "full"])
def test_training_starts_from_the_users_weights_and_leaves_them_alone(method):
    adapted = with_lora(families.build("llama"), modules_to_save=["lm_head"])
    before, model = state_of(adapted), load_model(adapted, tokenizer=TOKENIZER)
    with torch.no_grad():
        run = arithlens.finetune(model=model, method=method, learning_rate=1e-7, **STEPS)
    assert state_of(adapted) == before
    assert run.info["command_line"] == ""
    torch.testing.assert_close(load_model(run.path)("3-8="), model("3-8="), atol=1e-3, rtol=0)
    assert [*Path("runs").glob("[!.]*")] == [run.path]


def test_a_grid_takes_a_loaded_model():
    model = load_model(families.build("llama"), tokenizer=TOKENIZER)
    run = arithlens.perturb_formats(
        model=model, rules="a+b", digits=1, formats="plain", jobs=1, **STEPS
    )
    assert (run.info["status"], run.info["command_line"]) == ("complete", "")


@pytest.mark.parametrize(
    "labels",
    [
        ROWS.a > 2,
        ROWS.a // 2,
        ROWS.a // 2 * 0.5,
        ROWS.a.mod(2).map("0{}".format).astype("category"),
    ],
    ids=["bool", "int", "float", "text"],
)
def test_a_tables_labels_come_back_in_their_own_type(llama, labels):
    frame = ROWS.assign(label=labels, when=pd.Timestamp(2020, 1, 1))
    run = arithlens.custom(file=frame, model=llama, kind="classes", **FEW)
    kept = [json.loads(line) for line in (run.path / "rows.jsonl").read_text().splitlines()]
    assert kept == frame[["prompt", "label"]].to_dict("records")
    assert run.predictions.label.tolist() == labels.tolist()
    new = arithlens.apply_probe(run, llama, ROWS.prompt).label.tolist()
    for found in (new, run.predictions.probe_labels[0]):
        assert {type(label) for label in found} == {type(labels.tolist()[0])}
        assert set(found) <= set(labels)
    assert arithlens.custom(frame[:-1], model=llama, kind="classes", **FEW).path != run.path


def test_custom_finds_the_position_and_the_head_that_hold_a_label(tmp_path):
    model = load_model(families.copier(tmp_path / "copier"))
    frame = pd.DataFrame(
        [(f"{c}{d}=", d) for c in "uvwxyz" for d in range(4)], columns=["prompt", "label"]
    )
    run = arithlens.custom(frame, model=model, positions=[0, -1], component="head", **FEW)
    scores = run.metrics.query("metric == 'accuracy' and series == 'probe'")
    assert len(scores) == 3 * 2 * 4
    found = scores[scores.value > 0.9][["block", "position", "index"]]
    assert [1, -1, 2] in found.to_numpy().tolist()
    assert set(found.position) == {-1}
    assert ", at position -1 (the best of 24 sites) has accuracy 100.0%" in summary_of(run).headline
    new = arithlens.apply_probe(run, model, ["q3=", "q1="], layer=1, position=-1, index=2)
    assert new.label.tolist() == [3, 1]
    with pytest.raises(ArithlensError, match=r"position one of .* \[0, -1\]"):
        arithlens.apply_probe(run, model, ["q3="])
    assert not [fault for figure in run.figures().values() for fault in layout.faults(figure)]
    with pytest.raises(ArithlensError, match="row 0 has 3 tokens, so it has no position 3"):
        arithlens.custom(frame, model=model, positions=3)


def test_an_estimator_gets_the_same_folds_and_controls():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 2, 2))
    xor = values[:, 1, 0] * values[:, 1, 1] > 0

    def last(labels, metric="accuracy", **options):
        table = arithlens.probe_layers(values, labels, **options)
        return table.query("metric == @metric").pivot_table("value", "layer", "series")

    linear = last(xor)
    pd.testing.assert_frame_equal(
        last(xor, probe=make_pipeline(StandardScaler(), LogisticRegression())), linear
    )
    for labels in (xor, xor + (values[:, 1, 0] > 1) * 1):
        near = last(labels, probe=KNeighborsClassifier(3))
        assert near.probe[1] > 0.8 > 0.65 > max(near.probe[0], near.shuffled[1], linear.probe[1])
    assert last(values[:, 1, 0] ** 2, "r2", probe=KNeighborsRegressor(2)).probe[1] > 0.7
    forest = RandomForestClassifier(3)
    pd.testing.assert_frame_equal(last(xor, probe=forest), last(xor, probe=forest))
    assert forest.random_state is None and not hasattr(forest, "estimators_")


def test_a_wrong_object_is_told_what_is_accepted(llama):
    module, values = families.build("llama"), np.zeros((9, 1, 2))
    tuned = get_peft_model(
        families.build("llama"), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    for call, message in [
        (lambda: load_model(module), "needs its tokenizer"),
        (lambda: load_model(module.model, tokenizer=TOKENIZER), "AutoModelForCausalLM"),
        (lambda: load_model(torch.nn.Linear(1, 1)), "a Hugging Face model or a PEFT model"),
        (lambda: load_model(tuned, tokenizer=TOKENIZER), "prompt-tuning"),
        (lambda: load_model(module, tokenizer=TOKENIZER, dtype="float16"), "used as it is"),
        (lambda: load_model(families.build("llama", vocab_size=9), tokenizer=TOKENIZER), "only 9"),
        (lambda: load_model("tiny", tokenizer=TOKENIZER), "brings its own"),
        (lambda: arithlens.sign(model=module), r"load_model\(model, tokenizer"),
        (lambda: arithlens.sign(model=llama, dtype="float16"), "give dtype to load_model"),
        (lambda: capture(module, ["1"]), "must come from arithlens.load_model"),
        (lambda: arithlens.custom([{"prompt": "1"}]), "a path or a DataFrame"),
        (lambda: arithlens.custom(ROWS), "needs one column 'label'"),
        (lambda: arithlens.custom(ROWS.assign(label=ROWS.a.where(ROWS.b != 4))), "row 4"),
        (lambda: arithlens.probe_layers(values, range(9), probe=LogisticRegression), "such as SVC"),
        (lambda: arithlens.probe_layers(values, range(9), probe=StandardScaler()), "such as SVC"),
    ]:
        with pytest.raises(ArithlensError, match=message):
            call()

import json
import shutil
from pathlib import Path

import pytest
import torch
from families import build, save
from huggingface_hub import errors
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

import arithlens
from arithlens import ArithlensError
from arithlens.models import hub
from arithlens.models.devices import choose_dtype
from arithlens.models.loading import LanguageModel
from arithlens.models.names import hub_id
from arithlens.models.source import find_model


@pytest.fixture
def folder(folder_of, tmp_path):
    return Path(shutil.copytree(folder_of("llama"), tmp_path / "model"))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(path, change):
    save_file(change({k: v.clone() for k, v in load_file(path).items()}), path, {"format": "pt"})


@pytest.mark.parametrize(
    ("name", "repo"),
    [
        ("gemma-2-9b", "google/gemma-2-9b"),
        ("Gemma-2-27B-it", "google/gemma-2-27b-it"),
        ("qwen3-8b", "Qwen/Qwen3-8B-Base"),
        ("qwen3-8b-instruct", "Qwen/Qwen3-8B"),
        ("olmo-2-32b", "allenai/OLMo-2-0325-32B"),
        ("llama-3.1-70b-instruct", "meta-llama/Llama-3.1-70B-Instruct"),
        ("some/model", "some/model"),
    ],
)
def test_short_names(name, repo):
    assert hub_id(name) == repo


def test_a_hub_model_is_pinned_to_its_commit():
    source = find_model("smollm2-135m")
    assert len(source.commit) == 40
    assert find_model("HuggingFaceTB/SmolLM2-135M", source.commit).fingerprint == source.fingerprint


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.GatedRepoError, "gated.*huggingface.co/google/gemma-2-9b.*hf auth login"),
        (errors.RepositoryNotFoundError, "Unknown model"),
        (errors.RevisionNotFoundError, "no revision 'v2'"),
        (errors.LocalEntryNotFoundError, "could not be reached"),
        (errors.RemoteEntryNotFoundError, "incomplete or not a language model"),
    ],
)
def test_each_hub_failure_has_its_message(monkeypatch, error, message):
    def refuse(*args, **options):
        raise error.__new__(error)

    monkeypatch.setattr(hub, "hf_hub_download", refuse)
    with pytest.raises(ArithlensError, match=message):
        arithlens.load_model("gemma-2-9b", revision="v2")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gema-2-9b", {}, "Did you mean gemma-2-9b"),
        ("./nowhere", {}, "Unknown model"),
        ("", {}, "Unknown model"),
        (".", {}, "no config.json"),
        ("model/config.json", {}, "is a file"),
        ("model", {"revision": "main"}, "is a folder"),
        ("model", {"device": "tpu"}, "--device must be"),
        ("model", {"device": "cuda:99"}, "no device"),
        ("model", {"dtype": "int4"}, "--dtype must be"),
        ("tiny-2x50", {}, "multiple of 16"),
    ],
)
def test_mistakes_are_named(folder, name, options, message):
    with pytest.raises(ArithlensError, match=message):
        arithlens.load_model(name, **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "model.safetensors").unlink(), "incomplete"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut short"), "incomplete"),
        (
            lambda f: edit_weights(
                f / "model.safetensors", lambda w: {k: v for k, v in w.items() if ".1." not in k}
            ),
            r"incomplete.*layers\.1\.",
        ),
        (lambda f: edit_json(f / "config.json", intermediate_size=64), "wrong shape"),
        (lambda f: [file.unlink() for file in f.glob("tokenizer*")], "no usable tokenizer"),
        (lambda f: (f / "config.json").write_text("{"), "config.json"),
    ],
)
def test_broken_folders_are_refused(folder, damage, message):
    damage(folder)
    with pytest.raises(ArithlensError, match=message):
        arithlens.load_model(folder)


@pytest.mark.parametrize("family", ["gemma2", "qwen3", "gpt2"])
def test_a_folder_without_tokenizer_files_does_not_load_an_empty_one(tmp_path, family):
    build(family).save_pretrained(tmp_path / "bare")
    with pytest.raises(ArithlensError, match="no usable tokenizer"):
        arithlens.load_model(tmp_path / "bare")


def test_remote_code_runs_only_on_request(folder, tmp_path):
    (folder / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_json(folder / "config.json", model_type="own", auto_map=classes)
    with pytest.raises(ArithlensError, match="--trust-remote-code"):
        arithlens.load_model(folder)
    assert not (tmp_path / "ran").exists()
    assert type(arithlens.load_model(folder, trust_remote_code=True).hf_model).__name__ == "Model"


def test_random_weights_follow_their_seed_and_leave_the_global_one(folder):
    def weights(seed):
        return LanguageModel(
            find_model(str(folder)).with_random_weights(seed)
        ).module.lm_head.weight

    state = torch.get_rng_state()
    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))
    assert torch.equal(state, torch.get_rng_state())


def test_large_models_default_to_bfloat16():
    cpu = torch.device("cpu")
    large = AutoConfig.for_model("gemma2", hidden_size=3584, num_hidden_layers=42)
    assert choose_dtype("auto", cpu, large) == torch.bfloat16
    assert choose_dtype("auto", cpu, AutoConfig.for_model("gpt2")) == torch.float32


@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:Found missing adapter keys")
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_an_adapter_folder_is_applied_or_refused(tmp_path, family):
    base = arithlens.load_model(save(tmp_path / "base", family), device="cpu")
    tokens = torch.tensor([[3, 4, 5]])
    unadapted = base(tokens)
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    adapted = get_peft_model(base.hf_model, config).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    logits = arithlens.load_model(tmp_path / "adapter", device="cpu")(tokens)
    torch.testing.assert_close(logits, adapted(tokens).logits, atol=1e-4, rtol=1e-4)
    assert (logits - unadapted).abs().max() > 0.01

    file = tmp_path / "adapter" / "adapter_model.safetensors"
    edit_weights(file, lambda w: {k.replace(".0.", ".7."): v for k, v in w.items()})
    with pytest.raises(ArithlensError, match="do not match"):
        arithlens.load_model(tmp_path / "adapter")

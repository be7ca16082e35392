import subprocess

import families
import peft
import pytest
import torch
from families import PROMPTS, relative_error
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

import arithlens
from arithlens import ArithlensError
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.models.tiny import tiny_tokenizer
from arithlens.studies.finetune.job import RuleJob
from arithlens.studies.finetune.settings import FinetuneSettings
from arithlens.training.setup import _trainable

TOKENS = torch.tensor([[3, 4, 5, 111]])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def base(tied=True):
    folder = families.save("base", tie_word_embeddings=tied)
    return AutoModelForCausalLM.from_pretrained(folder)


def lora(*targets, **options):
    return LoraConfig(r=2, target_modules=list(targets), init_lora_weights=False, **options)


def trained(module, config):
    adapted = get_peft_model(module, config).eval()
    with torch.no_grad():
        for weight in filter(lambda weight: weight.requires_grad, adapted.parameters()):
            weight += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained("adapter")
    return adapted


def assert_as_in_peft(adapted, tokens=TOKENS, **options):
    logits = arithlens.load_model("adapter", device="cpu", **options)(tokens)
    torch.testing.assert_close(logits, adapted(tokens).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "config",
    [
        lora("lm_head"),
        lora("embed_tokens"),
        lora("lm_head", "embed_tokens", "q_proj"),
        lora("q_proj", modules_to_save=["lm_head"]),
        lora("q_proj", use_dora=True),
        lora("q_proj", trainable_token_indices=[3, 111]),
        peft.IA3Config(target_modules=["k_proj", "down_proj"], feedforward_modules=["down_proj"]),
    ],
    ids=["head", "embedding", "both", "saved head", "dora", "some tokens", "ia3"],
)
def test_an_adapter_on_tied_embeddings_gives_pefts_logits(config):
    assert_as_in_peft(trained(base(), config))


def test_the_same_when_offloaded():
    assert_as_in_peft(trained(base(), lora("lm_head")), max_memory="130kB")


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("saved", [None, ["embed_tokens", "lm_head"]])
def test_an_adapter_with_added_tokens_loads(tied, saved):
    module, tokenizer = base(tied), tiny_tokenizer()
    tokenizer.add_tokens([f"<new{i}>" for i in range(114 - len(tokenizer))])
    module.resize_token_embeddings(114, mean_resizing=False)
    adapted = trained(module, lora("q_proj", modules_to_save=saved))
    tokenizer.save_pretrained("adapter")
    assert_as_in_peft(adapted, torch.tensor([[3, 112, 113]]))
    model = arithlens.load_model("adapter")
    assert arithlens.capture(model, [tokenizer.decode([3, 113])]).shape == (1, 4, 32)


def test_a_merge_that_changes_the_model_is_refused(monkeypatch):
    trained(base(), lora("lm_head"))
    monkeypatch.setattr("arithlens.models.adapters._untie", lambda module, copy: None)
    with pytest.raises(ArithlensError, match=r"Merging the LORA adapter.*would change the model"):
        arithlens.load_model("adapter")


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "prompt-tuning"),
        (peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "prefix-tuning"),
        (LoraConfig(target_modules=["q_proj"], lora_bias=True), "kind LORA"),
        (lora("q_proj", layer_replication=[(0, 2), (1, 3)]), "layer_replication"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_merged_is_refused_by_its_kind(config, kind):
    trained(base(), config)
    with pytest.raises(ArithlensError, match=kind):
        arithlens.load_model("adapter")


def test_weights_that_are_saved_again_before_they_load_are_not_taken_for_the_old():
    model = LanguageModel(find_model(families.save("model")))
    families.save("model", seed=1)
    with pytest.raises(ArithlensError, match="changed while"):
        model.module  # noqa: B018


@pytest.fixture(scope="module")
def multimodal(tmp_path_factory):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    text = sizes | {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16}
    config = AutoConfig.for_model(
        "gemma3",
        text_config=text | {"vocab_size": 112},
        vision_config=sizes | {"num_hidden_layers": 1, "image_size": 28, "patch_size": 14},
        mm_tokens_per_image=4,
    )
    folder = tmp_path_factory.mktemp("gemma3")
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


def test_a_bridge_to_a_multimodal_model_starts_no_installer(multimodal, monkeypatch):
    model, started = arithlens.load_model(multimodal, device="cpu"), []
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **_: started.append(args) or 1 / 0)
    tokens = torch.tensor([model.tokenizer(PROMPTS[0]).input_ids])
    assert relative_error(model.to_bridge()(tokens).detach(), model(tokens).detach()) < 1e-4
    assert not started


@pytest.mark.parametrize("method", ["lora", "full"])
def test_every_weight_trained_in_a_multimodal_model_gets_a_gradient(multimodal, method):
    """DDP fails on any that does not."""
    job = RuleJob(FinetuneSettings(model=multimodal, method=method, device="cpu"))
    trainable, _ = _trainable(job.model, job.recipe, torch.device("cpu"))
    trainable(input_ids=TOKENS).logits.sum().backward()
    gradients = [weight.grad for weight in trainable.parameters() if weight.requires_grad]
    assert len(gradients) > 20
    assert all(gradient is not None for gradient in gradients)


@pytest.mark.usefixtures("no_figures")
def test_only_the_language_model_is_adapted(multimodal):
    small = {"train_size": 8, "test_size": 2, "epochs": 1, "lora_rank": 2, "device": "cpu"}
    run = arithlens.finetune(model=multimodal, **small)
    names = load_file(run.path / "model/adapter_model.safetensors")
    assert {"language_model" in name for name in names} == {True}


def test_a_small_adapter_survives_half_precision_or_is_refused():
    adapted = get_peft_model(base(tied=False), LoraConfig(r=2, target_modules="all-linear"))
    with torch.no_grad():
        for name, weight in adapted.named_parameters():
            if "lora_B" in name:
                weight.normal_(0, 3e-4)
        adapted.save_pretrained("adapter")
        narrow = AutoModelForCausalLM.from_pretrained("base", dtype=torch.bfloat16)
        expected = peft.PeftModel.from_pretrained(narrow, "adapter")(TOKENS).logits
        found = arithlens.load_model("adapter", dtype="bfloat16").hf_model(TOKENS).logits
    assert torch.equal(found, expected)
    with pytest.raises(ArithlensError, match="the adapter itself moves them"):
        arithlens.finetune(model="adapter", method="full", dtype="bfloat16", epochs=1, train_size=8)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("family", "trained_part"),
    [("gpt_oss", "experts"), ("qwen3_moe", "experts"), ("mamba", "in_proj")],
)
def test_default_lora_trains_experts_and_state_space_models(monkeypatch, family, trained_part):
    experts = {"num_local_experts": 2, "num_experts_per_tok": 2, "head_dim": 8}
    monkeypatch.setitem(families.CONFIGS, "gpt_oss", families.CONFIGS["llama"] | experts)
    folder = families.save("base", family, num_hidden_layers=2)
    sizes = {"train_size": 16, "test_size": 2, "epochs": 2, "lora_rank": 2, "learning_rate": 1e-2}
    run = arithlens.finetune(model=folder, rule="a+b", warmup_steps=0, **sizes)
    before, after = (arithlens.load_model(m).hf_model.state_dict() for m in (folder, run.path))
    parts = [name for name in before if trained_part in name and "bias" not in name]
    assert parts
    assert not [name for name in parts if torch.equal(before[name], after[name])]

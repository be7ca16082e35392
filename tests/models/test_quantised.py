"""Real bitsandbytes models, on the CPU."""

import families
import numpy as np
import pytest
import torch
from families import PROMPTS, plain_residuals, relative_error
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import arithlens
from arithlens import ArithlensError, load_model
from arithlens.models.tiny import tiny_tokenizer

TOKENS = torch.tensor([[3, 4, 5, 111]])
SUBTRACTION = {"subset": "0-4", "templates": "plain"}
FEW = {"folds": 2, "probe": "mass-mean"}
CALLS = {
    "sign": SUBTRACTION | FEW | {"max_new_tokens": 2},
    "lens": SUBTRACTION | FEW,
    "steer": SUBTRACTION | {"doses": [2], "random_directions": 2},
    "evaluate": {"subsets": "0-2", "templates": "plain", "shots": 0, "max_new_tokens": 2},
    "numbers": {"range": "10-39", "periods": [5], "folds": 2},
    "products": {"targets": "A2*B2", "pairs": 160, "folds": 2},
    "patch": SUBTRACTION | {"pairs": 2},
    "circuit": {"task": "a+b", "subset": "0-3", "pairs": 4, "components": ["head", "neuron"]},
    "algorithm": {"steps": "addition", "pairs": 40, "layers": [1]},
}
pytestmark = [
    pytest.mark.usefixtures("no_figures"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def quantised(**options):
    families.save("whole", hidden_size=64, intermediate_size=128, num_hidden_layers=2)
    config = BitsAndBytesConfig(**options or {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"})
    module = from_folder("whole", quantization_config=config)
    module.save_pretrained("quantised")
    tiny_tokenizer().save_pretrained("quantised")
    return module


def from_folder(folder, **options):
    return AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", **options)


@pytest.mark.parametrize("study", CALLS)
def test_a_study_in_4_bits_equals_that_of_the_same_weights_in_float32(study):
    quantised()
    plain = from_folder("quantised").dequantize()
    runs = [
        getattr(arithlens, study)(model=model, **CALLS[study])
        for model in ("quantised", load_model(plain, tokenizer=tiny_tokenizer()))
    ]
    values = [run.metrics.value for run in runs]
    assert np.isclose(*values, atol=2e-2, equal_nan=True).mean() > 0.9


def test_an_adapter_on_4_bits_keeps_its_whole_effect():
    quantised()
    adapted = get_peft_model(from_folder("quantised"), LoraConfig(target_modules="all-linear"))
    with torch.no_grad():
        for name, weight in adapted.named_parameters():
            if "lora_B" in name:
                weight.normal_(0, 0.003)
        adapted.save_pretrained("adapter")
        expected = adapted(TOKENS).logits
        with adapted.disable_adapter():
            effect = expected - adapted(TOKENS).logits
        assert (load_model("adapter")(TOKENS) - expected).norm() < 0.01 * effect.norm()
    with pytest.raises(ArithlensError, match="quantised weights would round it away"):
        arithlens.finetune(model=load_model(adapted, tokenizer=tiny_tokenizer()))


def test_what_lora_learns_on_4_bits_is_what_is_tested():
    quantised()
    sizes = {"train_size": 64, "test_size": 4, "epochs": 2, "lora_rank": 4, "learning_rate": 1e-3}
    run = arithlens.finetune(model="quantised", rule="a+b", **sizes)
    assert run.metrics.query("metric == 'loss'").value.is_monotonic_decreasing
    with torch.no_grad():
        base = from_folder("quantised")(TOKENS).logits
        expected = PeftModel.from_pretrained(from_folder("quantised"), run.path / "model")(TOKENS)
        error = load_model(run.path)(TOKENS) - expected.logits
    assert error.norm() < 0.01 * (expected.logits - base).norm()
    with pytest.raises(ArithlensError, match="own weights cannot be trained"):
        arithlens.finetune(model="quantised", method="full")


def test_8_bits_are_refused_unless_rows_are_independent():
    shared = quantised(load_in_8bit=True)
    for model, more in (("quantised", {}), (shared, {"tokenizer": tiny_tokenizer()})):
        with pytest.raises(ArithlensError, match="llm_int8_threshold=0"):
            load_model(model, **more)
    apart = quantised(load_in_8bit=True, llm_int8_threshold=0.0)
    together = arithlens.capture(load_model("quantised"), PROMPTS).values[1]
    alone = plain_residuals(apart, tiny_tokenizer().encode(PROMPTS[1]))[:, -1]
    assert relative_error(together, alone) < 0.01


def test_a_scheme_that_shares_a_scale_within_a_batch_is_refused():
    module = families.build("llama")
    module.config.quantization_config = {"quant_method": "per-tensor"}

    def rounded(layer, args):
        step = args[0].abs().max() / 7
        return (args[0] / step).round() * step

    for block in module.model.layers:
        block.mlp.down_proj.register_forward_pre_hook(rounded)
    with pytest.raises(ArithlensError, match="depend on the other prompts"):
        load_model(module, tokenizer=tiny_tokenizer())

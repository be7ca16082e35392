import shutil
import weakref
from dataclasses import replace

import families
import numpy as np
import pytest
import torch
from families import FIVE, PROMPTS, relative_error
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModelForCausalLM

import arithlens
from arithlens import ArithlensError
from arithlens.engine import kernels, plain, shared_prefixes
from arithlens.engine.engine import Engine
from arithlens.engine.limits import default_limits
from arithlens.engine.rows import Decoding, Row
from arithlens.engine.trials import shares_prefixes
from arithlens.hooks.activations import Activations
from arithlens.hooks.capture import observe
from arithlens.models import memory_budget, placement, skeleton
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.models.tiny import tiny_tokenizer
from arithlens.models.tokens import encode

TOKENS = encode(tiny_tokenizer(), PROMPTS)
LIMIT = "250kB"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def deep(folder, family="gemma2", **changes):
    sizes = {"num_hidden_layers": 12, "tie_word_embeddings": True, "max_position_embeddings": 128}
    return families.save(folder, family, **sizes | changes)


def seen(model):
    found = observe(model, TOKENS, max_new_tokens=4, use_disk=False)
    return found.activations.values, [each.text for each in found.continuations]


def assert_same(offloaded, whole):
    assert offloaded.placement.offloads
    assert whole.placement.device_map is None
    (values, texts), (expected, expected_texts) = seen(offloaded), seen(whole)
    assert relative_error(values, expected) < 1e-3
    assert texts == expected_texts


@pytest.fixture
def gemma_9b(tmp_path):
    """Only its config: reading any weight would fail."""
    sizes = {"hidden_size": 3584, "intermediate_size": 14336, "num_hidden_layers": 42}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 256}
    AutoConfig.for_model("gemma2", vocab_size=256_000, **sizes, **heads).save_pretrained(
        tmp_path / "9b"
    )
    tiny_tokenizer().save_pretrained(tmp_path / "9b")
    return str(tmp_path / "9b")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FIVE)
def test_offloaded_activations_equal_those_in_memory(tmp_path, family, device):
    source = find_model(deep(tmp_path / "model", family))
    offloaded = LanguageModel(source, device, max_memory=LIMIT)
    assert_same(offloaded, LanguageModel(source, device))
    assert any(weight.is_meta for weight in offloaded.module.parameters())
    assert shares_prefixes(offloaded.module, 50)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["gemma2", "gpt2"])
def test_the_random_control_has_the_same_weights_offloaded(
    tmp_path, monkeypatch, family, device, cache_folder
):
    # So that some matrices count as large, and others do not.
    monkeypatch.setattr("arithlens.models.random_weights._LARGEST_FOR_TORCH", 1024)
    source = find_model(deep(tmp_path / "model", family))
    twins = [
        LanguageModel(source, device, max_memory=most).with_random_weights(0)
        for most in (LIMIT, None)
    ]
    assert_same(*twins)
    assert not [path for path in cache_folder.rglob("*") if path.is_file()]
    if device == "cpu":
        matrices = [weight for weight in twins[0].module.parameters() if weight.ndim > 1]
        # Storage that torch did not allocate cannot be resized.
        assert not any(weight.untyped_storage().resizable() for weight in matrices)
        assert twins[0].module.lm_head.weight is twins[0].module.get_input_embeddings().weight


def test_an_adapter_on_an_offloaded_model_leaves_the_checkpoint_alone(tmp_path):
    base = deep(tmp_path / "base")
    AutoModelForCausalLM.from_pretrained(base).bfloat16().save_pretrained(base)
    stored = (tmp_path / "base/model.safetensors").read_bytes()
    config = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained("adapter")
    source = find_model("adapter")
    offloaded = LanguageModel(source, "cpu", max_memory=LIMIT)
    assert_same(offloaded, LanguageModel(source, "cpu"))
    assert relative_error(seen(offloaded)[0], seen(LanguageModel(find_model(base)))[0]) > 0.01
    assert (tmp_path / "base/model.safetensors").read_bytes() == stored


@pytest.mark.usefixtures("no_figures")
def test_a_study_gives_the_same_figures_offloaded(tmp_path, cache_folder):
    small = {"model": deep(tmp_path / "model", "llama"), "subset": "0-2", "templates": "plain"}
    small |= {"skip_controls": ["shuffled", "transfer", "operands"], "device": "cpu", "folds": 2}
    offloaded = arithlens.lens(max_memory=LIMIT, out="offloaded", **small)
    shutil.rmtree(cache_folder)
    whole = arithlens.lens(out="whole", **small)
    margins = [run.metrics.query("metric == 'margin'").value for run in (offloaded, whole)]
    np.testing.assert_allclose(*margins, atol=1e-3)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(("family", "effect"), [("gemma2", "direct"), ("llama", "total")])
def test_a_circuit_is_the_same_offloaded(tmp_path, family, effect):
    small = {"model": deep(tmp_path / "model", family), "pairs": 2, "device": "cpu"}
    small |= {"template": "plain", "tokens": "last", "effect": effect}
    runs = [
        arithlens.circuit("sign", max_memory=most, out=str(most), **small) for most in (LIMIT, None)
    ]
    np.testing.assert_allclose(*(run.metrics.value for run in runs), atol=1e-3)
    with pytest.raises(arithlens.ArithlensError, match="needs all the weights in memory"):
        arithlens.circuit("sign", max_memory=LIMIT, components="neuron", **small)


def test_components_are_read_and_changed_offloaded(tmp_path):
    folder, change = deep(tmp_path / "model"), arithlens.Patch(9, 0, component="head", index=1)
    models = [arithlens.load_model(folder, device="cpu", max_memory=most) for most in (LIMIT, None)]
    found = [
        arithlens.capture(m, PROMPTS, component="neuron", interventions=[change]) for m in models
    ]
    assert relative_error(*found) < 1e-3


def test_more_room_means_fewer_reads_of_the_weights(tmp_path, passes):
    source = find_model(deep(tmp_path / "model", "llama", num_hidden_layers=30))
    reads = []
    for most in (LIMIT, "900kB"):
        model = LanguageModel(source, "cpu", max_memory=most)
        shares_prefixes(model.module, 50)
        passes.clear()
        observe(model, TOKENS, use_disk=False)
        assert model.placement.offloads
        reads.append(len(passes))
    assert reads[1] < reads[0] / 2


def test_what_cannot_fit_is_refused_with_a_cure_that_does(gemma_9b, monkeypatch, cli):
    monkeypatch.setattr(placement, "free_memory", lambda place: 16 * 10**9)
    refusal = cli(f"sign --model {gemma_9b} --device cpu").stderr
    assert "18.5 GB of weights in bfloat16, and 16.0 GB of memory is free" in refusal
    assert "--max-memory 8.0GB" in refusal
    assert LanguageModel(find_model(gemma_9b), "cpu", max_memory="8.0GB").placement.offloads
    assert (
        "--max-memory 7.8GB" in cli(f"sign --model {gemma_9b} --device cpu --max-memory 1GB").stderr
    )
    assert "--method lora" in cli(f"finetune --model {gemma_9b} --device cpu --method full").stderr


def test_too_little_disk_is_refused_before_any_weight_is_read(gemma_9b, monkeypatch, cli, llama):
    monkeypatch.setattr(placement, "free_memory", lambda place: 16 * 10**9)
    monkeypatch.setattr(memory_budget, "free_disk", lambda path: 10**9)
    refusal = cli(f"sign --model {gemma_9b} --device cpu --max-memory 8GB").stderr
    assert "18.5 GB of disk" in refusal
    assert "--skip-control random_weights" in refusal
    monkeypatch.setattr("arithlens.hooks.cache.free_disk", lambda path: 100)
    with pytest.raises(ArithlensError, match="probe cache --clear"):
        observe(llama._model, TOKENS)


def test_a_model_is_spread_over_gpus_only_when_one_is_too_small(gemma_9b, monkeypatch):
    def placed(each, most=None):
        monkeypatch.setattr(placement, "free_memory", lambda place: each * 10**9)
        return placement.place(find_model(gemma_9b), torch.bfloat16, [0, 1], most)

    assert placed(40).device_map is None
    assert set(placed(16).device_map.values()) == {0, 1}
    with pytest.raises(ArithlensError, match="--max-memory"):
        placed(8)
    assert set(placed(8, 8 * 10**9).device_map.values()) == {0, 1, "cpu", "disk"}


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_spread_model_equals_one_on_a_single_gpu(tmp_path):
    source = find_model(deep(tmp_path / "model"))
    spread = LanguageModel(source, "auto", max_memory="400kB")
    assert set(spread.placement.device_map.values()) == {0, 1}
    assert relative_error(seen(spread)[0], seen(LanguageModel(source, "cuda:0"))[0]) < 1e-3


@pytest.mark.parametrize("size", ["8", "lots", "-1GB", "0GB"])
def test_a_size_needs_a_unit(cli, size):
    assert "a size such as 8GB" in cli(f"sign --model tiny --max-memory={size}").stderr


def test_a_limit_that_rounds_to_no_bytes_is_still_a_limit():
    with pytest.raises(ArithlensError, match="of memory is allowed"):
        arithlens.load_model("tiny", device="cpu", max_memory="0.0001KB")


@pytest.mark.parametrize("use_plain", [False, True])
def test_running_out_of_gpu_memory_shrinks_the_pack_and_goes_on(monkeypatch, use_plain):
    module, decoding = families.build("gemma2"), Decoding(4)
    rows = [Row((*tokens, end), (0, 1)) for tokens in TOKENS for end in (2, 3, 4)]
    expected, room, real = Engine(module).run(rows, decoding), 32, shared_prefixes.forward

    def cramped(module, blocks, inputs, *rest):
        if inputs["input_ids"].numel() > room:
            raise torch.OutOfMemoryError
        return real(module, blocks, inputs, *rest)

    monkeypatch.setattr(shared_prefixes, "forward", cramped)
    monkeypatch.setattr(plain, "forward", cramped)
    found = Engine(module, plain=use_plain).run(rows, decoding)
    assert relative_error(found.activations, expected.activations) < 1e-4
    assert found.continuations == expected.continuations
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        Engine(module, plain=use_plain).run(rows, decoding)


def test_reads_by_the_host_do_not_grow_with_layers_or_rows(monkeypatch):
    """Each would make the CPU wait for a GPU."""
    reads = []

    class Scalars(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function in (
                torch.ops.aten._local_scalar_dense.default,
                torch.ops.aten.nonzero.default,
            ):
                reads.append(function)
            return function(*args, **kwargs or {})

    for name in ("tolist", "cpu", "numpy"):
        real = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda t, real=real: reads.append(real) or real(t))

    def count(layers, rows):
        module = families.build("llama", num_hidden_layers=layers)
        shares_prefixes(module, 50)
        reads.clear()
        with Scalars():
            Engine(module).run([Row((3, 4, 5 + row), (2,)) for row in range(rows)], Decoding(5))
        return len(reads)

    assert count(2, 2) == count(9, 40) <= 5 + 2


@pytest.mark.parametrize("most", [None, "2MB"])
def test_widened_bfloat16_products_equal_torchs(tmp_path, monkeypatch, most):
    folder = deep(
        tmp_path / "model",
        "llama",
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=24,
        initializer_range=0.02,
    )
    model = LanguageModel(find_model(folder), "cpu", "bfloat16", most)
    monkeypatch.setattr(kernels, "_lacks_bfloat16", lambda: False)
    expected, calls, real = seen(model)[0], [], kernels.widened_product
    for name, value in {"_SMALLEST_WEIGHT": 1, "_FEWEST_TOKENS": 1}.items():
        monkeypatch.setattr(kernels, name, value)
    monkeypatch.setattr(kernels, "_lacks_bfloat16", lambda: True)
    monkeypatch.setattr("arithlens.models.linear._WIDENED", 3000)
    monkeypatch.setattr(kernels, "widened_product", lambda *given: calls.append(1) or real(*given))
    assert relative_error(seen(model)[0], expected) < 0.03
    assert len(calls) >= 24 * 7
    assert model.placement.offloads == bool(most)


@pytest.mark.usefixtures("no_figures")
def test_probes_hold_only_a_few_layers_at_once(tmp_path, monkeypatch):
    alive, most, real = [], [0], Activations.layer

    def counted(self, index):
        layer = real(self, index)
        alive.append(weakref.ref(layer))
        most[0] = max(most[0], sum(each() is not None for each in alive))
        return layer

    monkeypatch.setattr(Activations, "layer", counted)
    monkeypatch.setattr("arithlens.probes.each_site._MOST_WORKERS", 2)
    folder = deep(tmp_path / "model", "llama", num_hidden_layers=42)
    arithlens.sign(
        model=folder,
        subset="0-4",
        templates="plain",
        probe="mass-mean",
        max_new_tokens=1,
        skip_controls="shuffled",
    )
    assert len(alive) > 4 * 43
    assert most[0] <= 12


def test_a_model_that_rewrites_its_weights_is_not_offloaded(tmp_path):
    folder = families.save(tmp_path / "rwkv", "rwkv", num_hidden_layers=12)
    with pytest.raises(ArithlensError, match="cannot be offloaded"):
        arithlens.load_model(folder, device="cpu", max_memory="400kB")


def test_random_weights_go_to_scratch_when_only_the_gpus_have_room(gemma_9b, monkeypatch):
    monkeypatch.setattr(placement, "free_memory", lambda at: 10**9 if at == "cpu" else 10**11)
    monkeypatch.setattr(memory_budget, "free_disk", lambda path: 10**12)
    source = find_model(gemma_9b)
    assert placement.place(source.with_random_weights(0), torch.bfloat16, [0], None).uses_scratch
    assert not placement.place(source, torch.bfloat16, [0], None).uses_scratch


def test_a_models_own_code_comes_from_the_pinned_commit(folder_of, monkeypatch):
    source = replace(find_model(folder_of("llama")), commit="abc", trust_remote_code=True)
    source.config.auto_map = {"AutoModelForCausalLM": "own.Model"}
    monkeypatch.setattr(AutoModelForCausalLM, "from_config", lambda config, **options: options)
    assert skeleton.from_config(source, torch.float32)["code_revision"] == "abc"


@pytest.fixture
def gpus(monkeypatch):
    """Each GPU's free bytes; None for one that another process holds."""
    free = []

    def info(index):
        if free[index] is None:
            raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
        return free[index], free[index]

    monkeypatch.setattr(torch.cuda, "mem_get_info", info)
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda index: 0)
    return free


def test_a_busy_gpu_is_skipped(gemma_9b, gpus):
    def placed(*gigabytes):
        gpus[:] = [each and each * 10**9 for each in gigabytes]
        return placement.place(find_model(gemma_9b), torch.bfloat16, [*range(len(gpus))], None)

    assert placed(40, None).device == torch.device("cuda", 0)
    assert placed(None, 40).device == torch.device("cuda", 1)
    assert set(placed(16, None, 16).device_map.values()) == {0, 2}
    with pytest.raises(ArithlensError, match="busy"):
        placed(None)


def test_a_memory_limit_holds_for_a_model_that_is_spread(gemma_9b, gpus):
    gpus[:], source = [80 * 10**9] * 2, find_model(gemma_9b)
    spread = placement.place(source, torch.bfloat16, [0, 1], 12 * 10**9)
    assert set(spread.device_map.values()) == {0, 1}
    # The fuller of the two holds at least half of the 18.5 GB.
    assert 10**9 < spread.work_bytes < (12 - 18.4 / 2) * 10**9
    limits = default_limits(skeleton.skeleton(source, torch.bfloat16), spread.work_bytes)
    assert limits.key_value_bytes <= spread.work_bytes / 2


def test_fsdp_is_refused_where_main_memory_cannot_hold_every_processs_copy(gemma_9b, monkeypatch):
    for name, value in {"LOCAL_RANK": "0", "WORLD_SIZE": "16", "LOCAL_WORLD_SIZE": "8"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(memory_budget, "free_memory", lambda place: 100 * 10**9)
    with pytest.raises(ArithlensError, match=r"each of the 8 processes.*18\.5 GB"):
        memory_budget.require_training_room(find_model(gemma_9b), torch.bfloat16, 0, False, 16)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    memory_budget.require_training_room(find_model(gemma_9b), torch.bfloat16, 0, False, 16)


def test_a_model_goes_to_the_one_gpu_that_fits_it(gemma_9b, gpus):
    gpus[:] = [3 * 10**9, 80 * 10**9]
    found = placement.place(find_model(gemma_9b), torch.bfloat16, [0, 1], None)
    assert (found.first, found.device_map) == (1, None)

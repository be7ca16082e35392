import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from families import PROMPTS, relative_error, save
from joblib import Parallel, delayed

import arithlens
from arithlens import ArithlensError
from arithlens.answers.stopping import StopRule
from arithlens.engine.engine import Engine
from arithlens.engine.rows import Row
from arithlens.hooks import capture
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.models.tokens import encode

MANY = [f"{a} - {b} =" for a in range(20) for b in range(20)]


def by_name(folder, dtype="auto"):
    """As a study has it."""
    return LanguageModel(find_model(folder), "cpu", dtype)


@pytest.fixture
def llama(folder_of):
    return by_name(folder_of("llama"))


def captured(model, prompts, **options):
    return observe(model, encode(model.tokenizer, prompts), **options).activations


def written(model, prompts, max_new_tokens=20, stop=StopRule()):
    rows = [Row(tokens, stop=stop) for tokens in encode(model.tokenizer, prompts)]
    seen = observe(model, rows, capture=False, max_new_tokens=max_new_tokens)
    return [continuation.text for continuation in seen.continuations]


def test_a_repeat_makes_no_forward_pass(llama, folder_of, passes):
    first = captured(llama, PROMPTS).values, written(llama, PROMPTS)
    passes.clear()
    again = by_name(folder_of("llama"))
    np.testing.assert_array_equal(captured(again, PROMPTS[::-1]).values, first[0][::-1])
    assert written(again, PROMPTS) == first[1]
    assert passes == []


def test_cache_false_touches_no_disk_and_agrees(llama, cache_folder):
    uncached = captured(llama, PROMPTS, use_disk=False).values
    assert not cache_folder.exists()
    np.testing.assert_array_equal(captured(llama, PROMPTS).values, uncached)


def test_the_cache_is_hardly_larger_than_the_activations(llama, cache_folder):
    size = captured(llama, MANY).values.nbytes
    assert size < sum(file.stat().st_size for file in cache_folder.rglob("*.*")) < 1.02 * size


def test_an_interrupted_capture_resumes(llama, monkeypatch):
    monkeypatch.setattr(capture, "SHARD_ROWS", 100)
    run, calls = Engine.run, []

    def interrupted(engine, rows, *rest):
        calls.append(rows[0])
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run(engine, rows, *rest)

    monkeypatch.setattr(Engine, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        captured(llama, MANY)
    resumed = captured(llama, MANY).values
    assert len(calls) == 5
    assert calls[3] == calls[2]
    assert relative_error(resumed, captured(llama, MANY, use_disk=False).values) < 1e-5


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-9],
        lambda b: b"",
        lambda b: b[:-3] + bytes([b[-3] ^ 1]) + b[-2:],
        lambda b: b[::-1],
    ],
    ids=["truncated", "empty", "one bit", "garbage"],
)
def test_a_damaged_shard_is_recomputed(llama, cache_folder, damage):
    values, texts = captured(llama, PROMPTS).values, written(llama, PROMPTS)
    for shard in cache_folder.rglob("*.safetensors"):
        shard.write_bytes(damage(shard.read_bytes()))
    np.testing.assert_array_equal(captured(llama, PROMPTS).values, values)
    assert written(llama, PROMPTS) == texts


def test_whatever_changes_the_result_misses(tmp_path, passes):
    folder = save(tmp_path / "model")
    model = by_name(folder)
    for request in [
        lambda: captured(model, PROMPTS),
        lambda: observe(model, [Row((3, 4), (0,))]),
        lambda: observe(model, [Row((3, 4), (1,))]),
        lambda: written(model, PROMPTS),
        lambda: written(model, PROMPTS, max_new_tokens=3),
        lambda: written(model, PROMPTS, stop=StopRule(("7",))),
        lambda: captured(by_name(folder, "bfloat16"), PROMPTS),
        lambda: captured(by_name(save(folder, seed=1)), PROMPTS),
    ]:
        passes.clear()
        request()
        assert passes


def test_concurrent_requests_compute_a_shard_once(folder_of, monkeypatch):
    models = [by_name(folder_of("llama")) for _ in range(2)]
    assert models[0].module is not models[1].module
    run, calls, start = Engine.run, [], threading.Barrier(2)
    monkeypatch.setattr(Engine, "run", lambda *args: calls.append(1) or run(*args))

    def request(model):
        start.wait()
        return captured(model, MANY).values

    with ThreadPoolExecutor() as pool:
        np.testing.assert_array_equal(*pool.map(request, models))
    assert len(calls) == 1


def test_two_processes_share_the_cache(llama, folder_of, cache_folder):
    def request(folder, cache):
        import os

        os.environ["ARITHLENS_CACHE"] = cache
        model = LanguageModel(find_model(folder), "cpu")
        return observe(model, encode(model.tokenizer, MANY)).activations.values

    both = Parallel(2)(delayed(request)(folder_of("llama"), str(cache_folder)) for _ in range(2))
    np.testing.assert_array_equal(*both)
    np.testing.assert_array_equal(captured(llama, MANY).values, both[0])
    assert len(list(cache_folder.rglob("*.safetensors"))) == 1


def test_an_unusable_cache_folder_is_explained(llama, cache_folder):
    cache_folder.write_text("a file")
    with pytest.raises(ArithlensError, match="ARITHLENS_CACHE"):
        captured(llama, PROMPTS)


def test_a_loaded_model_neither_reads_nor_writes_the_cache(llama, folder_of, cache_folder, passes):
    cached = captured(llama, PROMPTS).values
    stored = sorted(cache_folder.rglob("*.safetensors"))
    loaded = arithlens.load_model(folder_of("llama"), device="cpu")
    passes.clear()
    np.testing.assert_array_equal(arithlens.capture(loaded, PROMPTS).values, cached)
    assert passes
    arithlens.generate(loaded, MANY[:3])
    assert sorted(cache_folder.rglob("*.safetensors")) == stored


def test_a_loaded_models_large_capture_spills_to_disk_unless_told_not_to(folder_of, monkeypatch):
    loaded = arithlens.load_model(folder_of("llama"), device="cpu")
    spill, spilt = capture.on_disk, []
    monkeypatch.setattr(capture, "SHARD_BYTES", 2**16)
    monkeypatch.setattr(capture, "on_disk", lambda part: spilt.append(part.nbytes) or spill(part))
    in_memory = arithlens.capture(loaded, MANY, cache=False).values
    arithlens.capture(loaded, MANY[:10])
    assert not spilt
    np.testing.assert_array_equal(arithlens.capture(loaded, MANY).values, in_memory)
    assert sum(spilt) == in_memory.nbytes

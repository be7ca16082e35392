import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from families import PROMPTS, relative_error, save
from joblib import Parallel, delayed

import arithlens
from arithlens import ArithlensError
from arithlens.engine.engine import Engine
from arithlens.hooks import capture

MANY = [f"{a} - {b} =" for a in range(20) for b in range(20)]


def test_a_repeat_makes_no_forward_pass(llama, folder_of, passes):
    first = arithlens.capture(llama, PROMPTS).values, arithlens.generate(llama, PROMPTS)
    passes.clear()
    again = arithlens.load_model(folder_of("llama"), device="cpu")
    np.testing.assert_array_equal(arithlens.capture(again, PROMPTS[::-1]).values, first[0][::-1])
    assert arithlens.generate(again, PROMPTS) == first[1]
    assert passes == []


def test_cache_false_touches_no_disk_and_agrees(llama, cache_folder):
    uncached = arithlens.capture(llama, PROMPTS, cache=False).values
    assert not cache_folder.exists()
    np.testing.assert_array_equal(arithlens.capture(llama, PROMPTS).values, uncached)


def test_the_cache_is_hardly_larger_than_the_activations(llama, cache_folder):
    size = arithlens.capture(llama, MANY).values.nbytes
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
        arithlens.capture(llama, MANY)
    resumed = arithlens.capture(llama, MANY).values
    assert len(calls) == 5
    assert calls[3] == calls[2]
    assert relative_error(resumed, arithlens.capture(llama, MANY, cache=False).values) < 1e-5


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
    values, texts = arithlens.capture(llama, PROMPTS).values, arithlens.generate(llama, PROMPTS)
    for shard in cache_folder.rglob("*.safetensors"):
        shard.write_bytes(damage(shard.read_bytes()))
    np.testing.assert_array_equal(arithlens.capture(llama, PROMPTS).values, values)
    assert arithlens.generate(llama, PROMPTS) == texts


def test_whatever_changes_the_result_misses(tmp_path, passes):
    folder = save(tmp_path / "model")
    model = arithlens.load_model(folder)

    def edited():
        with torch.no_grad():
            model.hf_model.model.layers[0].mlp.down_proj.weight.mul_(2)
        return model

    for request in [
        lambda: arithlens.capture(model, PROMPTS),
        lambda: arithlens.capture(model, PROMPTS, positions=[0]),
        lambda: arithlens.generate(model, PROMPTS),
        lambda: arithlens.generate(model, PROMPTS, max_new_tokens=3),
        lambda: arithlens.generate(model, PROMPTS, stop="7"),
        lambda: arithlens.capture(arithlens.load_model(folder, dtype="bfloat16"), PROMPTS),
        lambda: arithlens.capture(edited(), PROMPTS),
        lambda: arithlens.capture(arithlens.load_model(save(folder, seed=1)), PROMPTS),
    ]:
        passes.clear()
        request()
        assert passes


def test_concurrent_requests_compute_a_shard_once(folder_of, monkeypatch):
    models = [arithlens.load_model(folder_of("llama")) for _ in range(2)]
    run, calls, start = Engine.run, [], threading.Barrier(2)
    monkeypatch.setattr(Engine, "run", lambda *args: calls.append(1) or run(*args))

    def request(model):
        start.wait()
        return arithlens.capture(model, MANY).values

    with ThreadPoolExecutor() as pool:
        np.testing.assert_array_equal(*pool.map(request, models))
    assert len(calls) == 1


def test_two_processes_share_the_cache(llama, folder_of, cache_folder):
    def request(folder, cache):
        import os

        os.environ["ARITHLENS_CACHE"] = cache
        return arithlens.capture(arithlens.load_model(folder, device="cpu"), MANY).values

    both = Parallel(2)(delayed(request)(folder_of("llama"), str(cache_folder)) for _ in range(2))
    np.testing.assert_array_equal(*both)
    np.testing.assert_array_equal(arithlens.capture(llama, MANY).values, both[0])
    assert len(list(cache_folder.rglob("*.safetensors"))) == 1


def test_an_unusable_cache_folder_is_explained(llama, cache_folder):
    cache_folder.write_text("a file")
    with pytest.raises(ArithlensError, match="ARITHLENS_CACHE"):
        arithlens.capture(llama, PROMPTS)


def test_weights_edited_through_data_neither_read_nor_write_the_cache(llama, folder_of):
    intact = arithlens.capture(llama, PROMPTS).values
    llama.hf_model.model.layers[0].mlp.down_proj.weight.data.zero_()
    assert relative_error(arithlens.capture(llama, PROMPTS).values, intact) > 0.01
    edited = arithlens.capture(llama, MANY).values
    assert (
        relative_error(
            arithlens.capture(arithlens.load_model(folder_of("llama")), MANY).values, edited
        )
        > 0.01
    )

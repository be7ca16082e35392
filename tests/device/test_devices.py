"""What stands in for a GPU where there is none."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("gpu")


def test_every_kind_of_work_runs_on_a_strict_second_device():
    command = [sys.executable, "-m", "pytest", "-q", "tests/device/checks.py"]
    environment = os.environ | {"ARITHLENS_TEST_DEVICE": "strict"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


def test_the_gpu_benchmark_agrees_with_transformer_lens_on_a_small_shape(gpu_check, monkeypatch):
    shape = {"num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
    shape |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 128}
    monkeypatch.setattr(gpu_check, "NEW_TOKENS", 2)
    rows = gpu_check.compare(shape | {"initializer_range": 0.3}, "cpu", torch.float32, rounds=1)
    assert [row[0] for row in rows] == ["Capture", "Decoding", "Patching"]
    capture, decoding, patching = (row[-1].split()[0] for row in rows)
    assert (float(capture) < 1e-4, decoding, float(patching) < 1e-4) == (True, "0%", True)
    assert gpu_check.as_table(rows).count("\n") == 4


def test_without_a_gpu_the_check_says_so_and_fails(gpu_check, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gpu.py"])
    with pytest.raises(SystemExit, match="No GPU"):
        gpu_check.main()

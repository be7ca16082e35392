"""What stands in for a GPU where there is none."""

import importlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import stages
import torch
from stand_ins import GEMMA, LLAMA

from arithlens.datasets.formats import BOXED_FORMATS
from arithlens.models.source import find_model
from arithlens.studies.sign.settings import SignSettings
from arithlens.tasks.subset import Subset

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


def test_the_engines_benchmark_agrees_with_transformer_lens_on_a_small_shape(monkeypatch):
    gpu_engine = importlib.import_module("gpu_engine")
    shape = {"num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
    shape |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 128}
    monkeypatch.setattr(gpu_engine, "NEW_TOKENS", 2)
    rows = gpu_engine.compare(shape | {"initializer_range": 0.3}, "cpu", torch.float32, rounds=1)
    assert [row[0] for row in rows] == ["Capture", "Decoding", "Patching"]
    capture, decoding, patching = (row[-1].split()[0] for row in rows)
    assert (float(capture) < 1e-4, decoding, float(patching) < 1e-4) == (True, "0%", True)
    assert gpu_engine.as_table(rows).count("\n") == 4


def thin(stand_in):
    shape = {"num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
    shape |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 2000}
    return replace(stand_in, shape=shape)


@pytest.mark.parametrize(
    ("stand_in", "pieces", "prompts"),
    [(GEMMA, ["1", "2", "3", "4"], 450), (LLAMA, ["123", "4"], 10_000)],
)
def test_a_stand_in_has_its_models_digits_and_prompts(tmp_path, stand_in, pieces, prompts):
    thin(stand_in).write(tmp_path / "model", "cpu", "float32")
    source = find_model(str(tmp_path / "model"))
    assert len(source.tokenizer) == 2000
    assert source.tokenizer.tokenize("{-1234") == ["{-", *pieces]
    pairs = Subset.draw(source, None, SignSettings().pairs, seed=0)
    assert len(pairs.operands) * len(BOXED_FORMATS) == prompts


@pytest.mark.usefixtures("no_figures")
def test_the_check_times_every_stage_of_each_command(gpu_check, monkeypatch, capsys):
    quick = {
        "sign": "--subset 0-3 --template 1 --folds 2 --max-new-tokens 2 --probe mass-mean",
        "circuit": "--pairs 8 --component mlp",
        "algorithm": "--pairs 200 --updates 1 --rank 1 --tokens last",
    }

    def in_this_process(arguments, as_if_able, folder):
        by_stage = stages.by_stage([*arguments, *quick[arguments[0]].split()], as_if_able)
        return gpu_check.Timing(sum(stage["seconds"] for stage in by_stage.values()), 0, by_stage)

    monkeypatch.setattr(gpu_check, "timed", in_this_process)
    (gemma, on_gemma), _ = gpu_check.commands(thin(GEMMA), thin(LLAMA))
    assert gpu_check.time_commands(gemma, on_gemma, "cpu", "float32")
    tables = capsys.readouterr().out
    assert "The goal of 60 s" in tables
    expected = [*stages.SILENT_STAGES.values(), "Testing random sets", "Erasing", "The same search"]
    assert [name for name in expected if f"| {name}" not in tables] == []


def test_without_a_gpu_the_check_says_so_and_fails(gpu_check, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gpu.py"])
    with pytest.raises(SystemExit, match="No GPU"):
        gpu_check.main()

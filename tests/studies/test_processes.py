"""Several processes: torchrun, Slurm, and a job per GPU."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from little_memory import run_with_a_small_second_device
from safetensors.numpy import load_file

import arithlens
from arithlens.runs.slurm import Queue
from arithlens.studies.calls import run_study
from arithlens.studies.finetune.settings import FinetuneSettings
from arithlens.training.processes import launch

# Batches of 16, 16 and 1, with answers of two lengths: halves differ in tokens, and one is empty.
SMALL = {"rule": "a-b", "train_size": 33, "test_size": 10, "batch_size": 16, "epochs": 2}
GRID = "--model tiny-1x16 --train-size 32 --test-size 8 --epochs 1 --device cpu --out run"
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


def torchrun(line):
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
    launcher += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 -m arithlens"
    command = [sys.executable, *launcher.split(), *line.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def assert_same_training(run, expected):
    weights = [load_file(next(each.path.glob("model/*.safetensors"))) for each in (run, expected)]
    for name, values in weights[1].items():
        # Adam magnifies the rounding of a gradient near zero. One step moves a weight by the rate.
        rate = expected.info["recipe"]["learning_rate"]
        np.testing.assert_allclose(weights[0][name], values, atol=rate / 20)
    losses = [each.metrics.query("metric == 'loss'").value for each in (run, expected)]
    np.testing.assert_allclose(*losses, atol=1e-3)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    "where",
    [
        "--device cpu",
        pytest.param("--device cuda", marks=needs_two_gpus),
        pytest.param("--device cuda --fsdp", marks=needs_two_gpus),
    ],
)
def test_two_processes_match_one(where):
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SMALL.items())
    options += " --warmup-steps 0 --keep-checkpoints"
    done = torchrun(f"finetune --model tiny {options} {where} --out two --json")
    assert done.returncode == 0, done.stderr
    one = arithlens.finetune(
        model="tiny", warmup_steps=0, device=where.split()[1], out="one", **SMALL
    )
    assert len(json.loads(done.stdout)) == len(one.metrics)
    assert done.stderr.count("Epoch 2") == 1
    assert_same_training(arithlens.Run.open("two"), one)
    untrained = arithlens.load_model("tiny", device="cpu").hf_model.state_dict()
    for name, values in load_file("two/epochs/0/model.safetensors").items():
        np.testing.assert_array_equal(values, untrained[name])


@pytest.mark.usefixtures("no_figures")
def test_a_job_with_several_processes_trains_an_adapter_as_one_does(folder_of):
    options = SMALL | {"model": folder_of("llama"), "lora_rank": 2, "device": "cpu"}
    options["keep_checkpoints"] = True
    launch(run_study, FinetuneSettings(out="two", **options), 2)
    assert_same_training(arithlens.Run.open("two"), arithlens.finetune(out="one", **options))
    start = load_file("two/epochs/0/adapter_model.safetensors")
    assert {values.any() for name, values in start.items() if "lora_B" in name} == {False}


@pytest.mark.usefixtures("no_figures")
def test_several_processes_supervise_as_one_does_though_one_must_split_its_batches():
    options = SMALL | {"model": "tiny", "supervise": "subtraction", "optimizer": "adamw"}
    options |= {"device": "cpu", "warmup_steps": 0}
    launch(run_with_a_small_second_device, FinetuneSettings(out="two", **options), 2)
    assert_same_training(arithlens.Run.open("two"), arithlens.finetune(out="one", **options))


def test_what_cannot_run_in_several_processes_says_so(cli, monkeypatch):
    assert "--fsdp needs several GPUs" in cli("finetune --model tiny --fsdp --device cpu").stderr
    for name, value in {"LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert "Only probe finetune runs under torchrun" in cli("positions").stderr


def drained():
    deadline = time.monotonic() + 300
    while Queue(Path("run")).waiting():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def submitted():
    return json.loads(Path("run/slurm/submitted.json").read_text())


@pytest.mark.usefixtures("slurm")
def test_a_grid_is_one_array_and_only_unfinished_jobs_are_resubmitted(cli):
    line = f"perturb rules --rule a+b+1 {GRID} --slurm --time 5"
    first = cli(f"{line} --partition paused")
    assert first.exit_code == 0
    assert "Run the same command again" in first.stderr
    held = submitted()
    (done, done_id), (lost, lost_id) = held.items()
    assert done_id.partition("_")[0] == lost_id.partition("_")[0]
    assert cli(f"{line} --json").stdout == "[]\n"
    assert submitted() == held
    assert "scancel" in cli(f"{line} --overwrite").stderr

    subprocess.run(["scancel", lost_id], check=True)
    subprocess.run(["scontrol", "update", f"JobId={done_id}", "Partition=main"], check=True)
    drained()
    assert "not been collected" in cli(f"{line} --overwrite").stderr
    partial = cli(f"{line} --partition main")
    assert f"{lost} ended unfinished" in partial.stderr
    assert "1 Slurm jobs had not finished" in partial.stdout
    assert submitted()[done] == done_id
    assert submitted()[lost] != lost_id
    drained()
    assert cli(line).exit_code == 0
    run = arithlens.Run.open("run")
    assert run.info["status"] == "complete"
    assert not list(run.path.rglob("*.pkl"))
    cli(f"perturb rules --rule a+b+1 {GRID} --jobs 1 --out here")
    assert run.metrics.equals(arithlens.Run.open("here").metrics)


@pytest.mark.usefixtures("slurm")
def test_a_job_shares_its_array_task_with_the_one_that_it_continues(cli):
    line = f"diagnostics --diagnostic lattice --diagnostic-size 20 {GRID} --slurm"
    assert "Slurm refused" in cli(f"{line} --partition absent").stderr
    assert cli(f"{line} --partition paused").exit_code == 0
    assert (len(submitted()), len(set(submitted().values()))) == (4, 3)
    script = next(Path("run/slurm").glob("*submission.sh")).read_text()
    assert "--time=4:00:00" in script
    assert "--gres" not in script
    subprocess.run(["scancel", "--me"], check=True)
    drained()
    first = Path("run/jobs", next(iter(submitted())))
    first.mkdir(parents=True)
    info = {"format": 1, "command": "finetune", "settings": {}, "status": "diverged"}
    info["versions"] = {"arithlens": arithlens.__version__}
    (first / "run.json").write_text(json.dumps(info))
    before = submitted()
    cli(f"{line} --partition paused")
    assert [name for name, id_ in submitted().items() if id_ == before[name]] == [first.name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gpus 1", "need --slurm"),
        ("--slurm --time soon", "--time takes"),
        ("--slurm --partition 'a b'", "not the name"),
        ("--slurm --fsdp", "several GPUs"),
    ],
)
def test_bad_slurm_options(cli, options, message):
    assert message in cli(f"addition {options}").stderr

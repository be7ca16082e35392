"""Real processes that are killed, interrupted, crowded or out of disk.

A kill during training is tested with the other fine-tunes.
"""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import arithlens
from arithlens.hooks.capture import observe

SIGN = (
    "sign --model tiny --subset 0-39 --template 1 --template 2 --probe mass-mean --max-new-tokens 3"
)
SIGN += " --skip-control shuffled,transfer"
GRID = (
    "perturb rules --rule a+b+1,a+b+2 --model tiny-1x16 --train-size 320 --test-size 10 --epochs 4"
)


@contextmanager
def stopped_at(line, *marks):
    """A command in its own process group, frozen once each of `marks` has appeared."""
    command = [sys.executable, "-m", "arithlens", *line.split(), "--out", "run"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            while not all(any(Path().glob(mark)) for mark in marks):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            os.killpg(process.pid, signal.SIGSTOP)
            assert arithlens.Run.open("run").info["status"] == "running"
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def assert_resumes_to_the_uninterrupted_result(cli, line, monkeypatch):
    resumed = cli(f"{line} --out run")
    assert resumed.exit_code == 0, resumed.stderr
    monkeypatch.setenv("ARITHLENS_CACHE", "fresh")
    cli(f"{line} --out whole")
    run, whole = map(arithlens.Run.open, ("run", "whole"))
    assert run.metrics.equals(whole.metrics)
    assert run.predictions.drop(columns="probe_scores", errors="ignore").equals(
        whole.predictions.drop(columns="probe_scores", errors="ignore")
    )
    assert not list(Path("run").rglob("*.partial"))
    return resumed.stderr


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextmanager
def files_no_larger_than(size):
    """Writes past `size` fail part-way, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.usefixtures("no_figures")
def test_sigkill_during_capture_and_a_second_command_meanwhile(cli, monkeypatch):
    with stopped_at(SIGN, "cache/generations/*.safetensors"):
        assert len(list(Path("cache/generations").glob("*.safetensors"))) < 7
        before = contents("run")
        for line in (f"{SIGN} --out run", f"{SIGN} --overwrite --out run", "report run"):
            assert "Another command is writing" in cli(line).stderr
        assert contents("run") == before
    assert_resumes_to_the_uninterrupted_result(cli, SIGN, monkeypatch)


@pytest.mark.usefixtures("no_figures")
def test_sigkill_during_a_grid(cli, monkeypatch):
    with stopped_at(f"{GRID} --jobs 1", "run/jobs/02-*/history.json"):
        first = contents(next(Path("run/jobs").glob("01-*")))
    assert "2 jobs" in assert_resumes_to_the_uninterrupted_result(
        cli, f"{GRID} --jobs 1", monkeypatch
    )
    assert contents(next(Path("run/jobs").glob("01-*"))) == first


def test_ctrl_c_ends_a_grid_and_its_workers_cleanly():
    with stopped_at(f"{GRID} --jobs 2", "run/jobs/*/history.json") as process:
        os.killpg(process.pid, signal.SIGINT)
        os.killpg(process.pid, signal.SIGCONT)
        # This returns only once every process that holds the pipe has gone.
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert said.endswith("Interrupted. The same command goes on from here.\n")
    assert "Traceback" not in said


@pytest.mark.parametrize(
    ("line", "size", "message"),
    [
        (SIGN, 20_000, "Free some space"),
        ("finetune --model tiny --train-size 64 --test-size 8 --epochs 1", 100_000, "may be full"),
        ("finetune --model tiny --train-size 64 --test-size 8 --epochs 1", 800_000, "may be full"),
    ],
    ids=["cache", "weights", "optimiser"],
)
@pytest.mark.usefixtures("no_figures")
def test_a_full_disk_is_explained_and_the_command_then_resumes(
    cli, monkeypatch, line, size, message
):
    with files_no_larger_than(size):
        failed = cli(f"{line} --out run")
    assert failed.exit_code == 1
    assert message in failed.stderr
    assert_resumes_to_the_uninterrupted_result(cli, line, monkeypatch)


def test_a_full_or_read_only_disk_leaves_earlier_results_whole(cli, monkeypatch):
    cli("entropy --rule a+b --out run")
    before = contents("run")
    with files_no_larger_than(1000):
        assert "Free some space" in cli("report run").stderr

    def refuse(path, *args, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    # File modes would not stop root.
    monkeypatch.setattr(Path, "write_bytes", refuse)
    refusal = cli("entropy --rule a-b --overwrite --out run").stderr
    assert "run.json: Read-only file system" in refusal
    assert contents("run") == before


def test_probe_cache_shows_and_clears_only_its_own_files(cli, llama, cache_folder):
    assert "holds 0 bytes" in cli("cache").stdout
    acts = observe(llama._model, [(3, 4, 5)]).activations.values
    (cache_folder / "activations/mine.safetensors").write_text("keep")
    (stored,) = cache_folder.glob("activations/" + "[0-9a-f]" * 32 + ".safetensors")
    assert json.loads(cli("cache --clear --dry-run --json").stdout)[0] == {
        "kind": "activations",
        "bytes": stored.stat().st_size,
    }
    assert "Cleared" in cli("cache --clear").stdout
    assert [path.name for path in contents(cache_folder)] == ["mine.safetensors"]
    assert (observe(llama._model, [(3, 4, 5)]).activations.values == acts).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("finetune --digits 31", "from 1 to 30"),
        ("finetune --train-size 1000001", "1,000,000"),
        ("addition --cell-size 1001", "1,000"),
        ("sign --subset 0-9999999999999999", "15 digits"),
        ("lens --pairs 10001", "10,000"),
        ("eval --shots 51", "from 0 to 50"),
        ("steer --model tiny --subset 0-999 --pairs 10000", "limit is 2,000,000"),
        ("sign --template '{equation}" + "x" * 10_000 + "'", "10,000 characters"),
        ("sign --model tiny --template '{equation}" + "x" * 3000 + "'", "context length"),
    ],
    ids=lambda text: text[:30],
)
def test_input_past_a_limit_is_refused_before_any_work(cli, passes, line, message):
    assert message in cli(line).stderr
    assert not passes
    assert not Path("runs").exists()


def test_an_enormous_prompt_is_refused_untokenised(llama):
    with pytest.raises(arithlens.ArithlensError, match="limit is 5,000,000"):
        arithlens.capture(llama, ["1" * 10**8])


def test_a_grid_whose_extension_was_interrupted_still_reports(cli, monkeypatch):
    line = "perturb formats --rule a+b --format natural --model tiny-1x16 --digits 1"
    line += " --epochs 1 --out run"
    cli(line)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("arithlens.studies.common.grids.dispatch.run_jobs", interrupt)
    assert cli(f"{line} --seeds 2").exit_code == 130
    assert "1 seed" in cli("report run").stdout
    assert "Leave out --overwrite" in cli(f"{line} --overwrite").stderr


def test_running_out_of_main_memory_is_one_message(cli, monkeypatch):
    monkeypatch.setattr("arithlens.studies.entropy.run.label_space", lambda *_: torch.empty(2**50))
    assert "Out of memory" in cli("entropy").stderr

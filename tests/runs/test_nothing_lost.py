"""Replacing a run, and reading one whose files were cut short."""

import json
import shutil
from pathlib import Path

import pytest

import arithlens
from arithlens import ArithlensError, Run
from arithlens.runs import successor
from arithlens.training import train

SMALL = "--model tiny-1x16 --train-size 64 --test-size 4 --epochs 2 --device cpu --out run"
pytestmark = pytest.mark.usefixtures("no_figures")


def contents(folder="run"):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.name != ".lock"}


@pytest.fixture
def finetuned(cli):
    assert cli(f"finetune {SMALL}").exit_code == 0
    return contents()


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_a_successor_that_diverges_leaves_the_run_as_it_was(cli, finetuned):
    assert "diverged" in cli(f"finetune {SMALL} --learning-rate 1e12 --overwrite").stderr
    assert contents() == finetuned


def test_an_interrupted_successor_resumes_and_only_then_replaces_the_run(cli, finetuned):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "export_model", interrupt)
        assert cli(f"finetune {SMALL} --seed 1 --overwrite").exit_code == 130
    assert contents().items() > finetuned.items()
    assert "already complete" in cli(f"finetune {SMALL}").stderr
    assert "then replace the run" in cli(f"finetune {SMALL} --seed 1 --dry-run").stderr
    resumed = cli(f"finetune {SMALL} --seed 1")
    assert "Training" not in resumed.stderr
    assert resumed.stdout.endswith("--model run\n")
    assert Run.open("run").info["settings"]["seed"] == 1
    assert set(contents()) == set(finetuned)
    assert contents()[Path("run/model/model.safetensors")] not in finetuned.values()


@pytest.mark.parametrize("moves", range(4))
def test_a_replacement_that_is_killed_half_way_is_finished_by_the_next_command(moves):
    arithlens.entropy(rules=["a+b"], out="run")
    Path("run/history.json").write_text("[]")
    rename, done = Path.rename, []

    def limited(path, target):
        return interrupt() if len(done) == moves else done.append(rename(path, target))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(successor.Path, "rename", limited)
        arithlens.entropy(rules=["a*b"], out="run", overwrite=True)
    assert Run.open("run").info["status"] == "running"
    assert set(arithlens.entropy(rules=["a*b"], out="run").metrics.rule) == {"a*b"}
    assert {path.name for path in contents()} == {"run.json", "metrics.csv", "predictions.jsonl"}


def test_a_grid_replaces_a_run_only_when_every_job_is_done(cli, finetuned):
    line = f"diagnostics --diagnostic lattice --diagnostic-size 10 --jobs 1 {SMALL}"
    fit, calls = train._fit, []

    def fail_once(*arguments):
        calls.append(1)
        if len(calls) == 1:
            raise OSError("a node was lost")
        fit(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "_fit", fail_once)
        assert "The earlier run stays in run" in cli(f"{line} --overwrite").stderr
    assert contents().items() > finetuned.items()
    assert cli(line).exit_code == 0
    assert not Path("run/model").exists()
    assert not [path for path, content in contents().items() if b".successor" in content]
    began = [Run.open(job).info["model"]["location"] for job in Path("run/jobs").iterdir()]
    assert [Path(place).is_dir() for place in began if place != "tiny-1x16"] == [True]


def test_a_damaged_successor_does_not_block_overwriting():
    arithlens.entropy(rules=["a+b"], out="run")
    Path("run/.successor").mkdir()
    Path("run/.successor/run.json").write_text("{")
    assert set(arithlens.entropy(rules=["a*b"], out="run", overwrite=True).metrics.rule) == {"a*b"}


def test_a_command_never_overwrites_its_own_input(cli):
    Path("rows.csv").write_text("prompt,label\n" + "".join(f"{i},{i % 2}\n" for i in range(20)))
    options = "--model tiny-1x16 --probe mass-mean --skip-control shuffled,tokens --out run"
    assert cli(f"custom rows.csv {options}").exit_code == 0
    before = contents()
    Path("link.jsonl").symlink_to("run/predictions.jsonl")
    for name in ("run/predictions.jsonl", "link.jsonl"):
        assert "would delete the input" in cli(f"custom {name} {options} --overwrite").stderr
    assert contents() == before
    shutil.copy("rows.csv", "run/mine.csv")
    assert cli(f"custom run/mine.csv {options} --overwrite").exit_code == 0
    assert Path("run/mine.csv").exists()


def cut(file, at_a_line=False):
    content = Path(file).read_bytes()
    end = content.index(b"\n", len(content) // 2) + 1 if at_a_line else len(content) // 2
    Path(file).write_bytes(content[:end])


def test_every_stored_file_that_is_cut_short_is_named(cli, finetuned):
    names = Run.open("run").info["sizes"]
    assert {"metrics.csv", "split.json", "history.json", "model/model.safetensors"} < set(names)
    for name in names:
        file = Path("run", name)
        cut(file, at_a_line=file.suffix in (".csv", ".jsonl"))
        lines = [f"finetune {SMALL}", "report run"] + ["sign --model run"] * ("model/" in name)
        for result in map(cli, lines):
            assert result.exit_code == 1
            assert f"{file} is damaged or incomplete" in result.stderr
        file.write_bytes(finetuned[file])
    cut("run/metrics.csv", at_a_line=True)
    with pytest.raises(ArithlensError, match=r"metrics\.csv"):
        Run.open("run").metrics  # noqa: B018
    assert cli(f"finetune {SMALL} --overwrite").exit_code == 0


@pytest.mark.parametrize("name", ["metrics.csv", "predictions.jsonl", "model/model.safetensors"])
def test_a_run_without_sizes_opens_and_shows_what_damage_it_can(cli, finetuned, name):
    info = Run.open("run").info
    del info["sizes"]
    Path("run/run.json").write_text(json.dumps(info))
    assert cli(f"finetune {SMALL}").exit_code == 0
    Path("run", name).write_bytes(finetuned[Path("run", name)][:-40])
    assert f"{name} is damaged" in cli(f"finetune {SMALL}").stderr


def test_tables_with_windows_line_endings_are_whole(finetuned):
    expected = Run.open("run").metrics
    Path("run/metrics.csv").write_bytes(finetuned[Path("run/metrics.csv")].replace(b"\n", b"\r\n"))
    assert Run.open("run").metrics.equals(expected)


def test_a_checkpoint_that_is_cut_short_is_named(cli):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "export_model", interrupt)
        cli(f"finetune {SMALL}")
    cut("run/checkpoints/checkpoint-2/optimizer.pt")
    assert "optimizer.pt is damaged" in cli(f"finetune {SMALL}").stderr

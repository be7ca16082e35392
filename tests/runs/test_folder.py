import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import arithlens
from arithlens import ArithlensError, Run
from arithlens.runs import tables
from arithlens.runs.claim import claim
from arithlens.stats.metrics import Estimate
from arithlens.studies.entropy.settings import EntropySettings
from arithlens.studies.sign.settings import SignSettings


@pytest.fixture
def run():
    return arithlens.entropy(rules=["a+b"], out="run")


def test_a_run_has_its_files_and_can_be_moved(run):
    assert (run.info["format"], list(run.info)[-1], run.info["status"]) == (1, "status", "complete")
    assert {"report.html", "figures/entropy.png", "figures/entropy.pdf"} < set(run.info["files"])
    expected = run.metrics
    assert list(expected.columns[:5]) == ["metric", "value", "low", "high", "n"]
    assert Run.open(shutil.move("run", "moved")).metrics.equals(expected)


def test_the_same_command_redoes_only_a_run_with_missing_files(run):
    written = Path("run/metrics.csv").stat().st_mtime_ns
    arithlens.entropy(rules=["a + b"], out="run")
    assert Path("run/metrics.csv").stat().st_mtime_ns == written
    Path("run/figures/entropy.png").unlink()
    arithlens.entropy(rules=["a+b"], out="run")
    assert Path("run/figures/entropy.png").exists()


def test_other_settings_are_refused_unless_overwriting(run):
    Path("run/notes.txt").write_text("mine")
    with pytest.raises(ArithlensError, match=r"--digits was 2, now 1.*--overwrite"):
        arithlens.entropy(rules=["a+b"], digits=1, out="run")
    with pytest.raises(ArithlensError, match="made by probe entropy"):
        arithlens.subgroups(out="run")
    assert Run.open("run").info == run.info
    arithlens.subgroups(out="run", overwrite=True)
    assert not Path("run/figures/entropy.png").exists()
    assert Path("run/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["metrics.csv", "run.json"])
def test_a_folder_that_is_not_a_run_is_never_cleared(name):
    Path("mine").mkdir()
    Path("mine", name).write_text("{}")
    with pytest.raises(ArithlensError, match=r"not (a|an arithlens) run"):
        arithlens.entropy(out="mine", overwrite=True)
    assert Path("mine", name).read_text() == "{}"


def test_a_second_writer_is_turned_away():
    with (
        claim(EntropySettings(out="run"), []),
        pytest.raises(ArithlensError, match="Another command"),
    ):
        arithlens.entropy(out="run")


def test_a_newer_format_asks_for_an_upgrade(run):
    Path("run/run.json").write_text(json.dumps(run.info | {"format": 2}))
    with pytest.raises(ArithlensError, match="Upgrade"):
        Run.open("run")


def test_default_folders_tell_settings_apart():
    assert (
        SignSettings().folder()
        == SignSettings(device="cpu").folder()
        == Path("runs/sign-smollm2-135m")
    )
    assert SignSettings(subset="multi").folder() == Path("runs/sign-smollm2-135m-subset-multi")
    assert EntropySettings(rules=("a+b",)).folder() != EntropySettings(rules=("a*b",)).folder()
    assert SignSettings(model="../x").folder().parent == Path("runs")


def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path):
    texts = ["-a+b", "=1+1", "'=quoted", "@x", "007", "NA", "a,b\nc", "plain", "x\r=2+2"]
    tables.write_metrics(tmp_path / "m.csv", [Estimate(-1.5).named("x", rule=t) for t in texts])
    with (tmp_path / "m.csv").open(newline="") as file:
        cells = list(csv.DictReader(file))
    assert not any(row["rule"][0] in "-=@" for row in cells)
    assert len(cells) == len(texts)
    assert cells[0]["value"] == "-1.5"
    assert list(tables.read_metrics(tmp_path / "m.csv").rule) == texts


def test_long_answers_read_back_exactly(tmp_path):
    rows = [{"expected": 10**40 + 1, "parsed": 2**60 + 1}, {"expected": 1, "parsed": None}]
    tables.write_predictions(tmp_path / "p.jsonl", rows)
    assert tables.records(tables.read_predictions(tmp_path / "p.jsonl")) == rows


def test_a_new_column_of_numbers_reads_back_as_numbers(tmp_path):
    rows = [Estimate(0.5).named("power", period=2.5, block=3, name="7"), Estimate(1).named("gap")]
    numbers = tables.write_metrics(tmp_path / "metrics.csv", rows)
    first = tables.read_metrics(tmp_path / "metrics.csv", numbers).iloc[0]
    assert (first.period, first.block, first["name"]) == (2.5, 3, "7")


def test_saved_tensors_are_part_of_the_run_and_go_with_it():
    with claim(EntropySettings(out="run"), []) as writer:
        writer.save("bases", first=np.eye(2))
        writer.finish("complete")
    Path("run/mine.safetensors").write_text("mine")
    assert "bases.safetensors" in Run.open("run").info["files"]
    arithlens.subgroups(out="run", overwrite=True)
    assert [path.name for path in Path("run").glob("*.safetensors")] == ["mine.safetensors"]

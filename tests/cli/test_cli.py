import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import arithlens
from arithlens import ArithlensError, Run
from arithlens.cli.main import probe


@pytest.mark.parametrize("command", [[], ["sign"], ["perturb", "rules"]])
def test_help_imports_nothing_heavy(command):
    line = [sys.executable, "-X", "importtime", "-m", "arithlens", *command, "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "pandas", "matplotlib"}


def test_help_lists_every_command_with_a_whole_summary(cli):
    lines = cli("--help").stdout.splitlines()
    for name in probe.commands:
        (line,) = (line for line in lines if line.startswith(f"  {name} "))
        assert line.endswith(".")
        assert not line.endswith("...")


def test_help_shows_every_option_with_the_studys_own_first(cli):
    shown = cli("finetune --help").stdout
    assert all(f"\n  {param.opts[0]}" in shown for param in probe.commands["finetune"].params)
    places = [shown.index(f"\n  --{flag}") for flag in ("model", "rule", "epochs", "dtype", "out")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("st", ["plain,steer"]),
        ("perturb r", ["plain,rules"]),
        ("sign --model gpt", ["plain,gpt2"]),
        ("eval --model runs/", ["dir,runs/"]),
        ("sign --skip-control shuffled,tr", ["plain,shuffled,transfer"]),
    ],
)
def test_shell_completion(typed, offered):
    asked = {"COMP_WORDS": f"probe {typed}", "COMP_CWORD": str(len(typed.split()))}
    asked["_PROBE_COMPLETE"] = "bash_complete"
    assert CliRunner().invoke(probe, env=asked, prog_name="probe").stdout.split() == offered


def test_a_finetune_says_how_to_use_its_model(cli, subtractor):
    assert f"--model {subtractor.path}" in cli(f"report {subtractor.path}").stdout


def test_results_go_to_stdout_and_progress_to_stderr(cli, folder_of):
    line = (
        f"sign --model {folder_of('llama')} --subset 0-4 --skip-control shuffled,operands --out run"
    )
    result = cli(line)
    assert "Random weights" in result.stdout
    assert "Controls not run: operands, shuffled" in result.stdout
    assert "Fitting probes" in result.stderr
    assert "Fitting probes" not in result.stdout
    rows = json.loads(cli(f"{line} --json --device cpu").stdout, parse_constant=pytest.fail)
    assert [row["metric"] for row in rows] == list(pd.read_csv("run/metrics.csv").metric)


def test_the_stored_command_reproduces_the_run(cli):
    first = arithlens.subgroups(rule="-a + b", inputs=["b1", "A1"], output=["sign"], out="first")
    assert cli(first.info["command_line"].removeprefix("probe ") + " --out second").exit_code == 0
    assert Run.open("second").metrics.equals(first.metrics)


def test_a_dry_run_shows_the_work_and_writes_nothing(cli):
    result = cli("sign --dry-run")
    assert "14,850" in result.stdout
    assert "### 0 - 1 = \\boxed{" in result.stdout
    assert not Path("runs").exists()


def test_a_dry_run_says_what_would_become_of_the_folder(cli):
    line = "entropy --digits 1 --out run"
    assert "would write run" in cli(f"{line} --dry-run").stderr
    cli(line)
    assert "would resume run" in cli(f"{line} --dry-run").stderr
    assert "would replace" in cli(f"{line} --dry-run --overwrite").stderr
    assert "refused. run holds a different run" in cli(f"{line} --seed 1 --dry-run").stderr
    assert "refused. run/figures is not a run" in cli("entropy --out run/figures --dry-run").stderr


def test_a_repeated_option_that_takes_one_value_is_pointed_out(cli):
    done = cli("entropy --digits 2 --digits 1 --rule a+b --rule a-b --dry-run --json")
    assert [job["digits"] for job in json.loads(done.stdout)] == [1, 1]
    assert "--digits takes one value" in done.stderr
    assert "--rule" not in done.stderr


@pytest.mark.parametrize("slashes", [("", "/"), ("/", "")])
def test_a_trailing_slash_on_the_model_is_the_same_run(cli, folder_of, slashes):
    for slash in slashes:
        assert cli(f"tokens --model {folder_of('llama')}{slash}").exit_code == 0
    assert len(list(Path("runs").iterdir())) == 1


def test_a_faulty_file_is_refused_before_the_slow_imports():
    Path("own.csv").write_text("question,label\n1,2\n")
    line = [sys.executable, "-X", "importtime", "-m", "arithlens", "custom", "own.csv"]
    errors = subprocess.run(line, capture_output=True, text=True, check=False).stderr
    assert "no column 'prompt'" in errors
    assert "torch" not in errors


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sign --model gema-2-9b", "Did you mean"),
        ("sign --subset 9-0", "smaller first"),
        ("sign --model tiny --subset 0-2", "5 folds need"),
        ("sign --model tiny --chat", "no chat template"),
        ("sign --seed -1", "--seed must be from 0"),
        ("sign --skip-control probe", "is not one of"),
        ("entropy --rule 'a**b'", "is not a rule"),
        ("entropy --rule 'a//(b-50)'", "divides by zero"),
        ("entropy --digits 1000", "--digits must be from 1 to 30"),
        ("entropy --out /dev/null/run", "Not a directory"),
        ("subgroups --inputs A3", "It has A1, A2, B1, B2"),
        ("subgroups --digits 9", "--inputs"),
        ("finetune --model tiny --method lora", "--method full"),
        ("finetune --model tiny --train-size 7000", "too large"),
        ("finetune --model tiny --learning-rate nan", "--learning-rate must be"),
        ("finetune --model tiny --report-to nowhere", "no such Trainer logger"),
        ("finetune --model tiny --rule a+b --train-on lattice", "Partial products are defined"),
        ("finetune --epochs 2 --steps 5", "not both"),
        ("positions --digits 2,3", "too large"),
        ("perturb rules --rule a+b --rule 'a%(a-b)'", "divides by zero"),
    ],
)
def test_a_mistake_gives_one_message_and_no_run(cli, line, message):
    result = cli(line)
    assert result.exit_code != 0
    assert message in result.stderr
    assert result.stdout == ""
    assert not Path("runs").exists()


def test_python_calls_check_their_settings_too():
    with pytest.raises(ArithlensError, match="--probe must be one of"):
        arithlens.sign(probe="forest")
    with pytest.raises(ArithlensError, match="--digits takes"):
        arithlens.entropy(digits=2.5)


def test_a_console_that_is_not_utf8_still_gets_its_result():
    line = ["finetune", "--model", "tiny", "--dry-run"]
    assert "=" in CliRunner(charset="ascii").invoke(probe, line, catch_exceptions=False).stdout

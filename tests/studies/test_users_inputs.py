"""A user's own columns, readouts and names of steps."""

import json
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import arithlens
from arithlens import ArithlensError

PAIRS = pd.DataFrame(
    [(f"{x}{d}=", f"{x}{d + 3}=", d, d + 3, x) for x in "xy" for d in range(3)],
    columns=["base", "source", "answer", "source_answer", "group"],
)
NAMES = {
    "base": "Clean",
    "source": "corrupted",
    "answer": "right",
    "source_answer": "wrong",
    "group": "letter",
}
RENAMED = PAIRS.rename(columns=NAMES)
QUICK = {"model": "tiny-1x16", "components": "mlp"}
pytestmark = pytest.mark.usefixtures("no_figures")


def test_the_columns_of_pairs_can_be_named(cli):
    usual = arithlens.circuit(PAIRS, **QUICK)
    assert usual.info["groups"] == 2
    assert arithlens.circuit(RENAMED, out="frame", **NAMES, **QUICK).metrics.equals(usual.metrics)

    Path("pairs.json").write_text(json.dumps({"prompts": RENAMED.to_dict("records")}))
    flags = " ".join(f"--{name.replace('_', '-')} {column}" for name, column in NAMES.items())
    line = f"circuit pairs.json --model tiny-1x16 --component mlp --out run {flags}"
    assert cli(line).exit_code == 0
    run = arithlens.Run.open("run")
    assert run.metrics.equals(usual.metrics)
    again = shlex.join([*shlex.split(run.info["command_line"])[1:], "--out", "run"])
    assert "already complete" in cli(again).stderr
    assert "--base was Clean" in cli(f"{line} --base corrupted --source clean").stderr


@pytest.mark.parametrize("task", ["pairs.csv", "pairs.json", "pairs.jsonl", "frame"])
def test_other_columns_are_listed_with_the_options_that_name_them(task):
    RENAMED.to_csv("pairs.csv", index=False)
    RENAMED.to_json("pairs.json", orient="records")
    RENAMED.to_json("pairs.jsonl", orient="records", lines=True)
    with pytest.raises(ArithlensError, match=r"'clean', 'corrupted', .* with (--base|base=)"):
        arithlens.circuit(RENAMED if task == "frame" else task, **QUICK)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("a+b", {"base": "clean"}, "--base names a column of a file"),
        (PAIRS, {"source": "Base"}, "both given the column 'base'"),
        (PAIRS, {"group": "item"}, "needs one column 'item'"),
        (PAIRS, {"answer": "right", "readout": lambda logits: 0}, "needs one column 'right'"),
    ],
)
def test_a_column_option_that_cannot_apply_is_refused(task, options, message):
    with pytest.raises(ArithlensError, match=message):
        arithlens.circuit(task, **options, **QUICK)


def test_a_second_argument_gets_the_pair_even_if_it_has_a_default():
    def readout(logits, pair=None, *, scale=1):
        return 0 * logits[:, 0] + scale * pair.answer

    run = arithlens.circuit(PAIRS, readout=partial(readout, scale=2), **QUICK)
    assert list(run.predictions.readout) == list(2 * PAIRS.answer)


@pytest.mark.parametrize(
    ("readout", "message"),
    [
        (lambda logits: None, "readout returned None"),
        (lambda logits: "high", "readout returned a str"),
        (lambda logits: {"gap": logits[:, 0]}, "readout returned a dict"),
        (lambda logits: logits.max(-1), "one number for each row"),
        (lambda: 0, r"their pair, and not \(\)"),
        (lambda logits, *, token: 0, r"and not \(logits, \*, token\)"),
        (torch.mean, "Wrap it"),
    ],
)
def test_a_faulty_readout_is_told_its_fault(readout, message):
    with pytest.raises(ArithlensError, match=message):
        arithlens.circuit(PAIRS, readout=readout, **QUICK)


def stored(run):
    return b"".join(file.read_bytes() for file in run.path.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("options", "kept"),
    [({}, ["Prompt", "label", "group"]), ({"group": "item"}, ["Prompt", "label", "item"])],
)
def test_a_run_keeps_only_the_columns_that_it_used(options, kept):
    numbers = np.arange(12)
    frame = pd.DataFrame(
        {
            "email": "ada@example.org",
            "Prompt": [f"{n}+1=" for n in numbers],
            "label": numbers % 2,
            "group": numbers // 2,
            "item": numbers // 3,
        }
    )
    run = arithlens.custom(frame, model="tiny-1x16", probe="mass-mean", folds=2, **options)
    pd.testing.assert_frame_equal(pd.read_json(run.path / "rows.jsonl", lines=True), frame[kept])
    assert b"example.org" not in stored(run)


def test_a_circuit_keeps_no_column_that_only_its_readout_saw():
    pairs = PAIRS.assign(email="ada@example.org")
    run = arithlens.circuit(pairs, readout=lambda logits, pair: logits[:, len(pair.email)], **QUICK)
    assert b"example.org" not in stored(run)


def test_a_step_may_have_a_name_that_its_file_uses_too(adder):
    steps = """
        name = A2 + B2
        self = name // 10
        __metadata__ = A1 + B1
        answer = 10 * (__metadata__ + self) + name % 10
    """
    small = {"pairs": 200, "layers": 1, "ranks": 2, "updates": 1, "tokens": "last"}
    run = arithlens.algorithm(steps, model=adder, **small)
    for step in ("name", "self", "__metadata__"):
        basis = arithlens.load_subspace(run, step).basis
        np.testing.assert_allclose(basis.T @ basis, np.eye(2), atol=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("finetune --model tiny --supervise addition", "Pass --rule 'a+b'"),
        ("finetune --model tiny --supervise ''", "--supervise is empty"),
        ("finetune --model tiny --supervise lattice --digits 6", "up to --digits 5"),
        ("algorithm '' --model tiny", "STEPS is empty"),
        ("algorithm lattice --model tiny --digits 6", "up to --digits 5"),
    ],
)
def test_an_error_about_an_algorithm_names_the_option(cli, line, message):
    done = cli(line)
    assert message in " ".join(done.stderr.split())
    assert done.exit_code and not Path("runs").exists()

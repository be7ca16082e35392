"""What was released keeps working. `released/` holds its interface, and a run of every command."""

import inspect
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import arithlens
from arithlens.cli.main import probe
from arithlens.studies.circuit.shown import pooled
from arithlens.studies.registry import summary_of

RELEASED = Path(__file__).parent / "released"
INTERFACE = json.loads((RELEASED / "interface.json").read_bytes())
# Those of a trained adder cannot be repeated, since its weights are not stored.
STUDIES = [
    path for path in sorted(RELEASED.glob("*/")) if not path.name.startswith(("report", "adder"))
]


@pytest.mark.parametrize(
    ("name", "flags"), INTERFACE["flags"].items(), ids=list(INTERFACE["flags"])
)
def test_every_flag_remains(name, flags):
    command = probe
    for word in name.split():
        command = command.commands[word]
    assert set(flags.split()) <= {o for p in command.params for o in (*p.opts, *p.secondary_opts)}


@pytest.mark.parametrize(
    ("name", "arguments"), INTERFACE["calls"].items(), ids=list(INTERFACE["calls"])
)
def test_every_argument_remains_in_its_place_and_with_its_default(name, arguments):
    now = {
        p.name + ("" if p.default is p.empty else "=" + repr(p.default).replace(" ", "")): p.kind
        for p in inspect.signature(getattr(arithlens, name)).parameters.values()
    }
    by_place, by_name = map(str.split, f" {arguments} ".split(" * "))
    assert list(now)[: len(by_place)] == by_place
    assert inspect.Parameter.KEYWORD_ONLY not in [now[each] for each in by_place]
    assert set(by_name) <= set(now)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("stored", STUDIES, ids=lambda path: path.name[:12])
def test_a_stored_runs_command_resumes_in_the_same_folder(cli, stored):
    shutil.copy(RELEASED / "own.csv", ".")
    run = arithlens.Run.open(shutil.copytree(stored, Path("runs") / stored.name))
    metrics, predictions = run.metrics, run.predictions
    # Its weights and figures are not stored here, so the command does its work again.
    words = shlex.split(run.info["command_line"])[1:] + ["--jobs", "1"] * ("seeds" in run.info)
    assert cli(shlex.join(words)).exit_code == 0
    assert list(Path("runs").iterdir()) == [run.path]
    again = arithlens.Run.open(run.path)
    assert set(again.metrics) >= set(metrics)
    assert set(again.predictions) >= set(predictions)
    # A release may add kinds of metric, but no rows to a kind that a program selects. The
    # corrections in CHANGELOG.md gave a circuit its places, and took away false peaks.
    now = pooled(again) if run.info["command"] == "circuit" else again.metrics
    kinds = metrics.metric[metrics.metric != "peak"]
    assert list(now.metric[now.metric.isin(kinds)]) == list(kinds)
    # Elsewhere, training or a tie can turn another machine's rounding into a different score.
    if run.info["command"] in ("entropy", "subgroups", "tokens", "eval", "patch"):
        is_widened = run.info["command"] == "patch"
        same = metrics.drop(columns=["low", "high"]) if is_widened else metrics
        pd.testing.assert_frame_equal(again.metrics[list(same)], same, atol=1e-5)
    if run.info["command"] != "circuit":
        assert list(again.predictions.get("prompt", ())) == list(predictions.get("prompt", ()))


def test_an_algorithm_run_of_0_4_calls_its_score_a_first_tokens():
    run = arithlens.Run.open(RELEASED / "adder-algorithm")
    assert len(run.metrics) == len((run.path / "metrics.csv").read_bytes().splitlines()) - 1
    summary = summary_of(run)
    assert summary.headline.startswith("This run scored only the first changed token")
    assert "First token follows" in summary.tables[0].header
    assert "Interchange accuracy" not in str(summary.tables)
    compared = arithlens.make_report(run, shutil.copytree(run.path, "copy"))
    assert "First-token accuracy: carry0" in set(compared.metrics.measure)


def test_a_subspace_of_0_4_is_still_an_intervention():
    carry = arithlens.load_subspace(RELEASED / "adder-algorithm", "carry0")
    stored = load_file(RELEASED / "adder-algorithm/subspaces.safetensors")["carry0"]
    np.testing.assert_array_equal(carry.basis, stored)
    model = arithlens.load_model("tiny")
    source = arithlens.capture(model, ["21+13=4"], positions=[carry.position]).layer(carry.layer)
    by_hand = [arithlens.Patch(carry.layer, source[0, 0], carry.position, subspace=carry.basis)]
    patched = (
        arithlens.capture(model, ["47+38=5"], interventions=patches).values
        for patches in (by_hand, carry.patches(model, "21+13=430"))
    )
    np.testing.assert_allclose(*patched, atol=1e-5)


def test_a_circuit_of_0_4_does_not_claim_that_the_model_does_a_rule():
    run = arithlens.Run.open(RELEASED / "adder-circuit")
    assert (run.info["settings"]["task"], run.info["verdict"]) == ("a+b+10", "does")
    assert summary_of(run).headline.startswith("This run tested one token's choice")


def test_a_stored_run_says_that_it_predates_the_corrections():
    for stored in STUDIES:
        run = arithlens.Run.open(stored)
        is_flagged = "repeat it with --overwrite" in " ".join(summary_of(run).caveats)
        is_old = "sizes" not in run.info
        assert is_flagged == (
            is_old and run.info["command"] not in ("entropy", "subgroups", "tokens")
        )


@pytest.mark.usefixtures("no_figures")
def test_a_finished_run_with_corrected_scores_is_measured_again_and_kept_until_then(
    cli, monkeypatch
):
    (stored,) = RELEASED.glob("sign-*")
    folder = shutil.copytree(stored, Path("runs") / stored.name)
    info = json.loads((folder / "run.json").read_bytes())
    info["files"] = ["metrics.csv", "predictions.jsonl"]
    (folder / "run.json").write_text(json.dumps(info), encoding="utf-8")
    line = info["command_line"].removeprefix("probe ")
    assert "would measure the run" in cli(f"{line} --dry-run").output

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("arithlens.studies.study.write_predictions", interrupt)
        assert "since been corrected" in cli(line).stderr
    assert arithlens.Run.open(folder).metrics.equals(arithlens.Run.open(stored).metrics)
    assert cli(line).exit_code == 0
    assert arithlens.Run.open(folder).info["versions"]["arithlens"] == arithlens.__version__
    assert "already complete" in cli(line).stderr

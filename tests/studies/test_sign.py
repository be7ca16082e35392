import gc
import json
import re
import shutil
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from families import save, tokenizer_with
from safetensors.numpy import load_file

import arithlens
from arithlens import ArithlensError
from arithlens.models import loading, weights
from arithlens.report.summary import one, select
from arithlens.studies.common.subtraction.settings import CONTROLS
from arithlens.studies.registry import summary_of

BARE = {"subset": "0-4", "skip_controls": CONTROLS, "max_new_tokens": 2}


@pytest.fixture(scope="module")
def run(folder_of, tmp_path_factory):
    return arithlens.sign(
        model=folder_of("llama"), magnitude=True, out=tmp_path_factory.mktemp("sign")
    )


def test_every_series_is_scored_at_every_layer(run):
    for metric in ("accuracy", "auroc"):
        rows = select(run.metrics, metric)
        assert set(rows.series) == {"probe", "both_forms", *CONTROLS}
        assert all(list(each.layer) == [0, 1, 2, 3] for _, each in rows.groupby("series"))
        assert ((rows.low <= rows.value) & (rows.value <= rows.high)).all()
    assert one(run.metrics, "accuracy", series="probe", layer=0).value == 0.5
    assert one(run.metrics, "accuracy", series="operands", layer=3).value > 0.85
    assert one(run.metrics, "near_tie_accuracy", series="probe", layer=3).n == 90
    assert one(run.metrics, "magnitude_r2", series="random_weights", layer=3).n == 450


def test_predictions_and_saved_probes_reproduce_the_metrics(run, folder_of):
    rows = run.predictions
    assert len(rows) == 450
    assert (rows.expected == rows.a - rows.b).all()
    stored = np.array(rows.probe_scores.tolist())[:, -1]
    accuracy = one(run.metrics, "accuracy", series="probe", layer=3).value
    assert ((stored > 0) == (rows.expected < 0)).mean() == pytest.approx(accuracy)
    probes = load_file(run.path / "probes.safetensors")
    acts = arithlens.capture(arithlens.load_model(folder_of("llama")), rows.prompt).layer(3)
    scores = (acts * probes["weight"][3, rows.fold]).sum(1) + probes["bias"][3, rows.fold]
    np.testing.assert_allclose(scores, stored, atol=2e-3)


def test_a_model_that_subtracts_holds_the_sign_and_says_it(subtractor):
    run = arithlens.sign(model=str(subtractor.path))
    assert one(run.metrics, "accuracy", series="probe", layer=3).value > 0.97
    assert one(run.metrics, "accuracy", series="shuffled", layer=3).value == pytest.approx(
        0.5, abs=0.1
    )
    assert one(run.metrics, "sign_accuracy", case="a<b").value > 0.95
    assert run.predictions.prompt.str.fullmatch(r"\d\d-\d\d=").all()
    trained = json.loads((subtractor.path / "split.json").read_text())["train"]
    assert not set(zip(run.predictions.a, run.predictions.b, strict=True)) & set(
        map(tuple, trained)
    )
    (warning,) = run.info["warnings"]
    assert "-b + a are new to it" in warning
    assert "is decodable" in summary_of(run).findings[0]


def test_a_repeat_elsewhere_loads_no_weights_and_one_model_lives_at_a_time(folder_of, monkeypatch):
    loaded = []

    def watched(load, *args):
        gc.collect()
        assert all(module() is None for module in loaded)
        module = load(*args)
        loaded.append(weakref.ref(module))
        return module

    for home, name in ((loading, "load_weights"), (weights, "random_model")):
        monkeypatch.setattr(home, name, partial(watched, getattr(home, name)))
    first, second = (arithlens.sign(model=folder_of("gpt2"), subset="0-4", out=out) for out in "ab")
    assert len(loaded) == 2
    assert first.metrics.equals(second.metrics)


def test_skipped_controls_and_a_leaky_split_are_flagged(folder_of):
    run = arithlens.sign(model=folder_of("llama"), split="row", probe="mass-mean", **BARE)
    assert set(select(run.metrics, "accuracy").series) == {"probe"}
    page = (run.path / "report.html").read_text()
    assert "Controls not run: operands, random_weights, shuffled, transfer" in page
    assert "Scores leak" in page


def test_a_merged_token_boundary_that_is_left_literal_is_warned_of(run, tmp_path, capsys):
    model = save(tmp_path / "merging", tokenizer=tokenizer_with(("{", "-")))
    (warning,) = arithlens.sign(model=model, boundary="literal", **BARE).info["warnings"]
    assert "negative answer (50 prompts)" in warning
    assert warning in capsys.readouterr().err
    assert run.info["warnings"] == []


def test_a_chat_model_answers_in_its_own_turn(tmp_path):
    template = "{% for m in messages %}[{{ m.content }}]{% endfor %}A:"
    model = save(tmp_path / "chat", tokenizer=tokenizer_with(chat_template=template))
    with pytest.raises(arithlens.ArithlensError, match="Pass --chat or --no-chat"):
        arithlens.sign(model=model, **BARE)
    in_chat = arithlens.sign(model=model, chat=True, **BARE)
    assert in_chat.predictions.prompt[0] == "[### 0 - 1 =]A:\\boxed{"
    assert arithlens.sign(model=model, chat=False, **BARE).predictions.prompt[0].startswith("###")


def test_a_name_stays_text_and_new_weights_are_not_resumed(folder_of):
    name = "<b>$x^{$[red]"
    shutil.copytree(folder_of("llama"), name)
    arithlens.sign(model=name, out="run", **BARE)
    page = Path("run/report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;$x^{$[red]" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    save(name, seed=1)
    with pytest.raises(ArithlensError, match="weights of --model differ"):
        arithlens.sign(model=name, out="run", **BARE)


def test_a_dry_run_shows_the_warnings_that_need_no_weights(cli):
    assert "tiny is untrained" in cli("sign --model tiny --dry-run").stderr


def test_unread_answers_are_counted_for_each_boundary():
    options = {"subset": "0-4", "templates": "plain", "probe": "mass-mean", "max_new_tokens": 2}
    run = arithlens.sign(model="tiny-1x16", boundary="both", **options)
    unread = [text for text in summary_of(run).caveats if "unparsed" in text]
    assert [text.partition(":")[0] for text in unread] == ["literal", "healed"]
    assert all("of 20)" in text for text in unread)


def test_a_range_gives_a_fine_tuned_model_only_pairs_that_it_never_saw(subtractor):
    run = arithlens.sign(model=subtractor.path, **BARE | {"subset": "10-99", "pairs": 30})
    trained = json.loads((subtractor.path / "split.json").read_bytes())["train"]
    asked = set(zip(run.predictions.a, run.predictions.b, strict=True))
    assert len(asked) == 60
    assert asked.isdisjoint(map(tuple, trained))
    with pytest.raises(arithlens.ArithlensError, match="was trained on all but"):
        arithlens.sign(model=subtractor.path, subset="10-13")

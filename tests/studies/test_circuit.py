import json
import shlex
from pathlib import Path

import families
import layout
import matplotlib as mpl
import numpy as np
import pandas as pd
import plain_hooks
import pytest
import torch

import arithlens
from arithlens import ArithlensError
from arithlens.report.style import STYLE
from arithlens.report.summary import one, select
from arithlens.runs.stored import saved_arrays
from arithlens.sites import Site
from arithlens.studies.circuit.shown import circuits_of, pooled
from arithlens.studies.registry import report_of, summary_of

EVERY = ["resid", "attn", "mlp", "head", "neuron"]
PAIRS = pd.DataFrame(
    [(f"{x}{d}=", f"{x}{(d + 3) % 10}=", d, (d + 3) % 10) for x in "xy" for d in range(6)],
    columns=["base", "source", "answer", "source_answer"],
)
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    return families.copier(tmp_path_factory.mktemp("copier"))


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr("arithlens.models.loading.LanguageModel.module", None)


@pytest.mark.parametrize("effect", ["total", "direct"])
def test_the_head_that_copies_is_found_and_the_rest_are_zero(copier, effect):
    run = arithlens.circuit(PAIRS, model=copier, effect=effect)
    shares = select(run.metrics, "share_of_gap")
    is_it = (shares.component == "head") & (shares.block == 1) & (shares["index"] == 2)
    assert len(shares) == 3 * 4 + 3
    assert shares.value[is_it].item() == pytest.approx(1, abs=1e-4)
    assert shares.value[~is_it].abs().max() < 1e-5
    kept = select(run.metrics, "faithfulness").set_index(["series", "size"]).value
    assert (kept["top", 0], kept["top", 1]) == pytest.approx((0, 1), abs=1e-4)
    assert kept["random", 1] < 0.5
    headline = summary_of(run).headline
    assert headline.startswith("The model does the task")
    assert headline.endswith("go through head 1.2 (100.0%).")
    patterns = saved_arrays(run, "patterns")
    assert patterns["heads"][0].tolist() == [1, 2]
    np.testing.assert_allclose(patterns["attention"][0, -1], 1 / 3, atol=1e-5)


def test_a_map_by_position_follows_the_digit_to_the_last_token(copier):
    run = arithlens.circuit(PAIRS, model=copier, components=["resid", "head"], tokens="each")
    stream = select(run.metrics, "share_of_gap", component="resid")
    grid = stream.pivot_table("value", "block", "position")
    assert list(grid) == [1, 2]
    np.testing.assert_allclose(grid, [[1, 0], [1, 0], [0, 1], [0, 1]], atol=1e-4)
    assert run.info["tokens"] == ["{x}", "{0}", "="]


@pytest.mark.parametrize("task", ["sign", "a+b", "table"])
def test_an_untrained_model_does_not_do_the_task_and_gets_no_shares(task):
    run = arithlens.circuit(PAIRS if task == "table" else task, model="tiny")
    assert summary_of(run).headline.startswith("The model does not do the task:")
    assert not {"share_of_gap", "faithfulness"} & set(run.metrics.metric)
    assert len(select(pooled(run), "effect")) == 15


@pytest.mark.parametrize("task", ["sign", "a-b"])
def test_a_trained_model_is_tested_on_pairs_that_it_never_saw(subtractor, task):
    run = arithlens.circuit(task, model=subtractor.path, pairs=20, components=["attn", "mlp"])
    assert run.info["verdict"] == "does"
    assert one(pooled(run), "faithfulness", series="top", size=6).value == pytest.approx(1)
    trained = {
        f"{a}-{b}=" for a, b in json.loads((subtractor.path / "split.json").read_bytes())["train"]
    }
    assert len(run.predictions) == 20 * len(circuits_of(run))
    assert not trained & {*run.predictions.prompt, *run.predictions.source}
    assert not run.info["warnings"]


def test_effects_are_taken_where_the_answers_first_differ(llama):
    pairs = pd.DataFrame([("3+9=", "4+9=", "12", "13")], columns=PAIRS.columns)
    run = arithlens.circuit(pairs, model=llama, components="mlp")
    base, source, (two, three) = map(llama.tokenizer.encode, ("3+9=1", "4+9=1", "23"))
    with torch.no_grad():
        clean, (other, given) = (
            plain_hooks.run(llama.hf_model, base)[0],
            plain_hooks.run(llama.hf_model, source),
        )
    logits, _ = plain_hooks.patched(llama.hf_model, base, [Site(1, slice(None), "mlp")], given)
    for found, moved in (
        (one(run.metrics, "effect", block=1), logits),
        (one(run.metrics, "gap"), other),
    ):
        assert found.value == pytest.approx(
            float((moved - clean)[two] - (moved - clean)[three]), abs=1e-4
        )
    assert summary_of(run).headline.startswith("One group of pairs cannot show")


def test_estimates_are_checked_against_exact_effects(subtractor):
    asked = {"model": subtractor.path, "pairs": 8, "components": ["head", "neuron"]}
    exact, estimated = (
        arithlens.circuit("sign", effect=e, **asked) for e in ("total", "attribution")
    )
    by_site = ["block", "index"]
    checked = select(estimated.metrics, "checked_effect", component="head").set_index(by_site).value
    expected = select(exact.metrics, "effect", component="head").set_index(by_site).value
    assert len(checked) == 10
    np.testing.assert_allclose(checked, expected[checked.index], atol=1e-4)
    neurons = select(exact.metrics, "effect", component="neuron")
    assert set(neurons.series) == {"attribution"}
    np.testing.assert_allclose(
        saved_arrays(exact, "neurons")["effect"].ravel(), neurons.value, atol=1e-5
    )
    assert 0 < one(exact.metrics, "attribution_error", component="neuron").value < 1
    assert "also measured exactly" in " ".join(summary_of(exact).findings)


def test_a_users_readout_gets_the_logits_and_perhaps_its_pair(copier):
    model = arithlens.load_model(copier)
    ids = model.tokenizer.convert_tokens_to_ids(list("0123456789"))
    pairs = PAIRS.rename(columns={"answer": "own", "source_answer": "other"})

    def difference(logits, pair):
        return logits[:, ids[pair.own]] - logits[:, ids[pair.other]]

    usual, own = (
        arithlens.circuit(PAIRS, model=model),
        arithlens.circuit(pairs, model=model, readout=difference),
    )
    np.testing.assert_allclose(
        *(select(r.metrics, "effect").value for r in (usual, own)), atol=1e-4
    )
    zeros = arithlens.circuit(pairs[:1], model=model, readout=lambda logits: logits[:, ids[0]])
    assert zeros.path != own.path
    assert one(zeros.metrics, "effect", block=1, index=2).value == pytest.approx(
        -zeros.predictions.readout[0]
    )


@pytest.mark.parametrize(
    ("readout", "effect", "message"),
    [
        (lambda logits: logits.mean(), "total", "one number for each row"),
        (lambda logits: logits[:, 0] / 0, "total", "infinite or NaN value for finite"),
        (lambda logits: logits.argmax(-1), "attribution", "needs a readout with a gradient"),
        (lambda logits, pair, more: 0, "total", "the logits and their pair"),
        ("logit_diff", "total", "is a function"),
    ],
)
def test_a_bad_readout_is_explained(llama, readout, effect, message):
    with pytest.raises(ArithlensError, match=message):
        arithlens.circuit(PAIRS, model=llama, readout=readout, effect=effect)


def test_a_loaded_model_is_used_as_it_is_and_never_taken_for_another(copier, monkeypatch):
    model = arithlens.load_model(copier)
    monkeypatch.setattr("arithlens.models.loading.load_weights", None)
    first = arithlens.circuit(PAIRS, model=model)
    assert (first.info["command_line"], arithlens.circuit(PAIRS, model=model).path) == (
        "",
        first.path,
    )
    assert not model._is_rewired()
    assert arithlens.circuit(PAIRS[:5], model=model).info["pairs"] == 5
    with model.hooks(fwd_hooks=[("blocks.1.hook_attn_out", lambda x, hook: 0 * x)]):
        assert arithlens.circuit(PAIRS, model=model).info["verdict"] == "no"
    model.hf_model.lm_head.weight.data *= 2
    doubled = arithlens.circuit(PAIRS, model=model)
    assert one(doubled.metrics, "gap").value == pytest.approx(2 * one(first.metrics, "gap").value)
    with pytest.raises(ArithlensError, match="holds a different run"):
        arithlens.circuit(PAIRS, model=model, out=first.path)
    with pytest.raises(ArithlensError, match="give dtype to load_model"):
        arithlens.circuit(PAIRS, model=model, dtype="bfloat16")
    page = arithlens.make_report(first).path / "report.html"
    assert "No command repeats this" in page.read_text(encoding="utf-8")
    assert summary_of(arithlens.make_report(first, doubled)).commands_before == ["", ""]


def test_a_file_gives_the_tables_result_and_its_command_repeats_it(cli, copier):
    PAIRS.rename(columns=str.upper).to_csv("pairs.csv", sep=";", index=False, encoding="utf-8-sig")
    assert cli(f"circuit pairs.csv --model {copier} --tokens last --out run").exit_code == 0
    run = arithlens.Run.open("run")
    assert run.metrics.equals(arithlens.circuit(PAIRS, model=copier, tokens="last").metrics)
    again = shlex.join([*shlex.split(run.info["command_line"])[1:], "--out", "run"])
    assert "already complete" in cli(again).stderr
    PAIRS[1:].to_csv("pairs.csv")
    assert "TASK has changed" in cli(again).stderr


def changed(**cells):
    return PAIRS.astype(object).assign(
        **{name: [*PAIRS[name][:-1], cell] for name, cell in cells.items()}
    )


@pytest.mark.usefixtures("no_weights")
@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        (PAIRS.drop(columns="source_answer"), {}, "column 'source_answer'"),
        (PAIRS[:0], {}, "must have from 1 to"),
        (changed(answer=8), {}, "row 1[13]: answer and source_answer are both '8'"),
        (changed(base=None), {}, "row 1[13]: 'base' is missing"),
        (changed(answer=81), {}, "row 1[13], no one token decides"),
        (changed(base="y55="), {}, "base has 4 tokens and the source has 3.*--tokens last"),
        (changed(base="y55=", source="y88="), {"tokens": "each"}, "prompts of one length"),
        (changed(base="y" * 3000), {"tokens": "last"}, "base in row 1[13] has 3000 tokens"),
        (PAIRS, {"shots": 2}, "--shots is only for sign and for rules"),
    ],
)
def test_bad_pairs_are_refused_before_any_weights_load(pairs, options, message, as_file):
    pairs.to_csv("pairs.csv", index=False)
    with pytest.raises(ArithlensError, match=message):
        arithlens.circuit("pairs.csv" if as_file else pairs, model="tiny", **options)
    assert not Path("runs").exists()


@pytest.mark.usefixtures("no_weights")
def test_a_space_after_each_comma_is_not_taken_for_part_of_a_prompt():
    Path("pairs.csv").write_text(PAIRS.to_csv(index=False).replace(",", ", "), encoding="utf-8")
    with pytest.raises(ArithlensError, match="as if one followed each comma"):
        arithlens.circuit("pairs.csv", model="tiny", tokens="last")


@pytest.mark.usefixtures("no_weights")
@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("sing", {}, "TASK is sign, greater-than, a file or a rule"),
        ("pairs.csv", {}, "pairs.csv is not a file"),
        ([("a", "b")], {}, "not a list"),
        ("greater-than", {}, "splits a year into two tokens"),
        ("a-a+b-b", {}, "No two of these prompts"),
        ("sign", {"template": "1,2"}, "one template"),
        ("sign", {"tokens": "each", "effect": "direct"}, "only the last token has"),
        ("sign", {"model": "mamba"}, "no component head"),
        ("sign", {"model": torch.nn.Linear(1, 1)}, "not a Linear"),
    ],
)
def test_a_bad_task_is_refused_before_any_weights_load(folder_of, task, options, message):
    if options.get("model") == "mamba":
        options = {"model": folder_of("mamba")}
    with pytest.raises(ArithlensError, match=message):
        arithlens.circuit(task, **{"model": "tiny"} | options)


def test_a_model_with_no_heads_still_has_a_stream(folder_of):
    run = arithlens.circuit(PAIRS, model=folder_of("mamba"), components="resid", tokens="last")
    assert one(run.metrics, "effect", block=3).value == pytest.approx(
        one(run.metrics, "gap").value, abs=1e-4
    )


def test_gpt2s_greater_than_goes_through_its_last_mlps():
    run = arithlens.circuit("greater-than", model="gpt2", effect="direct", pairs=12)
    assert one(run.metrics, "base_readout").value > 0.7
    top = select(run.metrics, "effect").nsmallest(3, "value")
    assert (set(top.component), set(top.block)) == ({"mlp"}, {9, 10, 11})
    assert all(p.startswith("<|endoftext|> The ") for p in run.predictions.prompt)


@pytest.mark.parametrize(
    "options",
    [
        {"components": EVERY, "effect": "attribution", "shots": 3},
        {"components": EVERY[:4], "tokens": "each", "ablation": "mean"},
    ],
    ids=["all tokens", "each token"],
)
def test_every_figure_is_laid_out(subtractor, options):
    run = arithlens.circuit("sign", model=subtractor.path, pairs=8, **options)
    with mpl.rc_context(STYLE):
        found = {each.name: [*layout.faults(each.figure)] for each in report_of(run).draw(run)}
    assert {"heads", "patterns"} < set(found)
    assert not any(found.values()), found
    assert all(
        len(row) == len(table.header) for table in summary_of(run).tables for row in table.rows
    )

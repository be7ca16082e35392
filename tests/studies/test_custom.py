import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from families import save, tokenizer_with

import arithlens
from arithlens import ArithlensError
from arithlens.report.summary import one, select
from arithlens.studies.calls import run_study
from arithlens.studies.custom.settings import CustomSettings
from arithlens.studies.registry import summary_of

ROWS = pd.DataFrame(
    [(f"{a} then {b}", a, b) for a in range(40) for b in range(4)] * 2, columns=["prompt", "a", "b"]
)
LABELS = {
    "two": np.where(ROWS.b < 2, "low", "=high"),
    "many": ROWS.b,
    "number": ROWS.b * 0.5,
}


@pytest.mark.parametrize("kind", LABELS)
def test_each_kind_of_label_is_swept_and_its_probe_scores_new_prompts(llama, folder_of, kind):
    ROWS.assign(label=LABELS[kind]).to_csv("rows.csv", index=False)
    run = arithlens.custom("rows.csv", model=folder_of("llama"))
    metric = "r2" if kind == "number" else "accuracy"
    last = select(run.metrics, metric, layer=3).set_index("series").value
    assert set(last.index) == {"probe", "tokens", "random_weights", "shuffled", "majority"}
    assert last["probe"] > last["majority"] + 0.3
    assert last["shuffled"] < last["majority"] + 0.1
    assert run.predictions.groupby("prompt").fold.nunique().max() == 1
    assert "no group column" in (run.path / "report.html").read_text()
    new = arithlens.apply_probe(run.path, llama, ["77 then 0", "78 then 3"], layer=0)
    expected = {
        "two": ["low", "=high"],
        "many": [0, 3],
        "number": pytest.approx([0, 1.5], abs=0.01),
    }
    assert new.label.tolist() == expected[kind]
    with pytest.raises(ArithlensError, match="other weights"):
        arithlens.apply_probe(run, arithlens.load_model("tiny"), ["1"])


@pytest.mark.usefixtures("no_figures")
def test_groups_and_identical_prompts_are_both_kept_whole_and_an_edit_is_noticed(cli):
    table = ROWS.assign(y=LABELS["many"], item=ROWS.a + 100 * (ROWS.index >= 160))
    table.to_csv("rows.tsv", sep="\t", index=False)
    line = "custom rows.tsv --label y --group item --model tiny --skip-control tokens --out run"
    assert cli(line).exit_code == 0
    run = arithlens.Run.open("run")
    assert run.info["groups"] == 40
    assert run.predictions.groupby(ROWS.a).fold.nunique().max() == 1
    assert run.info["command_line"].startswith("probe custom rows.tsv --model tiny")
    table[1:].to_csv("rows.tsv", sep="\t", index=False)
    assert "FILE has changed" in cli(line).stderr


@pytest.mark.usefixtures("no_figures")
def test_chat_prompts_equal_those_written_out_and_the_saved_probe_follows(tmp_path):
    template = "{{ bos_token }}{% for m in messages %}[{{ m.content }}]{% endfor %}A:"
    model = save(tmp_path / "chat", tokenizer=tokenizer_with(bos=True, chat_template=template))
    rows = ROWS.assign(label=LABELS["two"])
    rows.to_csv("bare.csv", index=False)
    rows.assign(prompt="[" + rows.prompt + "]A:").to_csv("written.csv", index=False)
    chat = arithlens.custom("bare.csv", model=model, chat=True)
    written = arithlens.custom("written.csv", model=model)
    pd.testing.assert_frame_equal(chat.metrics, written.metrics)
    loaded = arithlens.load_model(model)
    assert arithlens.apply_probe(chat, loaded, "77 then 0").score[0] == pytest.approx(
        arithlens.apply_probe(written, loaded, "[77 then 0]A:").score[0]
    )
    with pytest.raises(ArithlensError, match="no chat template"):
        arithlens.custom("bare.csv", model="tiny", chat=True)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1\nb,1", "only one value"),
        ("a,0\nb,1\na,0\nb,1\na,0\nb,1", "Too few groups: 5 folds need 5, and there are 2"),
        ("a,0\nb,0\nc,0\nd,0\ne,0\nf,1", "class '1' is in only one"),
        ("a,0\n" + "b" * 3000 + ",1", "The prompt in row 3 has 3000 tokens"),
    ],
    ids=range(4),
)
def test_bad_data_is_refused_before_any_work(cli, passes, rows, message):
    Path("rows.csv").write_text(f"prompt,label\n{rows}\n")
    assert message in cli("custom rows.csv --model tiny").stderr
    assert not passes
    assert not Path("runs").exists()


@pytest.mark.parametrize("probe", ["logistic", "mass-mean"])
def test_arrays_with_a_planted_signal_and_with_none(probe):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 300)
    activations = rng.normal(size=(300, 2, 12))
    activations[np.arange(300), 1, labels] += 6
    found = arithlens.probe_layers(activations, labels, probe=probe)
    assert one(found, "accuracy", series="probe", layer=1).value > 0.98
    for series, layer in (("probe", 0), ("shuffled", 1)):
        assert one(found, "accuracy", series=series, layer=layer).value == pytest.approx(
            1 / 3, abs=0.09
        )


def test_arrays_leak_neither_by_repeats_nor_by_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(100).repeat(5)
    codes, labels = rng.normal(size=(100, 1, 128))[groups], (rng.random(100) < 0.5)[groups]
    jittered = codes + 0.01 * rng.normal(size=codes.shape)
    repeats, grouped, leaky = (
        one(arithlens.probe_layers(*given), "accuracy", series="probe").value
        for given in [(codes, labels), (jittered, labels, groups), (jittered, labels)]
    )
    assert [repeats, grouped] == pytest.approx([0.5, 0.5], abs=0.13)
    assert leaky > 0.97


def test_arrays_are_checked_and_may_be_a_capture(llama):
    acts = arithlens.capture(llama, ROWS.prompt)
    assert one(arithlens.probe_layers(acts, ROWS.b), "accuracy", series="probe", layer=0).value == 1
    with pytest.raises(ArithlensError, match="one value for each"):
        arithlens.probe_layers(acts, ROWS.b[1:])
    with pytest.raises(ArithlensError, match="shape"):
        arithlens.probe_layers(acts.layer(0), ROWS.b)


QUICK = {"model": "tiny", "probe": "mass-mean", "skip_controls": ["tokens", "random_weights"]}


@pytest.mark.usefixtures("no_figures")
def test_a_list_in_the_group_column_keeps_variants_of_an_item_together():
    rng = np.random.default_rng(0)
    items = [(rng.integers(100, 999, 2).tolist(), int(rng.integers(2))) for _ in range(30)]
    rows = [
        {"prompt": f"{'x' * variant}{a}+{b}", "label": label, "group": [a, b]}
        for (a, b), label in items
        for variant in range(5)
    ]
    pd.DataFrame(rows).to_json("rows.jsonl", orient="records", lines=True)
    run = arithlens.custom("rows.jsonl", **QUICK | {"probe": "logistic"})
    assert run.info["groups"] == 30
    assert "is not clearly decodable" in summary_of(run).headline


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("kind", [str, int, bool])
def test_a_saved_probe_gives_labels_of_the_files_own_type(kind):
    table = ROWS.assign(label=[kind(b // 2) for b in ROWS.b])
    table.to_json("rows.json", orient="records")
    run = arithlens.custom("rows.json", **QUICK)
    found = arithlens.apply_probe(run, arithlens.load_model("tiny"), table.prompt, layer=0)
    assert (found.label == table.label).all()
    assert type(found.label.tolist()[0]) is kind


@pytest.mark.usefixtures("no_figures")
def test_the_recorded_hash_is_of_the_rows_that_were_read_whatever_the_files_name():
    ROWS.assign(label=["01", "1", "2", "2"] * 80).to_csv("~$x.csv", index=False)
    read, settings = Path("~$x.csv").read_bytes(), CustomSettings(file="~$x.csv", **QUICK)
    settings.check_inputs()
    Path("~$x.csv").write_text("saved again")
    run = run_study(settings)
    assert run.info["inputs"] == {"FILE": hashlib.sha256(read).hexdigest()}
    assert "'01' and '1' are the same number" in summary_of(run).caveats[0]


@pytest.mark.usefixtures("no_figures")
def test_labels_that_a_control_reads_as_well_are_not_called_decodable():
    rng = np.random.default_rng(0)
    items = {"".join(rng.choice([*"abcdefghij"], 4)): rng.choice(["x", "y"]) for _ in range(30)}
    rows = [(start + item, label) for item, label in items.items() for start in "PQRS"]
    run = arithlens.custom(pd.DataFrame(rows, columns=["prompt", "label"]), model="tiny")
    assert one(run.metrics, "accuracy", series="probe", layer=3).low > 0.6
    assert "does not show that the model has worked the label out" in summary_of(run).findings[0]


@pytest.mark.usefixtures("no_figures")
def test_a_control_below_chance_counts_as_chance():
    rows = [(f"{a}+{b}=", (a + b) % 2) for a in range(8) for b in range(8)]
    run = arithlens.custom(pd.DataFrame(rows, columns=["prompt", "label"]), model="tiny")
    last = run.metrics.query("layer == 3")
    probe, control = (one(last, "accuracy", series=s).value for s in ("probe", "tokens"))
    assert control < 0.45
    assert one(last, "probe_advantage", series="tokens").value == pytest.approx(probe - 0.5)
    assert not [text for text in summary_of(run).findings if " beats " in text]


@pytest.mark.usefixtures("no_figures")
def test_rows_that_the_model_was_trained_on_are_counted(subtractor):
    split = json.loads((subtractor.path / "split.json").read_bytes())
    rows = [(f"{a}-{b}=", a < b) for a, b in [*split["train"][:30], *split["test"][:50]]]
    run = arithlens.custom(pd.DataFrame(rows, columns=["prompt", "label"]), model=subtractor.path)
    assert "with 30 of 80 rows in the model's own training" in summary_of(run).findings[0]

import json
import shutil

import layout
import matplotlib as mpl
import pytest
import torch

import arithlens
from arithlens import ArithlensError
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.report.style import STYLE
from arithlens.report.summary import one, select
from arithlens.studies.products.prompts import ProductPrompts
from arithlens.studies.products.run import ProductsStudy
from arithlens.studies.products.settings import ProductsSettings
from arithlens.studies.registry import report_of
from arithlens.tasks.answer_digits import as_written, written_digits
from arithlens.training.examples import make_examples


@pytest.mark.parametrize("name", ["smollm2-135m", "gpt2", "tiny"])
@pytest.mark.parametrize("digits", [2, 5])
def test_sites_are_the_tokens_that_they_name(name, digits):
    source = find_model(name)
    prompts = ProductPrompts(ProductsSettings(digits=digits, pairs=50), source)
    problems = prompts.task.problems
    examples = make_examples(source.tokenizer, prompts.format, problems)
    assert len(prompts.sites) == 2 + 2 * digits
    for problem, example, row in zip(problems, examples, prompts.teacher_forced(), strict=True):
        whole = example.prompt + example.answer
        assert row.tokens == whole[: len(row.tokens)]
        operand, equals, *before = row.positions
        assert (
            source.tokenizer.decode(whole[: operand + 1]).replace(" ", "")
            == f"{problem.a}×{problem.b}"
        )
        assert source.tokenizer.decode(whole[equals]).strip() == "="
        assert source.tokenizer.decode([whole[p + 1] for p in before]).replace(" ", "") == str(
            problem.answer
        )


def test_written_digits_stop_where_the_number_does():
    pieces = ["", " -", "4", ",", "08", "\n", "7"]
    assert written_digits(range(7), pieces.__getitem__) == [(2, 4), (4, 0), (4, 8)]
    assert written_digits(range(2), ["?", "4"].__getitem__) == []


def test_own_answers_are_read_before_each_digit_with_the_models_confidence(subtractor):
    model = LanguageModel(find_model(str(subtractor.path)), "cpu")
    prompts = ProductPrompts(ProductsSettings(pairs=50), model.source)
    for _ in ("computed", "cached"):
        seen = observe(model, prompts.task.rows(), capture=False, max_new_tokens=5)
        rows, written = as_written(prompts.task, seen.continuations, prompts.written_order)
        for row in range(10):
            logits = model.module(torch.tensor([rows[row].tokens])).logits[0]
            top = logits[list(rows[row].positions)].softmax(-1).max(-1)
            assert model.tokenizer.decode(top.indices) == "".join(map(str, written.emitted[row]))
            assert top.values.tolist() == pytest.approx(written.confidence[row], abs=1e-4)


def test_a_released_model_is_probed_at_every_layer_and_site(cli, folder_of):
    line = f"products --model {folder_of('gemma2')} --pairs 170 --target A2*B2,a*b*2 --out run"
    result = cli(line)
    assert "not identifiable" in result.stdout
    assert "cannot show whether the model multiplies" in " ".join(result.stdout.split())
    metrics = arithlens.Run.open("run").metrics
    gains = select(metrics, "gain")
    assert set(gains.target) == {"A2*B2"}
    assert (
        len(gains) == gains.groupby(["series", "split", "layer", "site"]).ngroups == 2 * 2 * 4 * 6
    )


def test_a_fine_tuned_model_is_compared_with_its_start_through_its_epochs(folder_of):
    tuned = arithlens.finetune(
        model=folder_of("llama"),
        rule="a*b*2",
        format="disturbed-digits",
        answer_order="reversed",
        learning_rate=0.01,
        lora_rank=4,
        train_size=300,
        test_size=40,
        epochs=2,
        keep_checkpoints=True,
    )
    run = arithlens.products(model=str(tuned.path), targets=["A2*b"], checkpoints=True, pairs=150)
    split = json.loads((tuned.path / "split.json").read_text())
    scored = run.predictions[run.predictions.scored]
    assert sorted(scored[["a", "b"]].to_numpy().tolist()) == sorted(
        split["validation"] + split["test"]
    )
    assert run.predictions.prompt.str.startswith("3.123 34 ").all()
    assert run.info["sites"][2:] == ["C5", "C4", "C3", "C2", "C1"]
    gains = select(run.metrics, "gain", layer=3, site="equals").set_index("series").value
    assert gains.nunique() == 3
    leads = (
        select(run.metrics, "best_gain_over_random", series="checkpoint").set_index("epoch").value
    )
    assert list(leads.index) == [0, 1, 2]
    assert leads[0] == pytest.approx(
        one(run.metrics, "best_gain_over_random", series="before").value, abs=1e-5
    )
    assert run.figures()["training"].axes[-1].get_xlim()[0] <= 0
    assert leads[tuned.info["best_epoch"]] == pytest.approx(
        one(run.metrics, "best_gain_over_random", series="probe").value, abs=1e-5
    )
    assert (run.path / "figures/training.png").exists()
    for epoch in (0, 1):
        assert find_model(str(tuned.path / f"epochs/{epoch}")).trained_on.rule.text == "a*b*2"


@pytest.mark.usefixtures("no_figures")
def test_epoch_0_is_followed_besides_the_most_if_the_run_has_it():
    sizes = {"train_size": 300, "test_size": 40, "batch_size": 300, "epochs": 9}
    tuned = arithlens.finetune(model="tiny-1x16", keep_checkpoints=True, **sizes)
    settings = ProductsSettings(model=str(tuned.path), checkpoints=True, most_checkpoints=3)
    assert list(ProductsStudy(settings).epochs) == [0, 1, 3, 9]
    shutil.rmtree(tuned.path / "epochs/0")
    assert list(ProductsStudy(settings).epochs) == [1, 3, 9]


def test_what_a_run_cannot_give_is_refused(subtractor):
    with pytest.raises(ArithlensError, match="--keep-checkpoints"):
        arithlens.products(model=str(subtractor.path), checkpoints=True)
    with pytest.raises(ArithlensError, match="trained on 2-digit"):
        arithlens.products(model=str(subtractor.path), digits=3)
    with pytest.raises(ArithlensError, match="Too few operand pairs"):
        arithlens.products(model="tiny", pairs=50)


def test_a_named_target_is_always_shown_with_its_formula(subtractor, cli):
    line = f"products --model {subtractor.path} --pairs 150 --target carry0"
    assert "(A2*B2)//10" in cli(f"{line} --dry-run").stdout
    printed = " ".join(cli(f"{line} --out run").stdout.split())
    assert printed.count("carry0") == printed.count("carry0 =") > 0
    run = arithlens.Run.open("run")
    assert set(run.metrics.dropna(subset="target").formula) == {"(A2*B2)//10"}
    with mpl.rc_context(STYLE):
        figures = [picture.figure for picture in report_of(run).draw(run)]
        assert not [fault for figure in figures for fault in layout.faults(figure)]
    titles = [axes.get_title("left") for figure in figures for axes in figure.axes]
    assert {"(A2*B2)//10" in title for title in titles if "carry0" in title} == {True}
    page = arithlens.make_report(run, shutil.copytree("run", "copy")).path / "report.html"
    text = page.read_text(encoding="utf-8")
    assert "carry0 = (A2*B2)//10 at =" in text
    assert "carry0 at" not in text

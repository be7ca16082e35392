"""Pooling, pairing and labels, on fine-tunes whose answers are planted."""

import base64
import csv
import json
import re
import shutil
from io import StringIO
from pathlib import Path

import layout
import numpy as np
import pytest
from scipy import stats

import arithlens
from arithlens import ArithlensError, Run
from arithlens.report.summary import one, select
from arithlens.runs.tables import metrics_in, write_metrics, write_predictions
from arithlens.stats.intervals import proportion
from arithlens.studies.registry import report_of, summary_of

RELEASED = Path(__file__).parents[1] / "released/0.4"
AFTER = "Test accuracy after training"
PAIRS = 200


def stored(command):
    return Run.open(next(RELEASED.glob(f"{command}-*")))


def planted(name, right, seed=0, split=None, info=(), **settings):
    """A fine-tune that is right on these of its test pairs, each of which it has in both orders.

    Its seed chooses the pairs, unless `split` does.
    """
    template = stored("finetune")
    folder = Path(shutil.copytree(template.path, name))
    first = 1000 * (1 + (seed if split is None else split))
    rows = []
    for pair in range(PAIRS):
        for a, b in ((first + pair, 7), (7, first + pair)):
            outcome = "correct" if pair in right else "wrong"
            row = {"prompt": f"{a}×{b}=", "a": a, "b": b, "expected": a * b, "output": "1"}
            rows.append(row | {"parsed": 1, "outcome": outcome, "subset": "test", "stage": "after"})
    groups = np.repeat(range(PAIRS), 2)
    accuracy = proportion([row["outcome"] == "correct" for row in rows], groups)
    metrics = template.metrics.copy()
    is_final = metrics.eval("metric == 'accuracy' and stage == 'after'")
    metrics.loc[is_final, ["value", "low", "high", "n"]] = list(vars(accuracy).values())
    write_metrics(folder / "metrics.csv", metrics_in(metrics))
    # The order of the rows must not matter.
    write_predictions(folder / "predictions.jsonl", rows[::-1] if settings else rows)

    manifest = json.loads((folder / "run.json").read_bytes()) | {"sizes": {}, **dict(info)}
    manifest["settings"] |= {"seed": seed, **settings}
    (folder / "run.json").write_text(json.dumps(manifest), encoding="utf-8")
    return name


def seeds(name, counts, **settings):
    return [
        planted(f"{name}-seed{seed}", range(count), seed, **settings)
        for seed, count in enumerate(counts)
    ]


def paired_sentence(run):
    (sentence,) = (text for text in summary_of(run).findings if text.startswith("Paired"))
    return sentence


@pytest.mark.usefixtures("no_figures")
class TestPooling:
    def test_seeds_give_their_mean_with_students_interval(self):
        run = arithlens.make_report(*seeds("adamw", [80, 100, 120]))
        mean = one(run.metrics, "share", measure=AFTER)
        low, high = stats.t.interval(0.95, 2, 0.5, stats.sem([0.4, 0.5, 0.6]))
        assert [mean.value, mean.low, mean.high] == pytest.approx([0.5, low, high])
        headline = summary_of(run).headline
        assert "as a mean over 3 seeds" in headline
        assert f"“{AFTER}” is 50.0% [25.2, 74.8]" in headline
        assert len(select(run.metrics, "by_epoch", measure="Validation accuracy")) == 1

    @pytest.mark.parametrize(
        "other",
        [
            {"seed": 1, "learning_rate": 0.5},
            {"seed": 0},
            {"seed": 1, "info": {"inputs": {"--supervise": "other steps"}}},
            {"seed": 1, "info": {"versions": {"arithlens": "0.5.0"}}},
            {"seed": 1, "info": {"from_scratch": False}},
        ],
        ids=["a setting", "the same seed", "an input", "the version", "the start"],
    )
    def test_runs_that_differ_otherwise_are_not_pooled_even_under_one_label(self, other):
        runs = planted("a", range(80)), planted("b", range(80), **other)
        summary = summary_of(arithlens.make_report(*runs, labels=["same", "same"]))
        assert summary.title == "Comparison of same (1), same (2)"
        assert any("“same” are numbered" in caveat for caveat in summary.caveats)

    def test_how_a_run_was_executed_does_not_count_but_a_label_does(self):
        runs = planted("a", range(80)), planted("b", range(90), 1, device="cuda")
        assert len(arithlens.make_report(*runs).info["pools"]) == 1
        assert len(arithlens.make_report(*runs, labels=["a", "b"]).info["pools"]) == 2

    def test_a_mean_says_that_a_seed_diverged(self):
        runs = planted("a", range(80)), planted("b", (), 1, info={"blew_up": True})
        assert "counting 1 run that diverged." in summary_of(arithlens.make_report(*runs)).headline

    def test_the_limit_counts_pooled_runs_as_one(self, cli):
        runs = seeds("many", [100] * 17)
        assert cli(f"report {' '.join(runs)} --dry-run").exit_code == 0
        with pytest.raises(ArithlensError, match="holds up to 16"):
            arithlens.make_report(*runs, labels=runs)


@pytest.mark.usefixtures("no_figures")
class TestPairing:
    def compared(self, *rights):
        runs = [planted("base", range(100))]
        for number, right in enumerate(rights, start=1):
            runs.append(planted(f"new{number}", right, epochs=1 + number))
        return arithlens.make_report(*runs)

    @pytest.mark.parametrize(("right", "word"), [(range(112), "higher"), (range(88), "lower")])
    def test_a_difference_that_the_runs_own_intervals_miss_opens_the_page(self, right, word):
        summary = summary_of(self.compared(right))
        assert summary.headline.startswith(
            f"Paired on the same prompts (n = 400), “{AFTER}” is {word} in new1 than in base: "
        )
        assert summary.headline.endswith("points, from one seed of training.")
        assert "intervals overlap" in summary.findings[1]

    def test_equal_runs_do_not_differ(self):
        assert "does not clearly differ" in paired_sentence(self.compared(range(100)))

    def test_both_orders_of_a_pair_count_as_one_piece_of_evidence(self):
        # 30 pairs are gained and 19 lost. As 60 rows against 38, that would be clear.
        assert stats.binomtest(60, 98).pvalue < 0.05
        run = self.compared(range(19, 130))
        assert one(run.metrics, "difference").value == pytest.approx(11 / PAIRS)
        assert "does not clearly differ" in paired_sentence(run)

    def test_the_clearest_of_many_differences_must_be_clearer(self):
        barely = range(17, 133)
        run = self.compared(barely, *[range(100)] * 7)
        assert one(run.metrics, "difference", run="new1").low > 0
        assert "does not clearly differ" in paired_sentence(run)
        assert "clearest of 8 differences" in paired_sentence(run)

    @pytest.mark.parametrize(
        ("counts", "claim"),
        [
            ([112, 113, 114], "is higher in"),
            ([100, 100, 100], "does not clearly differ"),
            # Each seed alone is clearly higher, but by amounts that three seeds cannot pin down.
            ([112, 113, 190], "does not clearly differ"),
        ],
    )
    def test_pooled_runs_are_paired_seed_by_seed(self, counts, claim):
        runs = [*seeds("old", [100] * 3), *seeds("new", counts, epochs=2)[::-1]]
        run = arithlens.make_report(*runs)
        difference = one(run.metrics, "difference", run="new", reference="old")
        assert difference.value == pytest.approx((np.mean(counts) - 100) / PAIRS)
        assert claim in paired_sentence(run)
        assert "new (mean of 3 seeds)" in paired_sentence(run)

    def test_one_run_is_paired_with_each_seed_that_had_its_rows(self):
        runs = planted("old", range(100)), *seeds("new", [120, 130], split=0, epochs=2)
        difference = one(arithlens.make_report(*runs).metrics, "difference")
        assert (difference.value, difference.n) == (pytest.approx(0.125), 2 * PAIRS)

    @pytest.mark.parametrize("differing", ["split", "one answer", "seeds"])
    def test_other_rows_give_no_difference(self, differing):
        runs = seeds("old", [100, 100])
        runs.append(planted("new0", range(150), epochs=2))
        last = {"split": {"seed": 1, "split": 5}, "seeds": {"seed": 2}}.get(differing, {"seed": 1})
        runs.append(planted("new1", range(150), epochs=2, **last))
        if differing == "one answer":
            file = Path("new1/predictions.jsonl")
            file.write_text(file.read_text().replace('"expected": 14000', '"expected": 14001', 1))
        run = arithlens.make_report(*runs)
        assert select(run.metrics, "difference").empty
        assert any("no paired difference for new." in text for text in summary_of(run).caveats)

    @pytest.mark.parametrize("command", ["eval", "finetune", "products", "sign"])
    def test_a_studys_answers_are_those_behind_its_scores(self, command):
        run = stored(command)
        scores = dict(report_of(run).scores(run))
        answers = dict(report_of(run).answers(run))
        assert answers
        for name, rows in answers.items():
            assert len(rows) == scores[name].n.item()
        twice = arithlens.make_report(run, shutil.copytree(run.path, "copy"))
        assert list(select(twice.metrics, "difference").value) == [0] * len(answers)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("a b --label x", "there are 2 runs and 1 label."),
        ("a b --label x --label x --label x", "there are 2 runs and 3 labels."),
        ("a --label x", "this is one run"),
        ("a b --label x --label ' '", "one line of text"),
        ("a b --label x --label 'y\nz'", "one line of text"),
    ],
)
def test_bad_labels_are_refused(cli, labels, message):
    planted("a", ())
    planted("b", ())
    assert message in " ".join(cli(f"report {labels}").stderr.split())


def test_a_label_stays_text_everywhere():
    hostile = r"=1,<b>$\input{x}_"
    runs = [*seeds("old", [100, 101]), *seeds("new", [150, 160], epochs=2)]
    run = arithlens.make_report(
        *runs, planted("c", (), 9, epochs=3), labels=["10%", "10%", hostile, hostile, "007"]
    )
    assert set(select(run.metrics, "share").run) == {"10%", hostile, "007"}
    assert not [fault for figure in run.figures().values() for fault in layout.faults(figure)]
    assert list(run.figures()) == ["learning", "scores"]

    page = (run.path / "report.html").read_text(encoding="utf-8")
    assert "<b>$" not in page
    assert "=1,&lt;b&gt;$" in page
    latex = (run.path / "tables.tex").read_text(encoding="utf-8")
    assert r"\input" not in latex
    assert r"10\%" in latex
    cells = []
    for content in re.findall('text/csv;charset=utf-8;base64,(.*?)"', page):
        for row in csv.reader(StringIO(base64.b64decode(content).decode("utf-8-sig"))):
            cells += row
    assert not [cell for cell in cells if cell.startswith("=")]
    assert {f"'{hostile} (mean of 2 seeds)", "007"} <= set(cells)

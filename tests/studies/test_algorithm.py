import shutil
from pathlib import Path

import layout
import numpy as np
import pytest
from documents import blocks, with_settings

import arithlens
from arithlens import ArithlensError
from arithlens.report.summary import one
from arithlens.studies.algorithm import search
from arithlens.studies.registry import summary_of

# `false` has the same effect on the answer as the carry, and other values.
STEPS = """
carry = (A2 + B2) // 10
false = (A1 + B2) // 10
answer = 10 * (A1 + B1 + carry + false - (A1 + B2) // 10) + (A2 + B2) % 10
"""
# The first changed digit follows `junk` as it does `column`. The next follows only noise.
NOISE = "((A2*A2 + B1*B1*B2) % 7 % 2)"
JUNK = f"""
column = A1 + B1
junk = (A1 + B1) % 10 + 10*{NOISE}
answer = a + b + 10*(column - A1 - B1) + 10*(junk - (A1 + B1) % 10 - 10*{NOISE})
"""
SMALL = {"pairs": 400, "layers": [1], "ranks": [2, 8], "updates": 30, "tokens": "last"}
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(scope="module")
def run(adder, tmp_path_factory):
    return arithlens.algorithm(STEPS, model=adder, out=tmp_path_factory.mktemp("run"), **SMALL)


def verdicts(run, test):
    return {step["name"]: step[test]["verdict"] for step in run.info["steps"]}


def best(run, name):
    rows = run.metrics.query("metric == 'best_interchange_accuracy' and variable == @name")
    return rows.set_index("series").value


def test_an_adder_uses_its_carry_and_not_a_false_variable(run):
    assert verdicts(run, "used") == {"carry": "yes", "false": "no"}
    assert verdicts(run, "held")["carry"] == "yes"
    carry = best(run, "carry")
    assert set(carry.index) == {"learned", "random", "whole", "random_weights", "arbitrary"}
    assert carry.learned > 0.8
    assert max(carry.random, carry.random_weights) < 0.15
    assert "the model uses carry" in summary_of(run).headline


def test_the_examples_are_scored_as_they_are_written(run):
    shown = run.predictions.query("variable == 'carry'")
    assert (shown.outcome == "follows").mean() > 0.7
    for row in shown.itertuples():
        a, b = map(int, row.prompt.rstrip("=").split("+"))
        before, after = row.values
        assert int(row.expected[::-1]) == a + b + 10 * (after - before)
        assert (row.output == row.expected) == (row.outcome == "follows")


def test_a_step_passes_all_three_tests_and_one_with_only_its_units_digit_passes_none(adder):
    junk = arithlens.algorithm(JUNK, model=adder, **SMALL | {"ranks": [16]})
    for test in ("held", "needed", "used"):
        assert verdicts(junk, test)["column"] == "yes"
        assert verdicts(junk, test)["junk"] != "yes"
    first_token = one(junk.metrics, "first_token_accuracy", series="learned", variable="junk")
    assert first_token.value > best(junk, "junk").learned + 0.15


def test_several_algorithms_share_their_steps_and_rank_as_separate_runs_do(run, adder):
    Path("both").write_text(STEPS, encoding="utf-8")
    Path("carrying").write_text(
        "carry = (A2 + B2) // 10; answer = 10 * (A1 + B1 + carry) + (A2 + B2) % 10",
        encoding="utf-8",
    )
    together = arithlens.algorithm(["both", "carrying"], model=adder, **SMALL)
    assert summary_of(together).headline.startswith(
        "Of carrying and both, carrying fits this model best: it uses 1 of its 1 testable step."
    )
    for name in ("both: carry", "carrying: carry"):
        assert best(together, name).equals(best(run, "carry"))
    assert arithlens.load_subspace(together, "both: carry").verdict == "yes"
    assert not [fault for figure in together.figures().values() for fault in layout.faults(figure)]
    compared = arithlens.make_report(run, arithlens.algorithm("carrying", model=adder, **SMALL))
    assert "carrying fits this model best" in summary_of(compared).headline


def test_every_study_of_a_supervised_model_says_so(run):
    summary = summary_of(run)
    assert summary.headline.endswith("a model that was trained to hold an algorithm's steps.")
    assert "trained to hold column0, carry0" in summary.caveats[0]


def test_a_subtractor_does_not_use_a_product(subtractor):
    steps = "cross = A1 * B2; answer = a - b + 10 * (cross - A1 * B2)"
    found = arithlens.algorithm(steps, model=subtractor.path, **SMALL)
    assert verdicts(found, "used") == verdicts(found, "held") == {"cross": "no"}


def test_a_carry_that_is_a_digit_of_the_answer_is_not_testable_since_copying_would_pass(adder):
    steps = "top = (a + b) // 100; answer = 100 * top + (a + b) % 100"
    found = arithlens.algorithm(steps, model=adder, **SMALL)
    assert verdicts(found, "used") == {"top": "not testable"}
    assert "copying that would pass" in str(summary_of(found).tables[0].rows)


def test_an_untrained_model_is_not_testable():
    found = arithlens.algorithm("addition", model="tiny-1x16", pairs=60)
    assert set(verdicts(found, "used").values()) == {"not testable"}
    assert summary_of(found).headline.startswith("The model cannot do the task")
    with pytest.raises(
        ArithlensError, match="no subspace, since the model gets too few answers right"
    ):
        arithlens.load_subspace(found, "carry0")


def test_a_learnt_subspace_is_an_intervention(run, adder):
    model, carry = arithlens.load_model(adder), arithlens.load_subspace(run, "carry")
    # Answers are written from the units, so these prompts end with their first digit.
    bases, sources = ["21+34=5", "42+15=7", "63+22=5"], ["17+18=5", "59+28=7", "36+49=5"]
    given = arithlens.capture(model, sources, positions=[carry.position]).layer(carry.layer)[:, 0]
    patch = arithlens.Patch(carry.layer, given, carry.position, subspace=carry.basis)
    assert arithlens.generate(model, bases, max_new_tokens=1) == ["5", "5", "8"]
    assert arithlens.generate(model, bases, max_new_tokens=1, interventions=[patch]) == [*"669"]
    with pytest.raises(ArithlensError, match="The run has carry, false"):
        arithlens.load_subspace(run.path, "borrow")


def test_a_subspace_at_several_tokens_gives_the_answers_that_were_scored(adder):
    steps = "uncarried = 10*(A1 + B1) + (A2 + B2) % 10; answer = uncarried + 10*((A2 + B2) // 10)"
    found = arithlens.algorithm(steps, model=adder, **SMALL | {"ranks": [16]})
    model = arithlens.load_model(adder)
    subspace = arithlens.load_subspace(found.path, "uncarried")
    assert len(subspace.bases) > 1
    for row in found.predictions.head(12).itertuples():
        patches = subspace.patches(model, row.source + row.answers[1])
        assert arithlens.generate(model, [row.prompt], interventions=patches) == [row.output]
    with pytest.raises(ArithlensError, match="followed by its own answer"):
        subspace.patches(model, "21+13=")


def test_the_documented_example_takes_the_carry_out_of_a_sum(adder, monkeypatch):
    monkeypatch.setattr(arithlens, "finetune", lambda **_: arithlens.Run.open(adder))
    with_settings(monkeypatch, "algorithm", SMALL)
    names = {}
    exec(blocks("docs/algorithms.md", "python"), names)
    assert arithlens.generate(names["model"], ["47+38="]) == ["580"]
    assert names["whole_answer"] == ["570"]
    assert names["answer"][0].startswith("7")


def test_a_killed_search_resumes_with_the_same_results(run, adder, monkeypatch):
    learn = search.learn_subspaces
    calls = []
    learnt = []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        bases = learn(*arguments)
        learnt.append(b"".join(basis.tobytes() for basis in bases.values()))
        return bases

    monkeypatch.setattr(search, "learn_subspaces", counted)
    with pytest.raises(KeyboardInterrupt):
        arithlens.algorithm(STEPS, model=adder, out="run", **SMALL)
    kept = len([*Path("run").glob("checkpoints/*/*")])
    again = arithlens.algorithm(STEPS, model=adder, out="run", **SMALL)
    assert kept == 2
    assert len(set(learnt)) == len(learnt) > kept
    np.testing.assert_allclose(again.metrics.value, run.metrics.value)
    assert not Path("run/checkpoints").exists()


def test_its_figures_are_clean_and_runs_can_be_compared(run):
    figures = run.figures()
    assert list(figures) == ["steps", "used", "controls", "held"]
    assert not [fault for figure in figures.values() for fault in layout.faults(figure)]
    both = arithlens.make_report(run, shutil.copytree(run.path, "copy"))
    assert {"Interchange accuracy: carry", "Strongest control: carry"} <= set(both.metrics.measure)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("'x = A1 + B1; answer = a - b + 0*x'", "a+b"),
        ("addition --digits 3", "Leave out --digits"),
        ("addition --rank 64", "--rank is at most 32"),
        ("addition --layer 9", "--layer runs from 0 to 3"),
        ("steps.txt", "steps.txt"),
        ("addition lattice", "lattice: "),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, adder, line, message):
    done = cli(f"algorithm {line} --model {adder}")
    assert (done.exit_code, message in done.stderr) == (1, True), done.stderr
    assert not Path("runs").exists()

"""A circuit on a rule: whole answers judge the task, and each digit has its own circuit."""

import json
import shutil

import layout
import pandas as pd
import pytest

import arithlens
from arithlens import ArithlensError
from arithlens.report.summary import one, select
from arithlens.studies.circuit.shown import circuits_of
from arithlens.studies.registry import summary_of

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(scope="module")
def run(adder, tmp_path_factory):
    return arithlens.circuit("a+b", model=adder, pairs=24, out=tmp_path_factory.mktemp("run"))


def test_each_digit_has_its_own_pairs_and_is_named(run):
    names = [place["name"] for place in run.info["places"]]
    assert names == ["units digit", "tens digit", "hundreds digit"]
    for row in run.predictions.itertuples():
        assert row.expected[: row.place - 1] == row.source_answer[: row.place - 1]
        assert row.expected[row.place - 1] != row.source_answer[row.place - 1]
    headline = summary_of(run).headline
    assert headline.startswith("The model does the task: ")
    assert all(f"For the {name}, the largest shares" in headline for name in names)
    assert not [fault for figure in run.figures().values() for fault in layout.faults(figure)]


def test_rows_with_no_place_pool_the_places(run):
    gaps = select(run.metrics, "gap")
    pooled, by_place = gaps[gaps.place.isna()], gaps[gaps.place.notna()]
    assert pooled.value.item() == pytest.approx(
        (by_place.value * by_place.n).sum() / pooled.n.item()
    )


def test_a_chosen_place_has_the_circuit_that_it_has_among_the_others(run, adder):
    alone = arithlens.circuit("a+b", model=adder, pairs=24, places=[2])
    effects = (r.metrics.query("metric == 'effect' and place == 2").value for r in (alone, run))
    assert next(effects).tolist() == pytest.approx(next(effects).tolist(), abs=1e-4)
    assert set(alone.metrics.place.dropna()) == {2}
    with pytest.raises(ArithlensError, match="These have pairs: 1, the units digit; 2, the tens"):
        arithlens.circuit("a+b", model=adder, places=[4])


def test_a_rule_that_shares_only_its_units_digit_is_not_done(adder):
    run = arithlens.circuit("a+b+10", model=adder, pairs=24)
    assert one(run.metrics, "answer_accuracy").value < 0.05
    headline = summary_of(run).headline
    assert headline.startswith("The model does not do the task")
    assert "For the tens digit, there is no circuit" in headline
    assert not len(select(run.metrics, "share_of_gap", place=2))


def test_the_intervals_of_random_sets_cover_their_choice(run, adder):
    rows = run.predictions.query("place == 1")
    pairs = rows.rename(columns={"prompt": "base", "expected": "answer"})
    pairs = pairs[["base", "source", "answer", "source_answer"]]
    runs = [arithlens.circuit(pairs, model=adder, seed=seed) for seed in (0, 3)]
    first, second = (select(r.metrics, "faithfulness", series="random") for r in runs)
    assert (first.low.to_numpy() <= second.high.to_numpy() + 1e-4).all()
    assert (second.low.to_numpy() <= first.high.to_numpy() + 1e-4).all()
    assert "random ones from the same blocks" in " ".join(summary_of(runs[0]).findings)
    assert "and the empty set" in " ".join(summary_of(runs[0]).findings)


def test_neurons_are_ranked_by_their_exact_effects_where_those_were_measured(adder):
    run = arithlens.circuit("a+b", model=adder, pairs=16, places=[1], components="neuron")
    exact = select(run.metrics, "checked_effect")
    largest = exact.loc[exact.value.abs().idxmax()]
    shown = circuits_of(run)[0].effects.query("is_exact").iloc[0]
    assert (shown.block, shown["index"]) == (largest.block, largest["index"])


def test_exact_effects_within_rounding_are_withheld_and_blame_no_gradient(adder):
    settings = {"pairs": 16, "places": [1], "components": "neuron", "dtype": "bfloat16"}
    run = arithlens.circuit("a+b", model=adder, **settings)
    noise = one(run.metrics, "rounding_noise").value
    assert noise > 0
    assert (select(run.metrics, "checked_effect").value.abs() >= noise).all()


def test_a_map_of_the_stream_leads_with_where_the_answer_arrives(adder):
    run = arithlens.circuit("a+b", model=adder, places=[1], components="resid", tokens="each")
    headline = summary_of(run).headline
    assert "first carries half of the gap at layer" in headline
    assert "layer 3 of 3" not in headline


def test_a_comparison_names_the_site_that_differs_or_says_that_it_cannot(run, adder):
    other = arithlens.circuit("a+b", model=adder, pairs=8, places=[1], components="attn")
    assert "No site could be compared" in summary_of(arithlens.make_report(run, other)).headline
    zeroed = arithlens.circuit("a+b", model=adder, pairs=24, ablation="zero")
    compared = summary_of(arithlens.make_report(run, zeroed))
    assert compared.headline.startswith("The circuits for the units digit differ most clearly at")
    assert "The runs differ in --ablation" in compared.headline
    assert compared.tables[0].header[0] == "Site"


def test_circuits_are_compared_at_the_components_that_they_share(run, adder):
    mlps = arithlens.circuit("a+b", model=adder, pairs=24, places=[1], components="mlp")
    compared = summary_of(arithlens.make_report(run, mlps))
    assert compared.headline.startswith("The circuits for the units digit do not clearly differ")
    assert "The head sites are left out" in compared.headline
    assert sorted(row[0] for row in compared.tables[0].rows) == ["MLP 0", "MLP 1", "MLP 2"]


def test_a_circuit_before_training_is_compared_by_its_effects(run, adder):
    untrained = shutil.copytree(adder, "untrained") + "/model"
    arithlens.load_model("tiny", device="cpu").hf_model.save_pretrained(untrained)
    before = arithlens.circuit("a+b", model="untrained", pairs=24, places=[1])
    compared = summary_of(arithlens.make_report(before, run, labels=["before", "after"]))
    assert compared.headline.startswith("The effects for the units digit differ most clearly at")
    assert "though the task is not clearly done in before." in compared.headline
    assert compared.tables[0].header == ["Site", "before", "after"]
    assert "%" not in str(compared.tables[0].rows)


def test_a_file_of_training_problems_is_counted(adder):
    (a, b), (c, d) = json.loads((adder / "split.json").read_bytes())["train"][:2]
    rows = [(f"{a}+{b}=", f"{c}+{d}=", "1", "2")]
    pairs = pd.DataFrame(rows, columns=["base", "source", "answer", "source_answer"])
    caveats = summary_of(arithlens.circuit(pairs, model=adder)).caveats
    assert "The model was fine-tuned on the problems of 2 of 2 prompts." in caveats

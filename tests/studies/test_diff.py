"""`probe diff`, on models that differ in known ways."""

import json
import shutil
from pathlib import Path

import families
import numpy as np
import pandas as pd
import peft
import pytest
import torch
from two_models import keen_on_digits, moved, saved, swapped

import arithlens
from arithlens import ArithlensError
from arithlens.causal import grafts
from arithlens.models import loading
from arithlens.models.tiny import tiny_tokenizer
from arithlens.report.summary import one, select
from arithlens.sites import Part
from arithlens.stats.metrics import Estimate
from arithlens.studies.diff import report, verdicts
from arithlens.studies.diff.lookup import verdict_on
from arithlens.studies.diff.run import DiffStudy
from arithlens.studies.diff.settings import DiffSettings
from arithlens.studies.registry import summary_of

pytestmark = pytest.mark.usefixtures("no_figures")
SMALL = {"pairs": 12}
MLP_1 = Part("mlp", 1)
SHARES = ["graft_share", "revert_share", "activation_share", "range_share", "set_share"]


@pytest.fixture(scope="module")
def modules():
    base = families.build("llama", tie_word_embeddings=True)
    return base, keen_on_digits(base, {MLP_1})


@pytest.fixture(scope="module")
def planted(modules, tmp_path_factory):
    """The settings for two models that differ in one MLP."""
    folder = tmp_path_factory.mktemp("planted")
    return {
        "base": saved(modules[0], folder / "base"),
        "model": saved(modules[1], folder / "tuned"),
    }


def loaded(module):
    return arithlens.load_model(module, tokenizer=tiny_tokenizer())


def by_part(run, metric):
    rows = select(run.metrics, metric)
    blocks = [None if pd.isna(block) else block for block in rows.block]
    return dict(zip(map(Part, rows.component, blocks), rows.value, strict=True))


def assert_same_metrics(first, second):
    assert list(first.metrics.metric) == list(second.metrics.metric)
    columns = ["value", "low", "high"]
    np.testing.assert_allclose(first.metrics[columns], second.metrics[columns], atol=1e-4)


def test_the_one_part_that_differs_gets_all_of_the_gain_and_the_others_none(planted):
    run = arithlens.diff("a+b", pairs=40, **planted)
    for metric in ("graft_share", "revert_share"):
        shares = by_part(run, metric)
        assert shares == pytest.approx({part: float(part == MLP_1) for part in shares}, abs=1e-4)
    assert [part for part, change in by_part(run, "weight_change").items() if change] == [MLP_1]
    outputs = by_part(run, "activation_share")
    assert (outputs[MLP_1], outputs[Part("attn", 1)]) == pytest.approx((1, 0), abs=1e-4)
    ranges = select(run.metrics, "range_share")
    assert list(ranges.value) == pytest.approx([0, 1, 1, 1, 1, 0], abs=1e-4)
    assert run.info["best_set"] == ["mlp 1"]

    summary = summary_of(run)
    assert "the log-probability of the right answer rises" in summary.headline
    assert "MLP 1 brings the most" in summary.findings[1]
    assert "shares its matrix with the embedding" in " ".join(summary.caveats)


@torch.no_grad()
def test_every_figure_equals_a_plain_swap_of_weights(modules):
    base = modules[0]
    tuned = moved(modules[1], size=0.02)
    run = arithlens.diff("a+b", model=loaded(tuned), base=loaded(base), **SMALL)
    problems = run.predictions.query("series == 'tuned'")

    def total(parts):
        module = swapped(base, tuned, parts)
        logprob = 0
        for prompt, answer in zip(problems.prompt, problems.expected, strict=True):
            ids = torch.tensor(tiny_tokenizer().encode(f"{prompt} {answer}"))
            chances = module(ids[None]).logits[0].log_softmax(-1)
            logprob += float(sum(chances[at - 1, ids[at]] for at in range(len(prompt), len(ids))))
        return logprob / len(problems)

    parts = set(by_part(run, "graft_share"))
    before, after = total(set()), total(parts)
    assert one(run.metrics, "gain").value == pytest.approx(after - before, abs=1e-4)
    for part in parts:
        grafted = (total({part}) - before) / (after - before)
        reverted = (after - total(parts - {part})) / (after - before)
        assert by_part(run, "graft_share")[part] == pytest.approx(grafted, abs=1e-4)
        assert by_part(run, "revert_share")[part] == pytest.approx(reverted, abs=1e-4)
    later = (total({part for part in parts if part.block in (1, 2)}) - before) / (after - before)
    assert one(run.metrics, "range_share", series="from", block=1).value == pytest.approx(
        later, abs=1e-4
    )


@pytest.mark.parametrize("size", [0, 1e-5], ids=["equal", "nearly equal"])
def test_equal_models_have_no_gain_and_get_no_shares(modules, size):
    base = modules[0]
    run = arithlens.diff("a+b", model=loaded(moved(base, size=size)), base=loaded(base), **SMALL)
    assert "there is no clear gain" in summary_of(run).headline
    assert not set(SHARES) & set(run.metrics.metric)
    assert len(select(run.metrics, "weight_change")) == 8


def test_a_loss_is_called_one(planted):
    run = arithlens.diff("a+b", model=planted["base"], base=planted["model"], pairs=40)
    summary = summary_of(run)
    gain = one(run.metrics, "gain")
    assert "falls" in summary.headline
    assert f"by {-gain.value:.2f} [{-gain.high:.2f}, {-gain.low:.2f}] nats" in summary.headline
    assert "100.0% [100.0, 100.0] of the loss" in summary.findings[1]
    assert run.info["best_set"] == ["mlp 1"]


@pytest.mark.parametrize("targets", ["all-linear", ["lm_head", "q_proj"]])
@pytest.mark.filterwarnings("ignore:.*(tie_word_embeddings|save_embedding_layers)")
def test_lora_equals_its_merged_model_and_needs_one_copy_of_the_weights(targets, monkeypatch):
    base = saved(families.build("llama"), "base")
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=16, target_modules=targets, init_lora_weights=False)
    adapted = peft.get_peft_model(arithlens.load_model(base).hf_model, config)
    adapted.save_pretrained("adapter", save_embedding_layers=False)
    merged = saved(adapted.merge_and_unload(), "merged")
    monkeypatch.setattr("arithlens.studies.diff.run.is_clear", lambda *_: True)
    expected = arithlens.diff("a+b", model=merged, base=base, **SMALL)

    study = DiffStudy(DiffSettings(task="a+b", model="adapter", **SMALL))
    in_base = {weight.data_ptr() for weight in study.base.module.parameters()}
    tuned = study.model.module.named_parameters()
    assert all((weight.data_ptr() in in_base) != ("lora_" in name) for name, weight in tuned)
    run = study.run()
    assert list(run.metrics.metric) == list(expected.metrics.metric)
    np.testing.assert_allclose(run.metrics.value, expected.metrics.value, atol=1e-4, rtol=1e-3)


def test_a_run_is_compared_with_its_start_and_probes_tell_what_was_made(adder):
    run = arithlens.diff("a+b", model=adder, steps="addition", skip=["sets"], **SMALL)
    assert [model["name"] for model in run.models] == [str(adder), "tiny"]
    trained = {tuple(pair) for pair in json.loads((adder / "split.json").read_bytes())["train"]}
    assert trained.isdisjoint(zip(run.predictions.a, run.predictions.b, strict=True))
    assert one(run.metrics, "accuracy_gain").value > 0.8

    # Random weights already mix two digits well enough to give away their sum and its carry.
    assert verdict_on(run, "column1") == verdicts.MADE
    assert verdict_on(run, "carry0") == verdicts.AS_IN_CONTROLS
    transfer = one(run.metrics, "best_probe_accuracy", variable="column1", series="tuned_on_base")
    assert transfer.value < 0.3


def test_a_new_head_on_an_old_representation_is_told_from_a_new_representation(adder):
    tuned = arithlens.load_model(adder)
    base = loaded(moved(tuned.hf_model, {Part("unembed")}, size=1))
    run = arithlens.diff("a+b", model=tuned, base=base, steps="addition", **SMALL)
    assert verdict_on(run, "column1") == verdicts.ALREADY_THERE
    assert "began to use what was there" in " ".join(summary_of(run).findings)
    scores = (
        select(run.metrics, "best_probe_accuracy", variable="column1").set_index("series").value
    )
    assert scores.base == scores.tuned == scores.base_on_tuned == scores.tuned_on_base


def test_of_equally_good_sites_the_deepest_is_chosen(subtractor):
    probes = DiffStudy(DiffSettings(task="sign", model=str(subtractor.path), **SMALL)).probes
    hits = np.ones((4, 24), bool)
    hits[3] = False
    assert list(probes._best_sites(hits)) == [2, 2, 2]


def test_the_part_that_is_most_missed_is_named_if_another_brings_the_most():
    run = arithlens.Run.open(Path(__file__).parents[1] / "released/0.5/diff-subtractor")
    assert "takes away the most" not in " ".join(summary_of(run).findings)
    metrics = run.metrics
    is_head = (metrics.metric == "revert_share") & (metrics.component == "unembed")
    metrics.loc[is_head, ["value", "low", "high"]] = [0.9, 0.85, 0.95]
    assert summary_of(run).findings[2].startswith("Reverting the unembedding takes away the most")


def test_no_part_is_said_to_bring_nothing_while_one_clearly_brings_some():
    run = arithlens.Run.open(Path(__file__).parents[1] / "released/0.5/diff-subtractor")
    metrics = run.metrics
    is_graft = metrics.metric == "graft_share"
    metrics.loc[is_graft, ["value", "low", "high"]] = [0.1, 0.05, 0.15]
    metrics.loc[is_graft.idxmax(), ["value", "low", "high"]] = [0.5, -0.1, 1.1]
    assert "brings the most" in summary_of(run).findings[1]
    metrics.loc[is_graft, "low"] = -0.1
    assert summary_of(run).findings[1].startswith("No one part's weights clearly bring")


def test_a_base_that_was_trained_on_these_pairs_or_in_another_format_is_warned_of(subtractor):
    def warnings(model, base):
        settings = DiffSettings(task="a-b", model=str(model), base=str(base), **SMALL)
        return [text for text in DiffStudy(settings).warnings if text.startswith("The base")]

    in_format, on_pairs = warnings("tiny", subtractor.path)
    assert in_format.endswith("The change may be one of format.")
    assert on_pairs.endswith("of these 24 ordered pairs.")
    assert warnings(subtractor.path, "tiny") == warnings(subtractor.path, subtractor.path) == []


def test_a_base_is_not_said_to_write_the_reversed_answers_that_it_is_scored_on(adder, subtractor):
    few = {"pairs": 6, "skip": ["revert", "activation", "ranges", "sets"]}
    run = arithlens.diff("a+b", model=adder, base=subtractor.path, **few)
    introduction = summary_of(run).introduction
    assert f"{adder} writes its answers reversed" in introduction
    assert f"{subtractor.path} is scored on answers that are reversed" in introduction
    forwards = arithlens.diff("a+b", model="tiny", base=adder, **few)
    assert "units first" not in summary_of(forwards).introduction


def test_too_little_memory_is_said_to_be_for_two_models(planted):
    with pytest.raises(ArithlensError, match=r"each has half .* so double it"):
        arithlens.diff("a+b", max_memory="1KB", **planted)


def test_the_weights_under_two_adapters_make_room_for_random_weights():
    base = saved(families.build("llama"), "base")
    config = peft.LoraConfig(r=2, target_modules=["q_proj"])
    peft.get_peft_model(arithlens.load_model(base).hf_model, config).save_pretrained("adapter")
    study = DiffStudy(DiffSettings(task="a+b", model="adapter", base="adapter", pairs=4))
    study.run()
    assert "module" not in vars(study.base.trunk)


def reading(accuracy, advantage):
    chance = Estimate(0.5, 0.4, 0.6)
    lead = Estimate(advantage, advantage - 0.05, advantage + 0.05)
    return verdicts.Reading(Estimate(accuracy, accuracy - 0.04, accuracy + 0.04), chance, lead)


@pytest.mark.parametrize(
    ("base", "tuned", "verdict"),
    [
        ((0.55, 0), (0.99, 0.4), verdicts.MADE),
        ((0.84, 0.2), (0.88, 0.24), verdicts.UNCLEAR),
        ((0.55, -0.4), (0.99, 0.02), verdicts.UNCLEAR),
        ((0.97, 0.3), (0.99, 0.32), verdicts.ALREADY_THERE),
        ((0.97, 0.03), (0.99, 0.06), verdicts.AS_IN_CONTROLS),
        ((0.99, 0.4), (0.55, 0), verdicts.LOST),
        ((0.55, 0), (0.75, 0.2), verdicts.UNREAD),
    ],
)
def test_the_verdict_on_a_variable(base, tuned, verdict):
    lead = tuned[0] - base[0]
    gain = Estimate(lead, lead - 0.05, lead + 0.05)
    assert verdicts.what_training_did(reading(*base), reading(*tuned), gain) == verdict


def test_a_gain_in_the_sign_is_told_from_a_lean_on_every_problem(subtractor, monkeypatch):
    learnt = arithlens.diff("sign", model=subtractor.path, skip=["sets"], **SMALL)
    assert "mostly a lean" not in summary_of(learnt).headline
    assert (
        one(learnt.metrics, "gain", case="a>b").high
        < 0
        < one(learnt.metrics, "gain", case="a<b").low
    )

    tokenizer = tiny_tokenizer()
    models = {
        "base": families.scripted("base", tokenizer, {"{": "1"}),
        "model": families.scripted("leaning", tokenizer, {"{": "-"}),
    }
    leaning = arithlens.diff("sign", **models, skip=["sets"], **SMALL)
    assert summary_of(leaning).headline.endswith("so this is mostly a lean on every problem.")

    monkeypatch.setattr(report, "verdict_on", lambda *_: verdicts.ALREADY_THERE)
    assert "began to use" in summary_of(learnt).findings[-1]
    assert "began to use" not in summary_of(leaning).findings[-1]


def test_a_chat_models_weights_are_told_from_its_template():
    # The template ends its turn with a colon, after which either model writes a minus.
    template = "{{ messages[0].content }}:"
    follows = {"{": "1", ":": "-"}
    base = families.scripted("base", families.tokenizer_with(), follows)
    chat = families.scripted("chat", families.tokenizer_with(chat_template=template), follows)
    options = {"model": chat, "base": base, "template": "{equation} = \\boxed{"} | SMALL
    run = arithlens.diff("sign", chat=True, **options)
    assert (run.info["asked"], set(run.predictions.asked)) == ("chat", {"plain", "chat"})
    assert set(run.predictions.query("asked == 'chat'").prompt.str[-8:]) == {":\\boxed{"}
    assert not select(run.metrics, "gain").value.any()
    assert "The chat template moves it by" in summary_of(run).findings[1]
    assert "that of the box" not in " ".join(summary_of(run).caveats)
    assert set(arithlens.diff("sign", chat=False, **options).predictions.asked) == {"plain"}


def test_the_templates_effect_is_the_difference_between_the_two_ways(modules):
    tokenizer = families.tokenizer_with(chat_template="Q: {{ messages[0].content }} A:")
    models = {
        "base": saved(modules[0], "base", tokenizer),
        "model": saved(modules[1], "chat", tokenizer),
    }
    run = arithlens.diff("a+b", chat=True, skip=["sets"], **models, **SMALL)
    assert "effect includes that of the box" in " ".join(summary_of(run).caveats)
    means = run.predictions.groupby(["series", "asked"]).readout.mean()
    for series in ("base", "tuned"):
        effect = one(run.metrics, "template_effect", series=series).value
        assert effect == pytest.approx(means[series, "chat"] - means[series, "plain"])
        assert abs(effect) > 0.1


def test_a_table_gives_both_of_its_prompts_with_their_whole_answers(planted):
    rows = [(f"{a} + 11 =", f"11 + {a + 1} =", f" {a + 11}", f" {a + 12}") for a in range(20, 32)]
    table = pd.DataFrame(rows, columns=["clean", "other", "right", "wrong"])
    table.to_csv("pairs.csv", index=False)
    runs = [arithlens.diff(task, column=list(table), **planted) for task in (table, "pairs.csv")]
    assert_same_metrics(*runs)
    assert len(runs[0].predictions) == 2 * 24
    assert by_part(runs[0], "graft_share")[MLP_1] == pytest.approx(1, abs=1e-4)


def test_an_interrupted_run_goes_on_from_its_last_graft(planted, monkeypatch):
    expected = arithlens.diff("a+b", out="whole", **planted, **SMALL)
    run_pass = grafts._Batch.scores
    passes = []

    def counted(batch, graft):
        passes.append(graft)
        if len(passes) == 10:
            raise KeyboardInterrupt
        return run_pass(batch, graft)

    monkeypatch.setattr(grafts._Batch, "scores", counted)
    with pytest.raises(KeyboardInterrupt):
        arithlens.diff("a+b", out="run", **planted, **SMALL)
    with Path("run/checkpoints/grafts.jsonl").open("a") as file:
        file.write('\n["cut short", [0.')
    run = arithlens.diff("a+b", out="run", **planted, **SMALL)
    assert passes[10] == passes[9]
    assert run.metrics.equals(expected.metrics)
    assert not (run.path / "checkpoints").exists()


@pytest.mark.parametrize("method", ["full", "lora"])
def test_checkpoints_go_from_no_gain_at_epoch_0_to_the_whole_gain(folder_of, method):
    sizes = {"train_size": 64, "test_size": 30, "epochs": 2, "learning_rate": 0.01}
    trained = arithlens.finetune(
        model=folder_of("llama"), rule="a+b", method=method, keep_checkpoints=True, **sizes
    )
    run = arithlens.diff("a+b", model=trained.path, checkpoints=True, **SMALL)
    gains = select(run.metrics, "epoch_gain").set_index("epoch").value
    assert list(gains.index) == [0, 1, 2]
    assert gains[0] == pytest.approx(0, abs=1e-4)
    kept = gains[trained.info["best_epoch"]]
    assert kept == pytest.approx(one(run.metrics, "gain").value, abs=1e-4)
    changes = list(select(run.metrics, "epoch_weight_change").value)
    assert changes[0] == 0 < changes[1] < changes[2]
    assert "epochs" in run.figures()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 2}, r"different shapes \(2 and 3 blocks"),
        ({"intermediate_size": 40}, r"different shapes \(model.layers.0.mlp.gate_proj.weight is"),
        ({"family": "qwen3"}, r"different shapes \(qwen3 and llama"),
        ({"vocab_size": 120}, r"different vocabularies \(of 120 and 112"),
        ({"tokenizer": families.tokenizer_with(("1", "2"))}, r"different vocabularies \(token"),
    ],
)
def test_unlike_models_are_refused_before_any_weights_load(planted, monkeypatch, changes, message):
    other = families.save("other", **changes)
    monkeypatch.setattr(loading, "load_weights", lambda *_: pytest.fail("Weights were loaded."))
    with pytest.raises(ArithlensError, match=message):
        arithlens.diff("a+b", model=planted["model"], base=other)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("a+b", {"base": None}, "Name that with --base"),
        ("a+b", {"checkpoints": True}, "--keep-checkpoints"),
        ("a+b", {"steps": "lattice"}, "computes a\\*b"),
        ("a+b", {"steps": "addition", "subset": "10-12"}, "needs 10 operand pairs"),
        ("a+b", {"group": "kind"}, "names a column"),
        ("greater-than", {"steps": "addition"}, "only for sign and for rules"),
        ("pairs.csv", {"column": ["a", "b"]}, "four different names"),
        (3, {}, "not a int"),
    ],
)
def test_bad_settings_are_explained(planted, task, options, message):
    with pytest.raises(ArithlensError, match=message):
        arithlens.diff(task, **planted | options)
    assert not Path("runs").exists()


def test_models_without_parts_or_in_two_precisions_are_refused(folder_of, modules):
    with pytest.raises(ArithlensError, match="cannot be cut into parts"):
        arithlens.diff("a+b", model=folder_of("mamba"), base=folder_of("mamba"))
    with pytest.raises(ArithlensError, match="Load both alike"):
        arithlens.diff("a+b", model=loaded(moved(modules[0]).bfloat16()), base=loaded(modules[0]))


def test_a_base_that_has_changed_since_training_is_refused(folder_of):
    start = shutil.copytree(folder_of("llama"), "start")
    trained = arithlens.finetune(model=start, rule="a+b", train_size=8, test_size=20, epochs=1)
    families.save(start, seed=5)
    with pytest.raises(ArithlensError, match="have changed since"):
        arithlens.diff("a+b", model=trained.path)

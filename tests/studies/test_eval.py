import json
import shutil

import families
import pytest
from safetensors.numpy import load_file, save_file
from transformers import GenerationConfig

import arithlens
from arithlens import ArithlensError
from arithlens.answers.stopping import StopRule
from arithlens.engine.text import decoding_for, is_cut_off
from arithlens.glossary import FirstUses
from arithlens.models.source import find_model
from arithlens.report.summary import one
from arithlens.studies.common.subtraction.published import published_figures
from arithlens.studies.registry import summary_of
from arithlens.tasks import asking

SMALL = {"subsets": "0-4", "templates": "1", "shots": [0]}
CHAT = "{% for m in messages %}<s>[{{ m.content }}]{% endfor %}A:"


@pytest.fixture
def silenced_by_its_tokenizer(tmp_path):
    """It would write `{-1}`, but after a lone `{` it writes `1}`."""
    follows = {"d": "{-", "{-": "1", "{": "1", "1": "}", "}": "x", "x": "x"}
    return families.scripted(tmp_path / "wired", families.tokenizer_with(("{", "-")), follows)


def test_healing_shows_a_minus_that_the_boundary_hid(silenced_by_its_tokenizer):
    run = arithlens.evaluate(model=silenced_by_its_tokenizer, boundary="both", **SMALL)
    outputs = run.predictions.groupby("boundary")["output"].unique().map(list).to_dict()
    assert outputs == {"literal": ["1}"], "healed": ["-1}"]}
    rows = run.metrics[run.metrics.template.isna()]
    where = {"form": "a-b", "case": "a<b"}
    assert one(rows, "sign_accuracy", boundary="literal", **where).value == 0
    assert one(rows, "sign_accuracy", boundary="healed", **where).value == 1
    assert (
        one(rows, "outcome_share", boundary="literal", outcome="sign_omitted", **where).value == 0.4
    )
    assert one(rows, "difference", compared="boundary", **where).value == pytest.approx(0.4)
    assert not run.info["warnings"]
    assert "with the token boundary healed, 0.0% and 40.0%" in summary_of(run).headline
    figures = {path.stem for path in run.path.glob("figures/*.png")}
    assert figures == {"operations", "order", "sign", "boundary", "errors"}


def test_sign_lens_and_tokens_see_the_same_boundary(silenced_by_its_tokenizer):
    small = {"model": silenced_by_its_tokenizer, "subset": "0-4", "templates": "1"}
    small["skip_controls"] = ["transfer", "random_weights", "shuffled"]
    sign = arithlens.sign(**small)
    said = sign.metrics.query("metric == 'sign_accuracy' and case == 'a<b'")
    assert dict(zip(said.boundary, said.value, strict=True)) == {"literal": 0, "healed": 1}
    assert "minus in 0.0% [0.0, 30.8] of prompts; with" in summary_of(sign).headline
    assert "boundary healed, it does so in 100.0%" in summary_of(sign).headline
    literal = arithlens.sign(boundary="literal", **small)
    assert "merges the end of the prompt" in literal.info["warnings"][0]
    lens = arithlens.lens(**small)
    assert one(lens.metrics, "minus_wins", layer=3, case="a<b").value == 1
    tokens = arithlens.tokens(model=silenced_by_its_tokenizer).metrics.query("metric == 'merges'")
    assert set(tokens.query("value == 1").template) == set("12345")
    assert set(tokens.query("value == 1").sign) == {"negative"}


@pytest.mark.usefixtures("no_figures")
def test_healing_a_trailing_space_on_smollm2_gives_the_unspaced_prompts_answers():
    run = arithlens.evaluate(
        subsets="2-4",
        forms="a-b",
        shots=[0],
        templates=["plain", "{equation} = "],
        max_new_tokens=3,
    )
    answers = run.predictions.groupby(["template", "boundary"])["output"].agg(list)
    pairs = zip(answers["plain", "literal"], answers["{equation} = ", "healed"], strict=True)
    assert all(f" {healed}".startswith(plain) for plain, healed in pairs)


def test_tokens_needs_only_a_tokenizer(cli, tmp_path):
    families.tokenizer_with(("1", "0"), ("{", "-")).save_pretrained(tmp_path / "alone")
    shown = cli("tokens --model alone --number 1,000 --prompt '[b]3, 8'").stdout
    assert "0 to 10 is one token" in shown
    assert "1│,│0│0│0" in shown
    assert "[│b│]│3│,│␣│8" in shown
    assert "negative answer's token: 1, 2, 3, 4, 5" in shown


def test_several_models_and_shots(cli, folder_of, subtractor, passes):
    line = f"eval --model {folder_of('gpt2')} --model {subtractor.path} --pairs 6 --shots 0,3"
    rows = json.loads(cli(f"{line} --max-new-tokens 4 --out run --json").stdout)
    run = arithlens.Run.open("run")
    assert {row["subset"] for row in rows} == {"single", "multi", "held-out"}
    assert len(run.predictions) == (2 * 5 + 1) * 12 * 3 * 2
    trained = {"model": str(subtractor.path), "form": "a-b", "shots": 0, "case": "all"}
    assert one(run.metrics[run.metrics.template.isna()], "sign_accuracy", **trained).value > 0.8
    assert run.predictions.query("shots == 3").prompt.str.count("=").eq(4).all()
    assert (run.path / "figures/shots.png").exists()
    passes.clear()
    assert cli(f"{line} --max-new-tokens 4 --out again").exit_code == 0
    assert not passes
    refused = cli(
        f"eval --model {folder_of('gpt2')} --pairs 6 --shots 0,3 --max-new-tokens 4 --out run"
    )
    assert "holds a different run" in refused.stderr


@pytest.mark.usefixtures("no_figures")
def test_a_chat_model_is_sampled_with_its_own_settings_and_a_seed(tmp_path, monkeypatch):
    tokenizer = families.tokenizer_with(bos=True, chat_template=CHAT)
    folder = families.save(tmp_path / "chat", tokenizer=tokenizer)
    GenerationConfig(do_sample=True, temperature=0.7, top_p=0.9).save_pretrained(folder)

    def answers(out, **options):
        monkeypatch.setenv("ARITHLENS_CACHE", str(tmp_path / f"cache-{out}"))
        small = SMALL | {"forms": "a-b", "samples": 3, "max_new_tokens": 6, "chat": True}
        return arithlens.evaluate(model=folder, out=out, **small, **options)

    run = answers("first")
    assert run.info["decoding"][folder]["sampling"]["temperature"] == 0.7
    assert run.predictions.prompt[0] == "<s>[### 0 - 1 = \\boxed{]A:"
    assert (run.predictions.groupby("prompt")["output"].nunique() > 1).all()
    assert answers("same").predictions.equals(run.predictions)
    assert not answers("other", seed=1).predictions["output"].equals(run.predictions["output"])
    assert len(answers("greedy", greedy=True).predictions) == 20
    assert run.predictions.query("cut_off").outcome.eq("unparsed").all()


def test_published_figures_stand_beside_a_model_of_the_paper(silenced_by_its_tokenizer):
    run = arithlens.evaluate(model=silenced_by_its_tokenizer, **SMALL | {"subsets": "single"})
    assert not [table for table in summary_of(run).tables if "Jobanputra" in table.title]
    run.info["models"][0]["location"] = "google/gemma-2-9b"
    (table,) = [table for table in summary_of(run).tables if "Jobanputra" in table.title]
    assert table.rows[0][2:4] == ["0.0% [0.0, 7.9]", "1.33%"]
    assert table.rows[3][1:] == ["10", "–", "0.00%", "–", "99.56%"]
    assert published_figures("Qwen/Qwen3-8B") == {0: (100.0, None)}


def test_the_paper_preset_is_the_full_protocol(cli):
    jobs = json.loads(
        cli("eval --model tiny --preset paper --subset single --form a-b --dry-run --json").stdout
    )
    assert [(job["job"].split(", ")[3], job["prompts"]) for job in jobs] == [
        (f"{shots}-shot", 450) for shots in (0, 3, 5, 10)
    ]


def test_too_many_prompts_are_refused_before_any_is_written():
    with pytest.raises(ArithlensError, match="limit is 2,000,000"):
        arithlens.evaluate(model="tiny", subsets="0-99999", pairs=10_000, shots=range(10))


@pytest.mark.usefixtures("no_figures")
def test_steering_sees_and_gates_a_minus_that_follows_a_lone_brace(tmp_path):
    follows = {"d": "{", "{": "-", "-": "1", "{-": "1", "1": "}"}
    model = families.scripted(tmp_path / "late", families.tokenizer_with(("{", "-")), follows)
    weights = load_file(f"{model}/model.safetensors")
    # A faint trace of the operands, so that there is a direction to steer along.
    weights["model.layers.0.self_attn.o_proj.weight"] += 1e-3
    save_file(weights, f"{model}/model.safetensors")
    run = arithlens.steer(model=model, templates="1", doses=[-1], random_directions=2)
    assert one(run.metrics, "minus_rate", series="direction", dose=0, case="a>b").value == 1
    assert one(run.metrics, "minus_rate", series="random", dose=-1, case="a>b").value == 1
    gated = run.predictions.query("series == 'oracle_gate'")
    assert (gated["output"].str.contains("-") == (gated.expected < 0)).all()


def test_only_the_models_own_end_tokens_end_an_answer_at_the_limit(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("llama"), tmp_path / "model")
    GenerationConfig(eos_token_id=[7, 8]).save_pretrained(folder)
    source = find_model(str(folder))
    decoding, never = decoding_for(source.tokenizer, source.generation_config, 2), StopRule()
    assert not is_cut_off([9], never, decoding)
    assert not is_cut_off([9, 8], never, decoding)
    assert not is_cut_off([9, source.tokenizer.eos_token_id], never, decoding)
    assert is_cut_off([9, 10], never, decoding)
    assert not is_cut_off([9, 10], StopRule((source.tokenizer.decode([10]),)), decoding)


def test_a_large_dry_run_is_estimated_from_a_sample_and_tokens_have_a_limit(cli, monkeypatch):
    encoded, encode = [], asking.encode
    monkeypatch.setattr(
        asking, "encode", lambda t, texts, chat: encoded.extend(texts) or encode(t, texts, chat)
    )
    line = "eval --model tiny --subset 0-99999 --template plain --form a-b --dry-run --json"
    (job,) = json.loads(cli(f"{line} --shots 50 --pairs 400").stdout)
    assert job["prompts"] == 800 > 3 * len(encoded)
    monkeypatch.setattr(asking, "_SAMPLE_CHARACTERS", 10**9)
    (exact,) = json.loads(cli(f"{line} --shots 50 --pairs 400").stdout)
    assert job["tokens"] == pytest.approx(exact["tokens"], rel=0.01)
    monkeypatch.setattr(asking, "_SAMPLE_CHARACTERS", 20_000)
    many = ",".join(map(str, range(35, 51)))
    assert "limit is 200,000,000" in cli(f"{line} --shots {many} --pairs 10000").stderr


@pytest.mark.usefixtures("no_figures")
def test_a_minus_on_every_prompt_is_the_first_thing_said_and_near_ties_have_their_own_n():
    model = families.scripted("model", families.tokenizer_with(), {"{": "-", "-": "1", "1": "}"})
    skipped = ["transfer", "random_weights", "shuffled"]
    summary = summary_of(
        arithlens.sign(model=model, subset="0-4", templates="1", skip_controls=skipped)
    )
    for text in (summary.headline, summary.findings[0]):
        assert text.startswith("The model writes a minus on every prompt")
    assert "n = 20" in summary.tables[0].title
    assert "Near-ties (n = 8)" in summary.tables[0].header
    assert "operands differ by 1" in FirstUses()(summary.tables[0].header[-1:])[0].meaning


@pytest.mark.usefixtures("no_figures")
def test_a_finetune_is_said_to_be_asked_what_it_never_learnt(subtractor):
    def warnings(**settings):
        run = arithlens.evaluate(model=subtractor.path, pairs=5, max_new_tokens=1, **settings)
        return " ".join(run.info["warnings"])

    assert warnings(forms="a-b") == ""
    assert "are new to it" in warnings()
    assert "prompts like '12-34='" in warnings(forms="a-b", templates="1")
    products = arithlens.products(model=subtractor.path, pairs=150, targets="A2*B2")
    assert "fine-tuned on a-b" in products.info["warnings"][0]

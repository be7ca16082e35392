"""One way to ask: every study gets the same prompts, checks and doubts."""

import json
from dataclasses import replace

import families
import pandas as pd
import pytest

from arithlens import ArithlensError
from arithlens.datasets.formats import PLAIN_FORMAT, prediction
from arithlens.datasets.problems import Problem, group_numbers_in
from arithlens.datasets.rules import Rule
from arithlens.datasets.shots import Shots
from arithlens.datasets.subtraction import total
from arithlens.models.source import find_model
from arithlens.studies.registry import find
from arithlens.tasks.asking import Asking
from arithlens.tasks.forks import at_forks
from arithlens.tasks.lined_up import LinedUp

CHAT = "{{ messages[0].content }}|A:"
# What each study needs beside its model.
STUDIES = {
    "sign": {},
    "lens": {},
    "patch": {},
    "steer": {},
    "eval": {},
    "numbers": {},
    "products": {},
    "circuit": {"task": "a+b"},
    "algorithm": {"steps": "addition", "pairs": 60},
}


def sum_of(*operands):
    return Problem(operands, operands, "+", sum(operands))


def study_of(command, **options):
    entry = find(command)
    return entry.study(entry.settings(**STUDIES[command], **options))


@pytest.fixture(scope="module")
def plain():
    return Asking(find_model("tiny"), [PLAIN_FORMAT])


def test_a_problem_has_any_number_of_named_operands(plain):
    asking = replace(plain, shots=Shots([[(4, 4, 1)]]))
    task = asking.task(sum_of, [(1, 2, 3), (3, 1, 2), (1, 2, 4)])
    assert task.prompts[1].text == "4 + 4 + 1 = 9\n3 + 1 + 2 ="
    assert list(task.groups) == [0, 0, 1]

    rows = [prediction(PLAIN_FORMAT, problem, " 6", cut_off=False) for problem in task.problems]
    assert [rows[1][name] for name in ("a", "b", "c", "outcome")] == [3, 1, 2, "correct"]
    assert group_numbers_in(pd.DataFrame(rows)) == [0, 0, 1]


def test_pairs_are_made_alike_for_patching_and_for_interchange(plain):
    task = plain.task(sum_of, [(5, 6, 1), (7, 6, 2)])
    spell = task.source.tokenizer.decode
    (forked,) = at_forks(task.source.tokenizer, [task.pair(*task.prompts)])
    assert (spell(forked.base.tokens), spell(forked.source.tokens)) == (
        "5 + 6 + 1 = 1",
        "7 + 6 + 2 = 1",
    )
    sides = forked.readout.tokens, forked.readout.against
    assert [spell(list(side)) for side in sides] == ["2", "5"]
    assert (forked.group, forked.cells["c"]) == ("(1, 5, 6)", 1)

    lined_up = LinedUp(task)
    (pair,) = lined_up.pairs([0], [1], lined_up.answers[[1]])
    assert spell(pair.base.tokens + pair.base.answer_tokens) == "5 + 6 + 1 = 12"
    assert spell(pair.base.tokens + pair.target) == "5 + 6 + 1 = 15"


@pytest.mark.parametrize("answers", [("1", "12"), ("12", "12")])
def test_answers_with_no_fork_make_no_pair(plain, answers):
    task = plain.task(total, [(1, 2), (3, 4)])
    pair = task.pair(*task.prompts)
    base, source = replace(pair.base, answer=answers[0]), replace(pair.source, answer=answers[1])
    assert at_forks(task.source.tokenizer, [replace(pair, base=base, source=source)]) == [None]


def test_templates_come_before_a_runs_format_and_that_before_the_usual(subtractor):
    source = find_model(str(subtractor.path))
    assert Asking.of(source, usual=[PLAIN_FORMAT]).formats == [source.trained_on.format]
    assert Asking.of(source, usual=[], templates="plain").formats == [PLAIN_FORMAT]
    assert Asking.of(source, usual=[]).warnings(Rule.parse("a-b")) == []


def test_a_chat_models_reply_is_begun_only_where_it_must_answer_at_once():
    tokenizer = families.tokenizer_with(chat_template=CHAT)
    source = find_model(families.save("chat", tokenizer=tokenizer))
    asking = Asking.of(source, usual=[PLAIN_FORMAT], chat=True)
    (free,) = asking.task(total, [(1, 2)]).prompts
    (begun,) = asking.at_once().task(total, [(1, 2)]).prompts
    assert (free.text, free.invites_prose) == ("1 + 2 =|A:", True)
    assert (begun.text, begun.invites_prose) == ("1 + 2 =|A:\\boxed{", False)
    with pytest.raises(ArithlensError, match="no chat template"):
        Asking.of(find_model("tiny"), usual=[PLAIN_FORMAT], chat=True)


@pytest.mark.parametrize("command", STUDIES)
def test_every_study_says_that_a_model_is_untrained(command):
    options = {} if command in ("products", "numbers") else {"template": "plain"}
    if command in ("sign", "lens", "patch", "steer", "eval"):
        options = {"templates": "plain"}
    warnings = study_of(command, model="tiny", **options).warnings
    assert any(warning.startswith("tiny is untrained.") for warning in warnings)


@pytest.mark.parametrize("command", sorted(set(STUDIES) - {"products"}))
def test_every_study_says_when_its_prompts_are_new_to_a_run(command, adder):
    has_one_template = command in ("numbers", "circuit", "algorithm")
    options = {"template" if has_one_template else "templates": "plain", "shots": 1}
    warnings = json.dumps(study_of(command, model=str(adder), **options).warnings)
    assert "fine-tuned without examples" in warnings
    assert "fine-tuned on prompts like" in warnings

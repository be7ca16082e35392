from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arithlens import ArithlensError
from arithlens.datasets.algorithms import Algorithm
from arithlens.datasets.built_in_algorithms import RULE_OF, built_in_text
from arithlens.datasets.rules import Rule
from arithlens.settings.algorithms import GivenAlgorithm

CARRY = "carry = (A2 + B2) // 10\nanswer = 10 * (A1 + B1 + carry) + (A2 + B2) % 10\n"
OPERAND = st.integers(10, 99)


def built_in(name, digits=2):
    return Algorithm.parse(built_in_text(name, digits), digits)


def swapped(algorithm, name, base, source):
    own, other = (algorithm.values(*np.array([pair]).T) for pair in (base, source))
    return algorithm.counterfactual(own, {name: other[name]}).item()


@pytest.mark.parametrize("digits", [2, 3, 5])
@pytest.mark.parametrize("name", RULE_OF)
def test_a_built_in_algorithm_computes_its_rule_from_every_step(name, digits):
    algorithm = built_in(name, digits)
    algorithm.check(Rule.parse(RULE_OF[name]))
    assert algorithm.ancestors()["answer"] == {step.name for step in algorithm.steps}


@pytest.mark.parametrize(
    ("algorithm", "step", "base", "source", "answer"),
    [
        ("lattice", "A1*B2", (23, 45), (71, 18), 23 * 45 + 10 * (7 * 8 - 2 * 5)),
        ("lattice", "carry0", (23, 45), (19, 19), 23 * 45 + 10 * (8 - 1)),
        ("standard", "B2*a", (23, 45), (71, 18), 23 * 40 + 71 * 8),
        ("repetitive", "a*(b//2)", (23, 45), (10, 18), 10 * 9 + 23 * 23),
        ("egyptian", "a*(b%4)", (23, 45), (71, 18), 23 * 44 + 71 * 2),
        ("addition", "carry0", (23, 45), (19, 19), 78),
        ("subtraction", "sign", (23, 45), (71, 18), 22),
        ("subtraction", "borrow0", (45, 23), (71, 18), 12),
    ],
)
def test_a_swapped_step_gives_the_answer_worked_out_by_hand(algorithm, step, base, source, answer):
    assert swapped(built_in(algorithm), step, base, source) == answer


@given(st.sampled_from(list(RULE_OF)), OPERAND, OPERAND)
def test_a_steps_own_value_changes_nothing(name, a, b):
    algorithm = built_in(name)
    answers = {swapped(algorithm, step.name, (a, b), (a, b)) for step in algorithm.steps}
    assert answers == {Rule.parse(RULE_OF[name])(a, b)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "cary = A2 + B2 > 9\n\nanswer = a + b + carry",
            "line 3 .* carry is unknown. Did you mean cary",
        ),
        ("x = A3\nanswer = a + b", "line 1 .* A3 is unknown"),
        ("x = a2\nanswer = a + b", "a2 is unknown"),
        ("x = y + 1\ny = x\nanswer = y", "line 1 .* x depends on itself, by the cycle x → y → x"),
        ("x = x + 1\nanswer = x", "cycle x → x"),
        ("x = y\ny = a\nanswer = x + b", "line 1 .* before line 2 defines it"),
        ("x = a\nx = b\nanswer = x", "line 2 .* defined again, after line 1"),
        ("A1 = 3\nanswer = a + b", "A1 is an input"),
        ("x = a\nk = A2 // 10\nanswer = x + b", "line 2 .* k never varies: it is 0 for a = 10"),
        (
            CARRY.replace(" + carry", ""),
            "line 2 .* a = 11, b = 19 it is 20, and the rule a.b gives 30",
        ),
        ("A1*b = A2 * b\nanswer = a + b", "line 1 .* differs from its name"),
        ("x = a // B2\nanswer = a + b", "line 1 .* divides by zero for a = 10, b = 10"),
        ("x = a * 99999999999999999\nanswer = a + b", "exceeds 18 digits for a = 1"),
        (f"x = {10**30}\nanswer = a + b", "exceeds 18 digits"),
        ("x = a / 10\nanswer = x", "line 1 .* is not a step"),
        ("x = a ** b\nanswer = x", "is not a step"),
        ("x = 0 < a < b\nanswer = x", "is not a step"),
        ("x = True\nanswer = x", "is not a step"),
        ("x = \nanswer = x", "is not a step"),
        ("x = open('made', 'w')\nanswer = x", "is not a step"),
        ("x = exit(1)\nanswer = x", "is not a step"),
        ("x = " + "-" * 500 + "a\nanswer = x", "over 400 characters"),
        ("answer = a + b", "one or more steps and then the answer"),
        ("answer = a + b\nx = a", "one or more steps and then the answer"),
        ("".join(f"x{i} = a\n" for i in range(65)) + "answer = a + b", "at most 64 steps"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(ArithlensError, match=message):
        Algorithm.parse(text, 2).check(Rule.parse("a+b"))


def test_the_deepest_line_and_the_most_steps_are_read():
    text = "".join(f"x{i} = {'-' * 390}a\n" for i in range(64)) + "answer = x63 + b"
    assert swapped(Algorithm.parse(text, 2), "x63", (11, 22), (33, 44)) == 55


@pytest.mark.parametrize(
    "stored",
    [
        b"\xef\xbb\xbf" + CARRY.replace("\n", "\r\n").encode(),
        CARRY.replace("\n", "\r").encode(),
        f"# The carry\n\n\t{CARRY}  # done".replace("* (", "×\xa0(")
        .replace("%", "mod")
        .encode()
        .replace(b"(A2 + B2) mod 10", b"((A2 + B2) mod 10)"),
        CARRY.replace("\n", "; ").encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(stored):
    Path("carry.txt").write_bytes(stored)
    algorithm = GivenAlgorithm.of("carry.txt").for_digits(2)
    algorithm.check(Rule.parse("a+b"))
    assert swapped(algorithm, "carry", (23, 45), (19, 19)) == 78


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("latice", "Did you mean lattice"),
        ("missing.txt", "no algorithm or file 'missing.txt'"),
        ("wide.txt", "not UTF-8"),
        (".", "cannot be read"),
        ("x = a\n" * 20_000, "at most 100,000 characters"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_no_algorithm_is_refused(given, message):
    Path("wide.txt").write_text(CARRY, encoding="utf-16")
    with pytest.raises(ArithlensError, match=message):
        GivenAlgorithm.of(given)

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
        ("x = A3\nanswer = a + b", "line 1 .* A3 is unknown. With --digits 2, .* A1 .* to A2"),
        ("x = a2\nanswer = a + b", r"a2 is unknown. Did you mean A2\?"),
        ("x = B\nanswer = a + b", r"B is unknown. Did you mean b\?"),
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
        ("x = a * b\nanswer = x", r"computes a\*b, .* the rule a\+b. Pass --rule 'a\*b'"),
        ("x = a / 10\nanswer = x", "line 1 .* '/' is not allowed. Write //"),
        ("x = a\ny = a ÷ 10\nanswer = x", "line 2 .* '÷' is not allowed. Write //"),
        ("x = a ** b\nanswer = x", r"'\*\*' is not allowed. Write a power as a product"),
        ("x = a^2\nanswer = x", r"'\^' is not allowed. Write a power as a product"),
        ("x = A2 + B2 ≥ 10\nanswer = x", "line 1 .* '≥' is not allowed. Write >="),
        ("x = a = b\nanswer = x", "Write == to compare"),
        ("x = 0.1 * a\nanswer = x", "Numbers are whole"),
        ("x = 10A1\nanswer = x", "10A1 is neither a name nor a plain number"),
        ("x = a + 08\nanswer = x", "08 is neither .* leading zero"),
        ("x = 10(a + b)\nanswer = x", "operator is missing before a bracket"),
        ("x = (a + b\nanswer = x", "brackets do not pair up"),
        ("x = a +\nanswer = x", "operator or a number is missing"),
        ("x = a mod 10 + b\nanswer = x", "line 1 .* what follows mod is ambiguous"),
        ("x = 0 < a < b\nanswer = x", "comparisons cannot be chained"),
        ("x = True\nanswer = x", "the word True is reserved"),
        ("x = 1 if a else 0\nanswer = x", "the word if is reserved"),
        ("in = a\nanswer = a + b", "where its name should be, the word in is reserved"),
        ("dizaïne = a\nanswer = a + b", "'ï' is not allowed. Names take"),
        ("x = \nanswer = x", "there is no formula"),
        ("a < b\nanswer = a + b", "it has no name"),
        ("a >= b\nanswer = a + b", "it has no name"),
        ("x = open('made', 'w')\nanswer = x", r"open\(…\) calls a function"),
        ("x = " + "-" * 500 + "a\nanswer = x", "over 400 characters"),
        ("x = " + "-" * 390 + "a*b\nanswer = x", "line 1 .* over 100 operations"),
        ("-" * 390 + "a*b\nanswer = a + b", "line 1 .* over 100 operations"),
        ("x = " + "a+" * 195 + "b\nanswer = x", "line 1 .* over 100 operations"),
        ("x = " + "-(" * 130 + "a" + ")" * 130 + "\nanswer = x", "over 100 operations"),
        ("# nothing", "has no steps"),
        ("answer = a + b", "line 1 .* no step comes before answer"),
        ("answer = a + b\nx = a", "line 2 .* x comes after answer"),
        ("x = a\nAnswer = x + b", "line 2 .* Answer must be written answer"),
        ("x = a\ntotal = x + b", "line 2 .* the last step is total, and not answer"),
        ("".join(f"x{i} = a\n" for i in range(65)) + "answer = a + b", "at most 64 steps"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(ArithlensError, match=message):
        Algorithm.parse(text, 2).check(Rule.parse("a+b"))


def test_the_deepest_line_and_the_most_steps_are_read():
    text = "".join(f"x{i} = {'-' * 98}a*1*1\n" for i in range(64)) + "answer = x63 + b"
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
    algorithm = GivenAlgorithm.of("carry.txt", "STEPS").for_digits(2)
    algorithm.check(Rule.parse("a+b"))
    assert swapped(algorithm, "carry", (23, 45), (19, 19)) == 78


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("latice", "Did you mean lattice"),
        ("missing.txt", "no algorithm or file 'missing.txt'"),
        ("wide.txt", "not UTF-8"),
        (".", "cannot be read"),
        ("", "STEPS is empty"),
        (" \n", "STEPS is empty"),
        ("empty.txt", "empty.txt: The algorithm has no steps"),
        ("x = a\n" * 20_000, "at most 100,000 characters"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_no_algorithm_is_refused(given, message):
    Path("empty.txt").touch()
    Path("wide.txt").write_text(CARRY, encoding="utf-16")
    with pytest.raises(ArithlensError, match=message):
        GivenAlgorithm.of(given, "STEPS")


@pytest.mark.parametrize("name", RULE_OF)
def test_a_built_in_algorithm_takes_the_documented_digits_and_then_names_the_option(name):
    longest = {"lattice": 5, "egyptian": 6}.get(name, 8)
    given = GivenAlgorithm.of(name, "STEPS")
    given.for_digits(longest).check(Rule.parse(RULE_OF[name]))
    with pytest.raises(
        ArithlensError, match=f"up to (--digits {longest}|{longest} digits. Lower --digits)"
    ):
        given.for_digits(longest + 1)

import re
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import product

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from arithlens.answers.calculator import add, parse_call
from arithlens.answers.traces import Trace
from arithlens.datasets.styles import Style
from arithlens.datasets.sums import VARIED, Sum, Sums, group_of

OPERANDS = st.integers(1, 40).flatmap(lambda digits: st.integers(0, 10**digits))
STYLES = [Style("direct"), Style("cot"), Style("cot", verbose=True), Style("tool")]


def graded(style, a, b, output, cut_off=False):
    return Style(style).grade(Sum(a, b, "{a} + {b}"), output, cut_off)


def test_the_sources_traces():
    assert Trace.of(10000, 999).compact() == (
        "10000+00999, 0+9=9→9c0, 0+9=9→9c0, 0+9=9→9c0, 0+0=0→0c0, 1+0=1→1c0, →10999"
    )
    assert Trace.of(1, 99).verbose() == (
        "01 + 99; col1: 1+9+0=10, write 0 carry 1; col2: 0+9+1=10, write 0 carry 1; "
        "final carry 1; answer=100"
    )
    assert Trace.of(1, 99).compact() == "01+99, 1+9=10→0c1, 0+9+1=10→0c1, →100"


@given(OPERANDS, OPERANDS)
@example(0, 0)
@example(1, 10**20 - 1)
def test_every_step_of_a_trace_is_true(a, b):
    copy, *steps, answer = Trace.of(a, b).compact().split(", ")
    assert list(map(int, copy.split("+"))) == [a, b]
    assert len(steps) == len(str(max(a, b)))
    for place, step in enumerate(steps):
        *terms, total, digit, carry = map(int, re.findall(r"\d+", step))
        unit = 10**place
        assert terms[:2] == [a // unit % 10, b // unit % 10]
        assert sum(terms[2:]) == (a % unit + b % unit) // unit
        assert sum(terms) == total == 10 * carry + digit
        assert digit == (a + b) // unit % 10
    assert answer == f"→{a + b}"


@given(OPERANDS, OPERANDS, st.sampled_from(STYLES))
def test_a_target_grades_as_right_in_every_part(a, b, style):
    problem = Sum(a, b, "{a} + {b}")
    row = style.grade(problem, style.target(problem), False)
    assert (row["outcome"], row["parsed"]) == ("correct", a + b)
    assert all(value for name, value in row.items() if name.endswith("_right"))


@pytest.mark.parametrize(
    ("output", "outcome", "wrong_steps"),
    [
        ("8+5, 8+5=13→3c1, →13", "copy_error", ["copy"]),
        ("18+25, 8+5=12→2c1, 1+2+1=4→4c0, →42", "column_error", ["column"]),
        ("18+25, 8+5=13→3c1, →13", "column_error", ["column"]),
        ("18+25, 8+5=13→3c1, 1+2=3→3c0, →33", "carry_error", ["carry"]),
        ("18+25, 8+5=13→3c0, 1+2=3→3c0, →33", "carry_error", ["carry"]),
        ("18+25, 8+5=13→3c1, 1+2+1=4→4c0, →34", "answer_error", ["answer"]),
        ("18+25, 8+5=12→2c1, 1+2+1=4→4c0, →43", "correct", ["column", "answer"]),
        ("18+25, 43", "malformed_trace", ["column", "carry", "answer"]),
        ("18+25, 8+5=13→3c1, 1+2+1=4→4c0, 43", "malformed_trace", ["answer"]),
        ("", "malformed_trace", ["copy", "column", "carry", "answer"]),
    ],
)
def test_a_trace_is_classed_by_its_first_faulty_step(output, outcome, wrong_steps):
    row = graded("cot", 18, 25, output)
    steps = ("copy", "column", "carry", "answer")
    assert row["outcome"] == outcome
    assert [step for step in steps if not row[f"{step}_right"]] == wrong_steps
    assert not row["trace_right"]


@pytest.mark.parametrize(
    ("a", "b", "call", "outcome"),
    [
        (241527736, 375562333, "241527736, 3755623333", "duplicated_digit"),
        (77043, 72111115, "77043, 721111115", "duplicated_digit"),
        (222222, 5, "22222, 5", "truncated_operand"),
        (12345, 5, "1245, 5", "truncated_operand"),
        (-12345678, 876888881, "12345678, 876888881", "dropped_sign"),
        (123, 5, "132, 5", "wrong_operand"),
        (Decimal("0.1"), Decimal("0.24"), "0.1, 0.24", "correct"),
        (1, 2, "1,2", "malformed_call"),
    ],
)
def test_call_failures(a, b, call, outcome):
    assert graded("tool", a, b, f"<tool>add({call})</tool>")["outcome"] == outcome


def test_call_and_result_are_scored_apart():
    row = graded("tool", 1, 2, "<tool>add(2, 1)</tool>")
    assert (row["outcome"], row["call_right"]) == ("correct", False)


@pytest.mark.parametrize(
    ("style", "output"), [("direct", "43"), ("cot", "18+25, →43"), ("tool", "<t")]
)
def test_cut_off_output_is_its_own_class(style, output):
    assert graded(style, 18, 25, output, cut_off=True)["outcome"] == "cut_off"


def test_a_trace_whose_last_number_was_cut_has_right_columns_and_no_answer():
    row = graded("cot", 50, 61, "50+61, 0+1=1→1c0, 5+6=11→1c1, →111", cut_off=True)
    assert (row["parsed"], row["answer_right"], row["trace_right"]) == (None, False, False)
    assert row["columns_right"] == [True, True]


@pytest.mark.parametrize(
    "call",
    [
        "add(1+1, 2)",
        "add(1e3, 2)",
        "add(NaN, 2)",
        "add(٣, 2)",
        "add(1_0, 2)",
        "add(1, 2, 3)",
        "sub(1, 2)",
        "add(open('x', 'w'), 2)",
    ],
)
def test_the_parser_takes_two_plain_numbers_only(call):
    assert parse_call(f"<tool>{call}</tool>") is None
    assert parse_call("so <tool>add(1, 2)</tool>") is None


@given(
    st.lists(
        st.from_regex(r"-?[0-9]{1,60}(\.[0-9]{1,60})?", fullmatch=True), min_size=2, max_size=2
    )
)
def test_the_calculator_is_exact(operands):
    assert Fraction(add(*operands)) == sum(map(Fraction, operands))


def test_the_calculator_takes_integers_past_pythons_limit_on_digits():
    assert add("9" * 6000, "1") == 10**6000


def test_cells_are_even_capped_and_split_by_unordered_pair():
    sums, cells = Sums(VARIED, 0), list(product(range(1, 4), repeat=2))
    parts = [sums.draw(part, cells, 2500) for part in ("train", "validation", "test")]
    sizes = Counter((len(str(each.a)), len(str(each.b))) for each in parts[0])
    assert len({(each.a, each.b) for each in parts[0]}) == 2500
    assert sum(each.a < 10 and each.b < 10 for part in parts for each in part) == 100
    assert max(sizes.values()) - min(n for cell, n in sizes.items() if cell != (1, 1)) <= 1
    pairs = [{frozenset((each.a, each.b)) for each in part} for part in parts]
    assert len(set.union(*pairs)) == sum(map(len, pairs))
    assert {each.wording for each in parts[0]} == set(VARIED)


def test_groups_and_trailing_runs():
    groups = [group_of(cell, range(2, 8)) for cell in [(7, 2), (8, 9), (3, 8), (8, 3), (1, 4)]]
    assert groups == ["in_range", "both_large", "small_large", "large_small", "shorter"]
    assert Sum(16842957, 1773685222, "").trailing_run == 3
    made = Sums(VARIED, 0).with_trailing_runs(range(8, 12), 10)
    assert Counter(each.trailing_run for each in made) == dict.fromkeys(range(1, 6), 10)
    assert {len(str(each.a)) for each in Sums(VARIED, 0).with_trailing_runs(range(4, 6), 9)} == {5}

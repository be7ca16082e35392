import pytest
from hypothesis import given
from hypothesis import strategies as st

from arithlens import parse_answer
from arithlens.evaluation.outcomes import classify
from arithlens.evaluation.parsing import parse_open_box
from arithlens.evaluation.positions import Layout
from arithlens.evaluation.stopping import StopRule

CASES = {
    -3: [
        *(
            "-3",
            "−3",
            "- 3",
            "-  3",
            "\\boxed{-\\ 3}",
            "–3",
            "\\boxed{-3}",
            "2 - 5 = -3",
            "$-3$",
            "(-3)",
            "-(3)",
            "**-3**",
        ),
        *("\\boxed{\\text{-3}}", "The answer is -3.", "\n -3\n4", "\\boxed{2 - 5 = -3}", "-$3"),
        *("<think>\\boxed{3}</think>So \\boxed{1}, no:\n\\boxed{-3}", "-3.0", "=-3"),
    ],
    72: ["72, in total", "72.", "0072", "+72", "72 - nothing else"],
    29: ["29.00."],
    73: ["**73**"],
    70000: ["70,000", "\\boxed{70{,}000}", "\\boxed{70\\,000}"],
    0: ["0", "-0"],
    None: [
        *("2.5", "none", "", "-", ".5", "1/2", "\\boxed{\\frac{1}{2}}", "1e5", "2^3", "3 - 8 ="),
        *("\\boxed{12", "\\boxed{}", "<think>5", "so\n5", "9" * 5000),
    ],
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [(t, e) for e, texts in CASES.items() for t in texts],
    ids=lambda x: str(x)[:30],
)
def test_parse_answer(text, expected):
    assert parse_answer(text) == expected


@given(
    st.integers(-(10**40), 10**40), st.sampled_from(["{}", " {:,}.", "x = {}\n1", "\\boxed{{{}}}"])
)
def test_any_integer_is_read_back(number, pattern):
    assert parse_answer(pattern.format(number)) == number


@given(st.text("-−0123456789.,=\\{} \nboxed²٣"))
def test_any_text_gives_an_integer_or_none(text):
    assert isinstance(parse_answer(text), int | None)


def test_an_open_box_is_read_to_its_own_closing_brace():
    assert parse_open_box("-5} or \\boxed{7}") == -5
    assert parse_open_box("555555") is None
    stop = StopRule(closes_box=True)
    assert [stop(text) for text in ("1{,}0", "1{,}000}")] == [False, True]


def test_a_line_stop_waits_for_content():
    assert [StopRule(("\n",))(text) for text in ("\n", "\n5", "\n5\n")] == [False, False, True]


@pytest.mark.parametrize(
    ("expected", "parsed", "outcome"),
    [
        (-5, -5, "correct"),
        (0, 0, "correct"),
        (-5, 5, "sign_omitted"),
        (5, -5, "sign_spurious"),
        (-5, -4, "wrong_magnitude"),
        (5, 0, "wrong_magnitude"),
        (-5, 0, "both_wrong"),
        (5, -4, "both_wrong"),
        (5, None, "unparsed"),
    ],
)
def test_outcomes(expected, parsed, outcome):
    assert classify(expected, parsed) == outcome


def test_positions_are_right_aligned_and_a_misfit_is_wrong_everywhere():
    layout = Layout(4, signed=False)
    assert layout.hits(408, 418) == [True, True, False, True]
    assert layout.hits(1408, 408) == [False, True, True, True]
    for misfit in (None, 10408, -408):
        assert layout.hits(408, misfit) == [False] * 4
    assert Layout.covering(-89, 89).hits(-12, 12) == [False, True, True]

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arithlens import parse_answer
from arithlens.answers.outcomes import classify
from arithlens.answers.parsing import parse_continuation, parse_open_box, parse_reply
from arithlens.answers.positions import Layout
from arithlens.answers.stopping import StopRule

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
    -6: [
        *(r"\boxed{\boldsymbol{-6}}", r"\boxed{\color{red}{-6}}", r"\boxed{-\$6}", "negative 6"),
        *(r"\boxed{\textcolor[rgb]{1,0,0}{-6}}", r"\boxed{{-}6}", r"\boxed{-\mathbf{6}}", "-€6"),
        *(r"\boxed{\textminus 6}", "<b>&minus;6</b>", "minus 6", "It is Negative 6.", "*-6*"),
        *("The answer is:\n\n\\[ -6 \\]", "-6 is the answer to 2 - 8.", "#### -6", "－６"),
        *(
            "[THINK]6[/THINK]-6",
            "6</think>-6",
            "-6<|im_end|>9",
            "The answer is -6. Check: 8 - 6 = 2",
        ),
    ],
    -5: [" -5, 8 - 3 = 5", "-5\n8 - 3 = 5", "The answer is 5. No, sorry, the answer is -5."],
    3: [
        *("14 - 11 is 3.", "14 minus 11 equals 3", "The difference between 14 and 11 is 3."),
        *("Subtracting 11 from 14 gives 3.", "14 - 11 = 3\n\nI hope that helps!", "3 = 14 - 11"),
        "1. Take 10: 14 - 10 = 4\n2. Take 1 more: 4 - 1 = 3\n\nThe final answer is **3**.",
        "14 - 10 = 4\n4 - 1 = 3\nSo, 14 - 11 = 3.",
        *("<think>8</think>3", r"\boxed{\phantom{-}3}", "3 apples", "3 — as you can see"),
    ],
    12480: ["12\u202f480", "12\u00a0480", "12\u2009480", "12'480", "12_480", r"12,\!480"],
    61: [
        *("Let me see.\n\\boxed {61}", r"\boxed{61} and \boxed{}", "６１", r"\boxed{６１}", "٦١"),
        *(r"\boxed{61}, given as \boxed{answer}", r"\boxed{61 \text{ apples}}"),
    ],
    None: [
        *(r"\boxed{5 - 9}", r"\boxed{4 \times 10^{3}}", r"\boxed{5!}", r"\boxed{|-6|}", "10²"),
        *(r"\boxed{5, 6}", r"3 - \boxed{8} = -5", r"-\boxed{6}", r"\boxed{\pm 6}", r"\boxed{6x}"),
        *("14 - 11", "What is 14 - 11?", "Is it 3?", "3 or 4", "3, 4, 5", "12 480", "12,48"),
        *("14 - 10 = 4\n4 - 1 = 3", "First, 14 - 10 = 4.\nNow take one more.", "1. Subtract them"),
        *("14\n- 11\n----\n3", "a = 14\nb = 11", "The answer is not 6", "6 thousand", "12.000"),
        *("Answer - 6", "Answer:\n- 6", "—6", "-CHF 6", "6, but negative", "6 below zero", "6-"),
        *("The result is negative. Its size is 6.", "The answer is 5. Wait, 3 - 8 = -5."),
        *("The answer is 5. The answer is 6.", "4<unk>9", "[THINK]5", "2 * 3", "2**3", "3:45"),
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


MINUSES = [
    "-",
    "−",
    "–",
    "－",
    "- ",
    "negative ",
    "minus ",
    "{-}",
    "&minus;",
    "—",
    "\\text{-}",
    "➖",
]
CURRENCIES = ["", "", "$", "\\$", "€", "USD ", "US$"]
SEPARATORS = ["", ",", ".", " ", ", ", "'", "_", "{,}", "\\,", "\u202f", "\u00a0", "\u2009", "٬"]
SCRIPTS = ["0123456789", "０１２３４５６７８９", "٠١٢٣٤٥٦٧٨٩"]
STYLES = [
    *("@", "**@**", "*@*", "_@_", "`@`", "$@$", "(@)", "[@]", '"@"', "'@'", "<b>@</b>", "\\(@\\)"),
    *("\\boxed{@}", "\\mathbf{@}", "\\color{red}{@}", "\\unknown{@}", "\\left(@\\right)", "✅@"),
    *("\\textcolor[HTML]{FF0000}{@}", '<span style="color:#333">@</span>', "\\text{@ apples}"),
]
SENTENCES = [
    *("@", " @\n", "@.", "@, as 27 - 14 shows", "The answer is @.", "Answer:\n\n@", "x = @"),
    *("27 - 14 = @", "27 minus 14 is @!", "The difference between 27 and 14 is @.", "It makes @"),
    *("Step 1: 27 - 10 = 17\nStep 2: take 4 more\nSo the result is @.", "@ is the answer"),
    *("1. Write 27.\n2. Take 14.\n\nFinal answer: @", "<think>It is 13.</think>@<|end|>9"),
    *("What is 27 - 14? Well, @ of course.", "I get @. Ask me 2 more!", "@\n28 - 14 = 14"),
]


@st.composite
def written_integers(draw):
    def one_of(options):
        return draw(st.sampled_from(options))

    number = draw(st.integers(-(10**12), 10**12) | st.integers(-2000, 2000))
    digits = f"{abs(number):,}".replace(",", one_of(SEPARATORS))
    digits = digits.translate(str.maketrans(SCRIPTS[0], one_of(SCRIPTS)))
    sign = one_of(MINUSES if number < 0 else ["", "", "+"])
    text = sign + one_of(STYLES).replace("@", one_of(CURRENCIES) + digits)
    return number, one_of(STYLES).replace("@", text)


@settings(max_examples=1500)
@given(written_integers(), st.sampled_from(SENTENCES))
def test_an_integer_is_read_as_itself_or_not_at_all(written, sentence):
    number, text = written
    reply = sentence.replace("@", text)
    assert parse_answer(reply) in (number, None)
    assert parse_reply(reply, (27, 14)) in (number, None)
    assert parse_continuation(f" {text}, 8 - 3 = 5") in (number, None)
    assert parse_open_box(text + "} or 7") in (number, None)


@pytest.mark.parametrize(
    "text",
    [
        *(" -5 and 8 - 3 = 5", " -5 8 - 3 = 5", " -5,8 - 3 = 5", " -5 | 4 - 1 = 3", "- **5**"),
        *("3 - 8 = -5. So the absolute value is 5.", "3 - 8 = -5. So 8 - 3 = 5.", "menos 5", "¯5"),
        *("3 - 8 = -5. If you meant 8 - 3, the answer is 5.", "The answer cannot be 5."),
        *("3 - 8 = -5. A common wrong answer is 5.", "3 - 8 is not equal to 5.", "In 2 ways."),
        *(
            "Since 8 - 3 = 5, we flip the sign.",
            "The answer is a 1 digit number.",
            "\\boxed{neg 5}",
        ),
        "Ones: 13 - 8 = 5.\nFinally, the tens: 1 - 1 = 0.",
    ],
)
def test_no_aside_is_taken_for_the_answer_to_three_minus_eight(text):
    assert {parse_answer(text), parse_reply(text, (3, 8))} <= {-5, None}


@pytest.mark.parametrize(
    "text",
    [
        *("\\therefore \\boxed{-5}", "\\boxed{-5} \\checkmark", "$$3 - 8 = -5$$ $$\\boxed{-5}$$"),
        *("It is \\boxed{-5} (-5 + 8 = 3)", "| Result | \\boxed{-5} |", "\\boxed{-5} — a negative"),
        *("3 - 8 = -5 (3 is less than 8)", "答案是-5", "The answer is \\-5", " -5 (8 - 3 = 5)"),
        *("The answer is -5. Ask me 1 more question!", "### Final Answer\n$$-5$$"),
        *("3 - 8 = -5\n\nWhat is 4 - 2?\nAnswer: 2", "8 - 3 = 5, so the answer is -5."),
    ],
)
def test_a_clear_answer_to_three_minus_eight_is_read_whatever_surrounds_it(text):
    assert parse_answer(text) == parse_reply(text, (3, 8)) == -5


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" -5, 8 - 3 = 5", -5),
        (" -5 (8 - 3 = 5)", -5),
        (" -5 and 8 - 3 = 5", None),
        ("\n4 - 2 = 2", None),
        (" -5. The answer is 5", -5),
        (" 1. Next", 1),
        (" 3", 3),
        (" 3 - 8 = -5", -5),
        (" \\boxed{-5}", -5),
        (" the answer is -5\n7", -5),
        (" \\boxed{-5", None),
        (" 5 - 3", None),
        (" 5 = 8", None),
        (" 5 or -5", None),
        (" what is 3", None),
    ],
)
def test_a_continuation_of_three_minus_eight(text, expected):
    assert parse_continuation(text, (3, 8)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("14 - 11 is 3.", 3),
        ("14 - 11 = 3\nCheck: 3 + 11 = 14", 3),
        ("14", 14),
        ("The difference is 11.", 11),
        ("11 - 14 = -3", -3),
        ("You have 14 apples.", None),
        ("The larger number is 14.", None),
        ("14\nTake away 11", None),
        ("14 - 10 = 4", None),
        ("14 - 11 = 3. Thus 3 + 11 = 14, which confirms it.", 3),
        ("14 - 11 = 3\n\nSo 14 is 3 more than 11.", 3),
        ("If you have 14 apples and take away 11, you are left with 3.", 3),
        ("When you subtract 11 from 14, you get 11.", 11),
        ("14 = 14 - 11\n14 = 3", None),
        ("The answer is 4. 14 - 11 = 3.", None),
    ],
)
def test_an_operand_of_the_question_is_not_taken_for_the_answer(text, expected):
    assert parse_reply(text, (14, 11)) == expected


def test_text_that_was_cut_off_has_no_answer_unless_its_number_had_ended():
    assert [parse_continuation(t, cut_off=True) for t in (" -1", " -1,", " -1.", " -1, 2")] == [
        *(None, None, None),
        -1,
    ]
    assert [parse_reply(t, cut_off=True) for t in ("It is 1", "\\boxed{1} and")] == [None, 1]


def test_a_number_that_was_cut_at_a_separator_in_braces_has_not_ended():
    assert parse_continuation(" 1{,}", cut_off=True) is None
    assert parse_continuation(" \\boxed{1}", cut_off=True) == 1


@pytest.mark.parametrize("operands", [(), (2, 9)])
@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("\nSo the answer is 7.", 7),
        (" Therefore, the final answer is **7**.", 7),
        ("\nAnswer: 7", 7),
        ("\nThe answer is 8.", 8),
        (" If you meant 9 - 2, the answer is 7.", None),
        (" Some would say the answer is 7.", None),
        (" The answer is -7. So the answer is 7.", None),
        (" So the answer is 7, but negative.", None),
    ],
)
def test_an_answer_given_outright_stands_whatever_the_working_found(ending, expected, operands):
    assert parse_reply("B = 2 - 9 = -7." + ending, operands) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("analysisIt gives \\boxed{9}, to be negated.assistantfinal**-9**", -9),
        ("analysis2 - 11. The answer is 9.assistantfinalThe answer is \\boxed{-9}.", -9),
        ("analysisIt gives \\boxed{9}, to be", None),
        ("It is \\boxed{9}.assistantanalysisNo, it is", None),
        ("thought\nIt gives \\boxed{9}, to be negated.-9", None),
        ("analysis: the answer is -9", -9),
    ],
)
def test_reasoning_is_skipped_when_only_the_names_of_its_channels_are_left(text, expected):
    assert parse_answer(text) == parse_continuation(text) == expected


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

"""Reading an integer answer. The prompt decides which reader applies.

A wrong number would be scored as a class of error, so each reader gives None where in doubt.
"""

import re
from collections.abc import Sequence

from arithlens.answers.markup import LISTED, OPERATOR, plain_text
from arithlens.answers.prose import answer_in_prose, is_qualified
from arithlens.answers.statements import find_statements
from arithlens.answers.tags import after_reasoning

BOX = "\\boxed{"

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
# The second is the placeholder in the prompts' own instructions.
_EMPTY_BOX = re.compile(_BOX.pattern + r"(?:\s*|answer)\}")
# How many characters on each side of a box are read, and the number that takes its place.
_CONTEXT = 200
_STAND_IN = "918273645"
_APPLIED = re.compile(r"(?:\\(?:[dt]?frac|sqrt|pm|mp)|[±—―─])[\s{(\[]*$|\\boxed\{\d+\}$")
_OPERATOR_BEFORE = re.compile(rf"(?:[-+/^]|[\d)] ?[{OPERATOR}{LISTED}]|minus)[^\w\n=]*$")
_OPERATOR_AFTER = re.compile(rf"[ )]*(?:[-+/{OPERATOR}{LISTED}][-( ]*\d|[%^])")


def parse_answer(text: str) -> int | None:
    """The integer that `text` gives as its answer, or None if it gives none or is ambiguous.

    Reasoning blocks are skipped. The answer is in the last `\\boxed{}`; failing that, it is the
    one that the text states as its answer, opens with, or arrives at.
    """
    return parse_reply(text)


def parse_reply(text: str, operands: Sequence[int] = (), cut_off: bool = False) -> int | None:
    """The answer in free prose, to a question on `operands`.

    A reply that was `cut_off` before it closed a box has not answered yet.
    """
    text = _EMPTY_BOX.sub("", after_reasoning(text))
    boxes = list(_BOX.finditer(text))
    if boxes:
        return _in_box(text, boxes[-1])
    return None if cut_off else answer_in_prose(plain_text(text), operands)


def parse_continuation(
    text: str, operands: Sequence[int] = (), cut_off: bool = False
) -> int | None:
    """The answer in text that goes on from `=`: a number at its start, whatever follows that."""
    line, newline, _ = after_reasoning(text).lstrip().partition("\n")
    plain = plain_text(line)
    cut_off = cut_off and not newline
    statements = find_statements(plain)
    if not statements:
        return None
    first = statements[0]
    if _BOX.match(line) and box_end(line.partition("{")[2]) is None:
        return None
    if re.search(r"\w", first.before):
        stated = parse_reply(line, operands, cut_off)
        # Any later equation is a question that the model went on to ask itself.
        return stated if has_box(line) or stated == first.value else None
    # More digits may have been coming.
    is_closed = line.endswith("}") and not line.endswith(("{,}", "{.}"))
    if cut_off and not is_closed and first.after in ("", ",", "."):
        return None
    # An equation on other numbers is a new question, and no answer to this one.
    asked = sorted(str(abs(operand)) for operand in operands)
    is_another = asked and first.operands and sorted(first.operands) != asked
    return None if is_another or is_qualified(first.value, first.after) else first.value


def parse_open_box(text: str) -> int | None:
    """The answer in text that continues an open box. A box that never closes has none."""
    end = box_end(text)
    if end is None:
        return None
    plain = plain_text(after_reasoning(text[:end]))
    statements = find_statements(plain)
    if len(statements) != 1 or statements[0].after.startswith(("!", "?")):
        return None
    (only,) = statements
    # A word before a bare number may be a sign in another language.
    is_worded = re.search(r"\w", only.before) and not only.is_result
    return None if is_worded or is_qualified(only.value, plain) else only.value


def box_end(text: str) -> int | None:
    """The index of the brace that closes a box opened just before `text`."""
    depth = 1
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace.group() == "{" else -1
        if depth == 0:
            return brace.start()
    return None


def has_box(text: str) -> bool:
    return _BOX.search(text) is not None


def _in_box(text: str, box: re.Match[str]) -> int | None:
    inside = text[box.end() :]
    end = box_end(inside)
    if end is None:
        return None
    before = text[: box.start()][-_CONTEXT:]
    after = inside[end + 1 :][:_CONTEXT]
    # The box may itself be signed or an operand, which shows when a number takes its place.
    left, _, right = plain_text(f"{before}{{{_STAND_IN}}}{after}").partition(_STAND_IN)
    is_part = _APPLIED.search(before) or _OPERATOR_BEFORE.search(left)
    return None if is_part or _OPERATOR_AFTER.match(right) else parse_open_box(inside)

"""Reading an integer answer out of free text."""

import re

BOX = "\\boxed{"

_MINUS_SIGNS = str.maketrans(dict.fromkeys("−–‐‑‒﹣－", "-"))
_MARKUP = re.compile(r"\\(?:text|math)[a-z]*|\\left|\\right|\\[,;! ()\[\]]|[{}$`]|\*\*")
_NUMBER = re.compile(
    r"""(?P<minus>(?<![\w-])-\s*\(?)?
        (?P<whole>\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))
        (?:\.(?P<decimals>\d+))?
        (?P<rest>/\d|\^|[eE][-+]?\d)?""",
    re.VERBOSE | re.ASCII,
)
# Python refuses to convert much longer digit strings.
_MOST_DIGITS = 4000


def parse_answer(text: str) -> int | None:
    """The integer that `text` gives as its answer, or None.

    Reasoning blocks are skipped. The answer is in the last `\\boxed{}` if there is one, else on
    the first line: after its last `=`, else its first number. A non-integer gives None.
    """
    text = text.rpartition("</think>")[2]
    if "<think>" in text:
        return None
    if BOX in text:
        return parse_open_box(text.rpartition(BOX)[2])
    return _parse_line(text)


def parse_open_box(text: str) -> int | None:
    """The answer in text that continues an open box. A box that never closes has none."""
    end = box_end(text)
    return None if end is None else _parse_line(text[:end])


def box_end(text: str) -> int | None:
    """The index of the brace that closes a box opened just before `text`."""
    depth = 1
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace.group() == "{" else -1
        if depth == 0:
            return brace.start()
    return None


def _parse_line(text: str) -> int | None:
    line = text.strip().partition("\n")[0].rpartition("=")[2]
    if re.search(r"\\[dt]?frac|\\sqrt", line):
        return None
    number = _NUMBER.search(_MARKUP.sub("", line.translate(_MINUS_SIGNS)))
    if not number or number["rest"] or (number["decimals"] or "").strip("0"):
        return None
    digits = number["whole"].replace(",", "")
    if not 0 < len(digits) <= _MOST_DIGITS:
        return None
    return -int(digits) if number["minus"] else int(digits)

"""The numbers, expressions and equations in plain text."""

import re
from dataclasses import dataclass

from arithlens.answers.markup import GROUP, LISTED, OPERATOR

# Python refuses to convert much longer digit strings.
_MOST_DIGITS = 4000
_CONTEXT = 200
_RUN = re.compile(rf"(?:[-+/^%<>~|=() {GROUP}{OPERATOR}\d]|(?<=\d)[.,](?=\d)|(?<![\w.])\.(?=\d))+")
_INTEGER = re.compile(
    rf"""[( ]*+(?P<sign>[-+]?)[( ]*+
        (?P<digits>[1-9]\d{{0,2}}(?P<group>[,{GROUP}])\d{{3}}(?:(?P=group)\d{{3}})*|\d+)
        (?P<zeros>\.0+)?[) ]*""",
    re.VERBOSE,
)
_NUMERAL = re.compile(rf"\d+(?:[,{GROUP}]\d{{3}})*")
# A sign whose number is behind a symbol or a currency's letters, as in -CHF 6.
_STRAY_SIGN = re.compile(rf"(?:[-{OPERATOR}]|minus|negative)[^\w\n]*(?:[A-Z]{{1,3}}[^\w\n]*)?\Z")


@dataclass(frozen=True)
class Statement:
    """A number, an expression, or several of them joined by `=`."""

    integers: frozenset[int]
    """Its sides that are one whole number."""
    operands: tuple[str, ...]
    """The unsigned numbers in its first side that is anything else."""
    is_result: bool
    """Whether it has an `=`, or a word that means one."""
    is_unclear: bool
    """Whether it ends on no whole number, or runs a list of numbers into an equation."""
    start: int
    end: int
    before: str
    """Its sentence, up to it."""
    after: str
    """Its line, after it."""

    @property
    def value(self) -> int | None:
        """The one integer that it states, if it does."""
        return min(self.integers) if len(self.integers) == 1 and not self.is_unclear else None


def find_statements(text: str) -> list[Statement]:
    """`text` comes from `plain_text`."""
    return [_statement(text, run) for run in _RUN.finditer(text) if re.search(r"\d", run[0])]


def _statement(text: str, run: re.Match[str]) -> Statement:
    start = run.end() - len(run[0].lstrip(") "))
    written = text[start : run.end()].rstrip("( ")
    # A spaced dash before a word is punctuation.
    if written.endswith(" -") and re.match(r" [a-zA-Z]{2}", text[start + len(written) :][:3]):
        written = written.removesuffix(" -")
    end = start + len(written)
    before = text[max(0, start - _CONTEXT) : start]
    sides = written.split("=")
    values = list(map(_integer, sides))
    if _sign_is_doubtful(before, sides[0]):
        values[0] = None
    expressions = [
        side for side, value in zip(sides, values, strict=True) if value is None and side
    ]
    numerals = _NUMERAL.findall(expressions[0]) if expressions else []
    is_unfinished = values[-1] is None and (values[0] is None or not sides[-1].strip())
    return Statement(
        integers=frozenset(value for value in values if value is not None),
        operands=tuple(re.sub(r"\D", "", numeral) for numeral in numerals),
        is_result=len(sides) > 1,
        is_unclear=is_unfinished or any(map(_runs_together, expressions)),
        start=start,
        end=end,
        before=re.split(r"[.!?] |\n", before)[-1],
        after=text[end : end + _CONTEXT].partition("\n")[0],
    )


def _runs_together(side: str) -> bool:
    """As in `-5 and 8 - 3`, which is no one expression."""
    plain = _NUMERAL.sub("0", side)
    return bool(re.search("0[ ,]+0", plain)) or (LISTED in plain and plain.count("0") > 2)


def _sign_is_doubtful(before: str, side: str) -> bool:
    """After words, a dash may be a hyphen, a bullet, or a subtraction from something unnamed."""
    if _STRAY_SIGN.search(before):
        return True
    is_attached = side.startswith(("-", "+")) and before[-1:].isalnum()
    return is_attached or bool(before and side.startswith(("- ", "+ ")))


def _integer(side: str) -> int | None:
    number = _INTEGER.fullmatch(side)
    if number is None:
        return None
    # 12.000 is twelve thousand in much of the world.
    if number["zeros"] == ".000" and re.fullmatch(r"[1-9]\d{0,2}", number["digits"]):
        return None
    digits = re.sub(r"\D", "", number["digits"])
    return int(number["sign"] + digits) if len(digits) <= _MOST_DIGITS else None

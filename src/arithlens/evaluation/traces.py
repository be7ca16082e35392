"""Column addition written out step by step: writing a trace, reading one, and grading it."""

import re
from dataclasses import dataclass

STEPS = ("copy", "column", "carry", "answer")


@dataclass(frozen=True)
class Column:
    top: int
    bottom: int
    carry_in: int
    total: int
    digit: int
    carry_out: int


@dataclass(frozen=True)
class Trace:
    operands: tuple[str, str]
    """Padded with zeros to one length."""
    columns: tuple[Column, ...]
    """From the units up."""
    final_carry: int
    answer: str

    @classmethod
    def of(cls, a: int, b: int) -> "Trace":
        width = len(str(max(a, b)))
        top, bottom = str(a).zfill(width), str(b).zfill(width)
        columns, carry = [], 0
        for x, y in zip(map(int, top[::-1]), map(int, bottom[::-1]), strict=True):
            total = x + y + carry
            columns.append(Column(x, y, carry, total, total % 10, total // 10))
            carry = total // 10
        return cls((top, bottom), tuple(columns), carry, str(a + b))

    def compact(self) -> str:
        steps = [
            f"{c.top}+{c.bottom}{'+1' * c.carry_in}={c.total}→{c.digit}c{c.carry_out}"
            for c in self.columns
        ]
        return ", ".join(["+".join(self.operands), *steps, f"→{self.answer}"])

    def verbose(self) -> str:
        steps = [
            f"col{i}: {c.top}+{c.bottom}+{c.carry_in}={c.total}, "
            f"write {c.digit} carry {c.carry_out}"
            for i, c in enumerate(self.columns, start=1)
        ]
        last = ["final carry 1"] * self.final_carry
        return "; ".join([" + ".join(self.operands), *steps, *last, f"answer={self.answer}"])


_COMPACT_STEP = r", (\d)\+(\d)(?:\+(\d))?=(\d\d?)→(\d)c(\d)"
_VERBOSE_STEP = r"; col\d+: (\d)\+(\d)\+(\d)=(\d\d?), write (\d) carry (\d)"
_GRAMMARS = {
    False: (_COMPACT_STEP, rf"(\d+)\+(\d+)(?:{_COMPACT_STEP})+, →(?P<answer>\d+)"),
    True: (
        _VERBOSE_STEP,
        rf"(\d+) \+ (\d+)(?:{_VERBOSE_STEP})+(?:; final carry (?P<last>\d))?"
        r"; answer=(?P<answer>\d+)",
    ),
}


def parse_trace(text: str, verbose: bool) -> Trace | None:
    step, whole = _GRAMMARS[verbose]
    if not (found := re.fullmatch(whole, text.strip(), re.ASCII)):
        return None
    columns = tuple(Column(*(int(n or 0) for n in each)) for each in re.findall(step, text))
    final_carry = int(found["last"] or 0) if verbose else columns[-1].carry_out
    return Trace((found[1], found[2]), columns, final_carry, found["answer"])


def final_answer(text: str) -> int | None:
    """The answer that ends a trace, even one whose steps cannot be read."""
    found = re.search(r"(?:, →|answer=)([0-9]{1,4000})$", text.strip())
    return int(found[1]) if found else None


def grade(trace: Trace, a: int, b: int) -> dict[str, bool]:
    """Whether each kind of step follows from what the model itself wrote before it.

    So a miscopied operand that is then added without fault is a copying error alone.
    """
    columns, width = trace.columns, max(map(len, trace.operands))
    top, bottom = (map(int, operand.zfill(width)[::-1]) for operand in trace.operands)
    carried = [0, *(column.carry_out for column in columns)]
    digits = "".join(str(column.digit) for column in reversed(columns))
    return {
        "copy": trace.operands == Trace.of(a, b).operands,
        "column": [(c.top, c.bottom) for c in columns] == list(zip(top, bottom, strict=True))
        and all(c.total == c.top + c.bottom + c.carry_in for c in columns)
        and all(c.digit == c.total % 10 for c in columns),
        "carry": [*(c.carry_in for c in columns), trace.final_carry] == carried
        and all(c.carry_out == c.total // 10 for c in columns),
        "answer": trace.answer == f"{trace.final_carry or ''}{digits}",
    }

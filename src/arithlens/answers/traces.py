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


_ANSWER = re.compile(r"(?:, →|answer=)([0-9]{1,4000})$")
# The copy, one column, and the end.
_COMPACT = (
    r"([0-9]+)\+([0-9]+)",
    r", ([0-9])\+([0-9])(?:\+([0-9]))?=([0-9]{1,2})→([0-9])c([0-9])",
    r", →[0-9]+",
)
_VERBOSE = (
    r"([0-9]+) \+ ([0-9]+)",
    r"; col[0-9]+: ([0-9])\+([0-9])\+([0-9])=([0-9]{1,2}), write ([0-9]) carry ([0-9])",
    r"(?:; final carry [0-9])?; answer=[0-9]+",
)


def read_trace(text: str, verbose: bool) -> tuple[Trace, bool]:
    """The parts of a trace that can be read, and whether that is all of it."""
    (copy, column, end), text = _VERBOSE if verbose else _COMPACT, text.strip()
    operands = re.match(copy, text)
    columns = tuple(Column(*(int(n or 0) for n in each)) for each in re.findall(column, text))
    final_carry = columns[-1].carry_out if columns else 0
    if verbose and "answer=" in text:
        final_carry = int(stated[1]) if (stated := re.search("final carry ([0-9])", text)) else 0
    answer = _ANSWER.search(text)
    trace = Trace(
        (operands[1], operands[2]) if operands else ("", ""),
        columns,
        final_carry,
        answer[1] if answer else "",
    )
    return trace, bool(re.fullmatch(f"{copy}(?:{column})+{end}", text))


def final_answer(text: str) -> int | None:
    """The answer that ends a trace, even one whose steps cannot be read."""
    found = _ANSWER.search(text.strip())
    return int(found[1]) if found else None


def grade(trace: Trace, a: int, b: int) -> dict[str, bool]:
    """Whether each kind of step follows from what the model itself wrote before it.

    So a miscopied operand that is then added without fault is a copying error alone.
    """
    columns, width = trace.columns, max(map(len, trace.operands))
    top, bottom = (map(int, operand.zfill(width)[::-1]) for operand in trace.operands)
    carried = [0, *(column.carry_out for column in columns)]
    digits = "".join(str(column.digit) for column in reversed(columns))
    right = {
        "column": [(c.top, c.bottom) for c in columns] == list(zip(top, bottom, strict=True))
        and all(c.total == c.top + c.bottom + c.carry_in for c in columns)
        and all(c.digit == c.total % 10 for c in columns),
        "carry": [*(c.carry_in for c in columns), trace.final_carry] == carried
        and all(c.carry_out == c.total // 10 for c in columns),
        "answer": trace.answer == f"{trace.final_carry or ''}{digits}",
    }
    copied = trace.operands == Trace.of(a, b).operands
    return {"copy": copied} | {step: bool(columns) and holds for step, holds in right.items()}

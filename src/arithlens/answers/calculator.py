"""Reading a tool call, and answering it exactly. Nothing that a model writes is run as code."""

import re
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

_NUMBER = r"(-?[0-9]+(?:\.[0-9]+)?)"
_CALL = re.compile(rf"<tool>add\({_NUMBER}, {_NUMBER}\)</tool>")
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def write_call(a: int | Decimal, b: int | Decimal) -> str:
    return f"<tool>add({a}, {b})</tool>"


def parse_call(output: str) -> tuple[str, str] | None:
    """The operands as written, if `output` is one call and nothing else."""
    call = _CALL.fullmatch(output.strip())
    return (call[1], call[2]) if call else None


def add(a: str | int | Decimal, b: str | int | Decimal) -> int | Decimal:
    total = _EXACT.add(Decimal(a), Decimal(b))
    return int(total) if total.as_tuple().exponent == 0 else total


def fault_in(call: tuple[str, str], a: int | Decimal, b: int | Decimal) -> str | None:
    """Say how the first miscopied operand of a call went wrong, or return None if none did."""
    for written, operand in zip(call, (str(a), str(b)), strict=True):
        if Decimal(written) == Decimal(operand):
            continue
        if operand == "-" + written:
            return "dropped_sign"
        if len(written) > len(operand) and _stretches(operand, written):
            return "duplicated_digit"
        return "truncated_operand" if _leaves_out(operand, written) else "wrong_operand"
    return None


def _stretches(operand: str, written: str) -> bool:
    """Whether `written` is `operand` with some runs of a digit made longer."""
    runs = re.finditer(r"(.)\1*", operand)
    pattern = "".join(re.escape(run[0]) + "+" for run in runs)
    return re.fullmatch(pattern, written) is not None


def _leaves_out(operand: str, written: str) -> bool:
    """Whether `written` is `operand` with some characters left out."""
    start = 0
    for character in written:
        index = operand.find(character, start)
        if index < 0:
            return False
        start = index + 1
    return True

"""Which of the numbers in a free reply is its answer, if the reply leaves no doubt."""

import re
from collections.abc import Sequence
from functools import partial

from arithlens.answers.statements import Statement, find_statements

_words = partial(re.compile, flags=re.IGNORECASE | re.MULTILINE)
# A step's own number. Its colon has become `=` where a number follows.
_STEP_NUMBER = _words(r"\bstep \d+[.:=)]?|^\d[.)] (?=\S)(?:(?<=^1. )|(?<=\n\d. ))")
_ANSWER = _words(
    r"(?<!wrong )(?<!incorrect )\b(?:answer|final result)"
    r"(?: (?:to|of|for|would|will|should)(?: \w+){0,4})? ?$"
)
_IS_THE_ANSWER = _words(r" is (?:the|our|your|my) (?:final |correct )?(?:answer|result)")
_RESULT = _words(r"\b(?:result|difference|sum|product|total|solution)\b")
_CONCLUSION = _words(r"(?:^|, )(?:so|therefore|thus|hence)\b")
# The answer outright, with no condition such as "if you meant 8 - 3".
_VERDICT = _words(
    r"(?:^|(?:^|, )(?:so|therefore|thus|hence),? )(?:(?:the|my|our) )?(?:final |correct )?answer ?$"
)
_MORE_TO_COME = _words(r"\b(?:first|step|start|begin|next|then)\b")
_CORRECTION = _words(
    r"\b(?:wait|actually|sorry|oops|mistake|wrong|incorrect|rather|mean\b|no[,.!])"
)
_NEGATIVE = _words(
    r"\b(?:negative|negat(?:e|ed|ion)|(?:minus|the) sign|opposite|below zero)\b|\(minus\)"
)


def answer_in_prose(text: str, operands: Sequence[int]) -> int | None:
    """`text` comes from `plain_text`. `operands` are the question's, where that is known."""
    unnumbered = _STEP_NUMBER.sub("Step. ", text)
    reply = _Reply(unnumbered, tuple(str(abs(operand)) for operand in operands))
    if not reply.statements:
        return None
    chosen = reply.stated() or reply.opening() or reply.arrived_at()
    return None if chosen is None or reply.takes_back(chosen) else chosen.value


def is_qualified(value: int | None, words: str) -> bool:
    """Whether `words` may give a sign to a number that was written without one."""
    return value is not None and value > 0 and _NEGATIVE.search(words) is not None


def _only_mentions(statement: Statement, known: set[str]) -> bool:
    """Whether `statement` names `known` numbers in passing, and so offers no answer."""
    numbers = [*statement.operands, *(str(abs(number)) for number in statement.integers)]
    follows_words = statement.integers and re.search(r"\w", statement.before)
    return bool(len(numbers) > 1 or follows_words) and set(numbers) <= known


def _end_of_answer(statements: Sequence[Statement], length: int) -> int:
    """Return where a reply that has a result starts a question of its own, or else its `length`."""
    has_result = False
    for statement in statements:
        if has_result and statement.operands and statement.after.startswith("?"):
            return statement.start
        if statement.is_result:
            has_result = True
    return length


class _Reply:
    def __init__(self, text: str, operands: tuple[str, ...]):
        statements = find_statements(text)
        end = _end_of_answer(statements, len(text))
        self.operands = operands
        self.text = text[:end]
        self.statements = [statement for statement in statements if statement.start < end]

    def stated(self) -> Statement | None:
        """The last statement that is called the answer."""
        for statement in reversed(self.statements):
            if self._is_stated(statement):
                return statement
        return None

    def opening(self) -> Statement | None:
        """A number that starts the reply as a sentence or a line of its own."""
        first = self.statements[0]
        rest = self.text[first.end :]
        is_named = re.fullmatch("[a-zA-Z] ?", self.text[: first.start]) and "=" not in rest
        if (first.start > 0 and not is_named) or first.operands:
            return None
        # An operator on the next line makes it the top of a written sum.
        stands_alone = re.match(r"$|[.,;!](?:\s|$)|\n(?![-+§]|minus|plus)", rest)
        is_restated = self._is_operand(first) and len(self.statements) > 1
        return first if stands_alone and not is_restated else None

    def arrived_at(self) -> Statement | None:
        """The result of the question restated, of a conclusion, or of the only calculation."""
        results = [statement for statement in self.statements if statement.is_result]
        restated = [result for result in results if self._restates(result)]
        if restated:
            return restated[-1]
        last = (results or self.statements)[-1]
        if self._is_operand(last) and not self._is_called_a_result(last):
            return None
        if results and last is self.statements[-1] and _CONCLUSION.search(last.before):
            # Else it may be an aside or a check, which also start with "so".
            follows = len(results) == 1 or results[-2].value == last.value
            is_final = follows or re.search(r"\bresult ?$", last.before)
            return last if is_final and not _MORE_TO_COME.search(self.text, last.end) else None
        return last if self._is_all_there_is(last) else None

    def _is_called_a_result(self, last: Statement) -> bool:
        clause = self.text[last.start - len(last.before) : last.start]
        asked = sorted(self.operands)
        asks = any(sorted(statement.operands) == asked for statement in find_statements(clause))
        return last.is_result and bool(asks or _RESULT.search(last.before))

    def _is_all_there_is(self, last: Statement) -> bool:
        if _MORE_TO_COME.search(self.text) or is_qualified(last.value, self.text):
            return False
        if not last.is_result:
            return len(self.statements) == 1 and not re.search(r"\w", self.text[: last.start])
        if self.operands and last.operands and sorted(last.operands) != sorted(self.operands):
            return False
        known = {*last.operands, *self.operands}
        for statement in self.statements:
            if statement.is_result and statement.value != last.value:
                return False
            if not statement.is_result and not _only_mentions(statement, known):
                return False
        return True

    def takes_back(self, chosen: Statement) -> bool:
        """Whether the rest of the reply doubts `chosen`, or gives another answer too."""
        rest = self.text[chosen.end :]
        if chosen.after.startswith("?") or is_qualified(chosen.value, chosen.before + rest):
            return True
        others = [other for other in self.statements if other.integers - {chosen.value}]
        since = self._stands_from(chosen)
        earlier = [other for other in others if since <= other.start < chosen.start]
        later = [other for other in others if other.start > chosen.start]
        return (
            any(self._rivals_before(other, chosen) for other in earlier)
            or any(self._rivals_after(other, chosen) for other in later)
            or bool(later and _CORRECTION.search(rest))
        )

    def _stands_from(self, chosen: Statement) -> int:
        """Where the text that still stands begins: at a final answer, or at the last correction."""
        if "final" in chosen.before.lower():
            return chosen.start
        corrections = list(_CORRECTION.finditer(self.text, 0, chosen.start))
        return corrections[-1].start() if corrections else 0

    def _rivals_before(self, other: Statement, chosen: Statement) -> bool:
        if self._is_stated(other):
            return True
        # Working may pass through any number, and the answer that follows it may be wrong.
        if chosen.is_result and _VERDICT.search(chosen.before):
            return False
        is_its_negative = (
            other.value is not None and other.value < 0 and chosen.value == -other.value
        )
        return is_its_negative or self._restates(other)

    def _rivals_after(self, other: Statement, chosen: Statement) -> bool:
        if self._restates(other) or chosen.value in other.integers:
            return True
        if chosen.value is not None and str(abs(chosen.value)) in other.operands:
            return False  # A check of it.
        is_beside = other.start < chosen.end + len(chosen.after)
        is_a_count = re.match(" [a-z]{2}", other.after) and not other.is_result
        is_bare = is_beside and not (other.operands or is_a_count or self._is_operand(other))
        return bool(is_bare or _CONCLUSION.search(other.before) or _RESULT.search(other.before))

    def _is_stated(self, statement: Statement) -> bool:
        is_introduced = statement.is_result and _ANSWER.search(statement.before)
        return bool(is_introduced or _IS_THE_ANSWER.match(statement.after))

    def _restates(self, statement: Statement) -> bool:
        return bool(self.operands) and statement.operands == self.operands

    def _is_operand(self, statement: Statement) -> bool:
        """Whether it is a number of the question, and not worked out from others."""
        value = statement.value
        return value is not None and not statement.operands and str(abs(value)) in self.operands

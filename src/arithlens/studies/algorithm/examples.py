"""Whole answers that the model writes under each step's interchange."""

from collections.abc import Iterator, Sequence

from numpy.typing import NDArray

from arithlens.files import Record
from arithlens.models.tokens import decode
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.interchanges import Tested
from arithlens.tasks.lined_up import LinedUp, base_rows, source_rows

_EXAMPLES = 20


def examples_of(hypothesis: Hypothesis, tested: Tested, lined_up: LinedUp) -> Iterator[Record]:
    """The first test pairs, which are a random few. Answers are as the model writes them."""
    pairs = tested.trial.test[:_EXAMPLES]
    written = tested.written[:_EXAMPLES]
    bases = base_rows(pairs)
    sources = source_rows(pairs)
    outcomes = {
        "follows": lined_up.are_written(written, lined_up.targets_of(pairs)),
        "unchanged": lined_up.are_written(written, lined_up.answers[bases]),
        "as_the_source": lined_up.are_written(written, lined_up.answers[sources]),
    }

    def text(tokens: Sequence[int]) -> str:
        return decode(lined_up.task.source.tokenizer, tokens).strip()

    for number, pair in enumerate(pairs):
        matches = [outcome for outcome, hits in outcomes.items() if hits[number]]
        yield {
            "variable": hypothesis.name,
            "prompt": pair.base.text,
            "source": pair.source.text,
            "values": hypothesis.values[[bases[number], sources[number]]].tolist(),
            "answers": [text(pair.base.answer_tokens), text(pair.source.answer_tokens)],
            "expected": text(pair.target),
            "output": text(_up_to_end_of_number(written[number], lined_up)),
            "outcome": matches[0] if matches else "other",
        }


def _up_to_end_of_number(tokens: NDArray, lined_up: LinedUp) -> list[int]:
    """The first token, whatever it is, and those after it that go on with a number."""
    first, *rest = tokens.tolist()
    number = [first]
    for token in rest:
        piece = lined_up.text_of(token)
        if not piece or piece.strip(" -0123456789"):
            break
        number.append(token)
    return number

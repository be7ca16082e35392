"""Whole answers that the model writes under each step's interchange."""

from collections.abc import Iterator
from itertools import takewhile

from numpy.typing import NDArray

from arithlens.files import Record
from arithlens.models.tokens import decode
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import TEST, Problems
from arithlens.studies.algorithm.used import Tested
from arithlens.tasks.lined_up import ABSENT

_EXAMPLES = 20


def examples_of(hypothesis: Hypothesis, tested: Tested, problems: Problems) -> Iterator[Record]:
    """The first test pairs, which are a random few. Answers are as the model writes them."""
    lined_up = problems.lined_up
    swaps = tested.trial.parts[TEST].take(slice(_EXAMPLES))
    written = tested.written[:_EXAMPLES]
    outcomes = {
        "follows": lined_up.are_written(written, swaps.target),
        "unchanged": lined_up.are_written(written, lined_up.answers[swaps.base]),
        "as_the_source": lined_up.are_written(written, lined_up.answers[swaps.source]),
    }

    def text(tokens: NDArray | list[int]) -> str:
        present = [int(token) for token in tokens if token != ABSENT]
        return decode(problems.task.source.tokenizer, present).strip()

    def is_numeral(token: int) -> bool:
        piece = lined_up.text_of(token)
        return bool(piece) and not piece.strip(" -0123456789")

    for pair, (base, source) in enumerate(zip(swaps.base, swaps.source, strict=True)):
        first, *rest = written[pair].tolist()
        yield {
            "variable": hypothesis.name,
            "prompt": problems.task.prompts[base].text,
            "source": problems.task.prompts[source].text,
            "values": hypothesis.values[[base, source]].tolist(),
            "answers": [text(lined_up.answers[base]), text(lined_up.answers[source])],
            "expected": text(swaps.target[pair]),
            "output": text([first, *takewhile(is_numeral, rest)]),
            "outcome": next((name for name, hits in outcomes.items() if hits[pair]), "other"),
        }

"""Formats: how a problem and its answer are written, read back, and known to be complete."""

from dataclasses import dataclass
from typing import Any, Protocol

from arithlens.datasets.problems import Problem
from arithlens.evaluation.outcomes import classify
from arithlens.evaluation.parsing import BOX, parse_open_box
from arithlens.evaluation.stopping import StopRule


class Format(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def stop(self) -> StopRule: ...

    def prompt(self, problem: Problem) -> str: ...

    def answer(self, value: int) -> str:
        """The text that follows the prompt."""
        ...

    def read(self, output: str) -> int | None: ...


def prediction(form: Format, problem: Problem, output: str) -> dict[str, Any]:
    """The columns that every row of predictions.jsonl on a problem has."""
    parsed = form.read(output)
    return {
        "prompt": form.prompt(problem),
        "a": problem.a,
        "b": problem.b,
        "expected": problem.answer,
        "output": output,
        "parsed": parsed,
        "outcome": classify(problem.answer, parsed),
    }


@dataclass(frozen=True)
class BoxedFormat:
    """A prompt that ends in an open box. `lead` is the text before the box."""

    name: str
    lead: str
    stop: StopRule = StopRule(closes_box=True)

    def prompt(self, problem: Problem) -> str:
        equation = f" {problem.operator} ".join(map(str, problem.terms))
        word = {"+": "sum", "-": "difference"}[problem.operator]
        return self.lead.format(equation=equation, word=word, symbol=problem.operator) + BOX

    def answer(self, value: int) -> str:
        return f"{value}}}"

    def read(self, output: str) -> int | None:
        return parse_open_box(output)


_PROBLEM = "\n\n### Problem: {equation} =\n\nAnswer: "
_INSTRUCTIONS = (
    "Solve the problem below and give only the simplified answer in \\boxed{{answer}}.",
    "Solve the problem by computing the {word}, and report only the final answer in "
    "\\boxed{{answer}}.",
    "Find the {word} ({symbol}) for the problem below and respond only with \\boxed{{answer}}.",
    "Perform the {word} ({symbol}) to solve the problem; output only \\boxed{{answer}}.",
)
# Figure 9 of Jobanputra et al., "Can LLMs subtract numbers?"
BOXED_FORMATS = (
    BoxedFormat("1", "### {equation} = "),
    *(BoxedFormat(str(i), text + _PROBLEM) for i, text in enumerate(_INSTRUCTIONS, start=2)),
)

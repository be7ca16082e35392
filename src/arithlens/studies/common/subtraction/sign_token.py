"""Where a prompt ends, for the token that decides its answer's sign."""

from collections.abc import Iterable
from itertools import compress

from arithlens.datasets.subtraction import NEGATIVE_ANSWERS, OTHER_ANSWERS
from arithlens.tasks.task import Task


def at_the_sign(task: Task) -> Task:
    """Ending just before the token that decides the sign, with the minus's logit difference."""
    return task.at_fork(NEGATIVE_ANSWERS, OTHER_ANSWERS)


def boundaries(choice: str, literal: Iterable[Task]) -> tuple[str, ...]:
    """Those that --boundary stands for. `auto` looks at how the `literal` tasks are tokenised."""
    if choice == "auto":
        choice = "both" if any(any(task.merges()) for task in literal) else "literal"
    return ("literal", "healed") if choice == "both" else (choice,)


def at_boundary(literal: Task, boundary: str) -> Task:
    return literal.healed() if boundary == "healed" else literal


def tokens_to_write(answer_tokens: int, boundary: str) -> int:
    """A healed prompt first writes its own last token again."""
    return answer_tokens + 1 if boundary == "healed" else answer_tokens


def merge_warnings(literal: Task, count: int) -> list[str]:
    """For a user who asked for literal prompts alone. `literal` may be a sample of `count`."""
    merged = list(compress(literal.problems, literal.merges()))
    negative = sum(problem.answer < 0 for problem in merged)
    warnings = []
    for sign, in_sample in (("negative", negative), ("positive", len(merged) - negative)):
        if not in_sample:
            continue
        prompts = f"{in_sample * count // len(literal):,} prompts"
        if len(literal) != count:
            prompts = f"about {prompts}"
        warnings.append(
            f"This tokenizer merges the end of the prompt with the start of a {sign} answer "
            f"({prompts}), so the prompt's tokens already lean the other way. The model's sign "
            "errors may partly come from tokenisation: compare with --boundary both."
        )
    return warnings

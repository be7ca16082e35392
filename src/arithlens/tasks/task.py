"""A task: problems with their prompts, answers, groups and cases."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from arithlens.datasets.pairs import Pair, Side
from arithlens.datasets.problems import Problem, group_numbers
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.rows import Row
from arithlens.engine.text import Continuation, require_fit
from arithlens.files import Record
from arithlens.models.source import ModelSource
from arithlens.models.tokens import Tokens, answer_tokens
from arithlens.tasks.boundary import Answers, boundary_of
from arithlens.tasks.prompt import Prompt


@dataclass(frozen=True)
class Task:
    """Prompts that `Asking.task` has written and tokenised for one model."""

    prompts: Sequence[Prompt]
    source: ModelSource
    """That model's files. It is no relation of a pair's source, which is a prompt."""
    chat: bool = False
    readouts: Sequence[LogitDifference] = ()
    """One for each prompt, once the task is `at_fork`."""

    def __len__(self) -> int:
        return len(self.prompts)

    def __add__(self, other: "Task") -> "Task":
        readouts = [*self.readouts, *other.readouts]
        return replace(self, prompts=[*self.prompts, *other.prompts], readouts=readouts)

    def take(self, rows: Iterable[int]) -> "Task":
        taken = list(rows)
        readouts = [self.readouts[row] for row in taken] if self.readouts else ()
        return replace(self, prompts=[self.prompts[row] for row in taken], readouts=readouts)

    @property
    def problems(self) -> list[Problem]:
        return [prompt.problem for prompt in self.prompts]

    @property
    def tokens(self) -> list[Tokens]:
        return [prompt.tokens for prompt in self.prompts]

    @cached_property
    def groups(self) -> NDArray[np.int64]:
        """For each prompt, the number of its problem's group."""
        return np.array(group_numbers(self.problems))

    @cached_property
    def cases(self) -> NDArray[np.str_]:
        return np.array([prompt.problem.case for prompt in self.prompts])

    def rows(self, read_out: bool = False) -> list[Row]:
        """What the engine runs. Rows with a readout are not cached."""
        if not read_out:
            return [prompt.row() for prompt in self.prompts]
        with_readouts = zip(self.prompts, self.readouts, strict=True)
        return [prompt.row(readout) for prompt, readout in with_readouts]

    def healed(self) -> "Task":
        """With each prompt's last token dropped, for the model to write again."""
        boundary = boundary_of(self.source.tokenizer, self.chat)
        prompts = [replace(prompt, start=boundary.healed(prompt.tokens)) for prompt in self.prompts]
        return replace(self, prompts=prompts)

    def at_fork(self, answers: Answers, against: Answers) -> "Task":
        """With each prompt ending just before the token that decides between two kinds of answer.

        Its readouts are the logit difference between them.
        """
        boundary = boundary_of(self.source.tokenizer, self.chat)
        prompts = []
        readouts = []
        for prompt in self.prompts:
            write = partial(self.answer_text, prompt)
            start, readout = boundary.fork(prompt.text, prompt.tokens, write, answers, against)
            prompts.append(replace(prompt, start=start))
            readouts.append(readout)
        return replace(self, prompts=prompts, readouts=readouts)

    def merges(self) -> list[bool]:
        """Whether each prompt's last token changes once its true answer follows."""
        texts = [prompt.text for prompt in self.prompts]
        answers = [self.true_answer(prompt) for prompt in self.prompts]
        return [
            ids is None for ids in answer_tokens(self.source.tokenizer, texts, answers, self.chat)
        ]

    def answer_text(self, prompt: Prompt, value: int) -> str:
        """`value` as it follows the prompt's text."""
        # A chat turn starts without the space that follows `=`.
        text = prompt.format.answer(value)
        return text.lstrip() if self.chat and prompt.text[-1].isspace() else text

    def true_answer(self, prompt: Prompt) -> str:
        return self.answer_text(prompt, prompt.problem.answer)

    def pair(self, base: Prompt, source: Prompt) -> Pair:
        """Two of its prompts as a pair, which has yet to be tokenised up to its fork."""
        base_side = Side(text=base.text, answer=self.true_answer(base))
        source_side = Side(text=source.text, answer=self.true_answer(source))
        cells = {
            "base": base_side.text,
            "source": source_side.text,
            "answer": base_side.answer,
            "source_answer": source_side.answer,
            **base.problem.named_operands,
        }
        return Pair(base_side, source_side, group=str(base.problem.group), cells=cells)

    def require_fit(self, max_new_tokens: int) -> None:
        require_fit(self.source.config, self.tokens, max_new_tokens)

    def predictions(
        self, written: Sequence[Continuation], **columns: Sequence[object]
    ) -> list[Record]:
        """The lines of predictions.jsonl. Each of `columns` has a value for each prompt."""
        lines = []
        for row, prompt in enumerate(self.prompts):
            further = {name: cells[row] for name, cells in columns.items()}
            lines.append(prompt.prediction(written[row]) | further)
        return lines

    def tokens_in(self, count: int) -> int:
        """The tokens in `count` prompts like these."""
        return sum(map(len, self.tokens)) * count // len(self)

    def planned(self, job: str, count: int | None = None) -> Record:
        """A row of a dry run, for these prompts or for `count` like them."""
        count = count or len(self)
        tokens = self.tokens_in(count)
        return {"job": job, "prompts": count, "tokens": tokens, "sample": self.prompts[0].text}

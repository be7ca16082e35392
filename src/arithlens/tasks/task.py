"""A task: problems with their prompts, answers, groups and cases."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from arithlens.answers.parsing import BOX
from arithlens.datasets.formats import Format
from arithlens.datasets.problems import Problem, pair_numbers
from arithlens.datasets.shots import with_examples
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.rows import Row
from arithlens.engine.text import Continuation, require_fit
from arithlens.files import Record
from arithlens.models.boundary import Answers, Start, boundary_of
from arithlens.models.source import ModelSource
from arithlens.models.tokens import Tokens, answer_tokens, as_chat, encode
from arithlens.tasks.prompt import Prompt


@dataclass(frozen=True)
class Task:
    prompts: Sequence[Prompt]
    source: ModelSource
    chat: bool = False
    readouts: Sequence[LogitDifference] = ()
    """One for each prompt, once the task is `at_fork`."""

    @classmethod
    def write(
        cls,
        source: ModelSource,
        problems: Sequence[Problem],
        formats: Sequence[Format],
        *,
        case_of: Callable[[Problem], str] = lambda problem: "all",
        examples: Callable[[Problem], Sequence[Problem]] = lambda problem: (),
        chat: bool = False,
        prefill: bool = True,
    ) -> "Task":
        """Every problem in the first format, then in the next, each after its solved `examples`.

        With `prefill`, a chat model's reply starts with the format's open box.
        """
        asked = list(product(formats, problems))
        texts = [with_examples(form, examples(problem), problem) for form, problem in asked]
        if chat:
            texts = [as_chat(source.tokenizer, text, prefill) for text in texts]
        tokens = encode(source.tokenizer, texts, chat)
        prompts = [
            Prompt(
                problem, case_of(problem), form, text, Start(ids), chat and not text.endswith(BOX)
            )
            for (form, problem), text, ids in zip(asked, texts, tokens, strict=True)
        ]
        return cls(prompts, source, chat)

    def __len__(self) -> int:
        return len(self.prompts)

    def __add__(self, other: "Task") -> "Task":
        readouts = [*self.readouts, *other.readouts]
        return replace(self, prompts=[*self.prompts, *other.prompts], readouts=readouts)

    def take(self, rows: Iterable[int]) -> "Task":
        kept = list(rows)
        readouts = [self.readouts[row] for row in kept] if self.readouts else ()
        return replace(self, prompts=[self.prompts[row] for row in kept], readouts=readouts)

    @property
    def problems(self) -> list[Problem]:
        return [prompt.problem for prompt in self.prompts]

    @property
    def tokens(self) -> list[Tokens]:
        return [prompt.tokens for prompt in self.prompts]

    @cached_property
    def groups(self) -> NDArray[np.int64]:
        """A number for each unordered operand pair, whose prompts stay together in splits."""
        return np.array(pair_numbers(self.problems))

    @cached_property
    def cases(self) -> NDArray[np.str_]:
        return np.array([prompt.case for prompt in self.prompts])

    def rows(self, read_out: bool = False) -> list[Row]:
        """What the engine runs. Rows with a readout are not cached."""
        readouts = self.readouts if read_out else [None] * len(self)
        return [prompt.row(readout) for prompt, readout in zip(self.prompts, readouts, strict=True)]

    def healed(self) -> "Task":
        """With each prompt's last token dropped, for the model to write again."""
        heal = boundary_of(self.source.tokenizer, self.chat).healed
        return replace(self, prompts=[replace(p, start=heal(p.tokens)) for p in self.prompts])

    def at_fork(self, answers: Answers, against: Answers) -> "Task":
        """With each prompt ending just before the token that decides between two kinds of answer.

        Its readouts are the logit difference between them.
        """
        fork = boundary_of(self.source.tokenizer, self.chat).fork
        forks = [
            fork(p.text, p.tokens, partial(self.answer_text, p), answers, against)
            for p in self.prompts
        ]
        prompts = [replace(p, start=at.start) for p, at in zip(self.prompts, forks, strict=True)]
        readouts = [LogitDifference(at.tokens, at.against) for at in forks]
        return replace(self, prompts=prompts, readouts=readouts)

    def merges(self) -> list[bool]:
        """Whether each prompt's last token changes once its true answer follows."""
        texts = [prompt.text for prompt in self.prompts]
        answers = [self.answer_text(prompt, prompt.problem.answer) for prompt in self.prompts]
        return [
            ids is None for ids in answer_tokens(self.source.tokenizer, texts, answers, self.chat)
        ]

    def answer_text(self, prompt: Prompt, value: int) -> str:
        """`value` as it follows the prompt's text."""
        # A chat turn starts without the space that follows `=`.
        text = prompt.format.answer(value)
        return text.lstrip() if self.chat and prompt.text[-1].isspace() else text

    def require_fit(self, max_new_tokens: int) -> None:
        require_fit(self.source.config, self.tokens, max_new_tokens)

    def predictions(
        self, written: Sequence[Continuation], **columns: Sequence[object]
    ) -> list[Record]:
        """The lines of predictions.jsonl. Each of `columns` has a value for each prompt."""
        return [
            prompt.prediction(written[row]) | {name: cells[row] for name, cells in columns.items()}
            for row, prompt in enumerate(self.prompts)
        ]

    def tokens_in(self, count: int) -> int:
        """The tokens in `count` prompts like these."""
        return sum(map(len, self.tokens)) * count // len(self)

    def planned(self, job: str, count: int | None = None) -> Record:
        """A row of a dry run, for these prompts or for `count` like them."""
        count = count or len(self)
        tokens = self.tokens_in(count)
        return {"job": job, "prompts": count, "tokens": tokens, "sample": self.prompts[0].text}

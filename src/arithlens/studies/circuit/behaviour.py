"""What the model does with nothing replaced: its readouts, and its own whole answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.replacements import Pairs
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.rows import Row
from arithlens.engine.text import Continuation
from arithlens.files import Record
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.models.tokens import encode
from arithlens.stats.intervals import mean, proportion
from arithlens.stats.metrics import Estimate, Metrics
from arithlens.studies.circuit.contrasts import Contrast
from arithlens.studies.circuit.verdicts import DOES, NO, by_preference
from arithlens.tasks.task import Task

MOST_ANSWERED = 200


@dataclass(frozen=True)
class Behaviour:
    contrasts: Sequence[Contrast]
    groups: NDArray
    base: NDArray[np.float64]
    """[pair] readouts."""
    source: NDArray[np.float64]
    top_tokens: Sequence[int]
    """The likeliest after each base."""
    top_texts: Sequence[str]
    is_users_readout: bool

    @classmethod
    def observe(
        cls,
        model: LanguageModel,
        contrasts: Sequence[Contrast],
        pairs: Pairs,
        groups: NDArray,
        is_users_readout: bool,
    ) -> "Behaviour":
        sources = [
            replace(row, tokens=ids) for row, ids in zip(pairs.bases, pairs.sources, strict=True)
        ]
        rows = [*pairs.bases, *sources]
        written = observe(model, rows, "unpatched", capture=False, max_new_tokens=1).continuations
        base, source = np.split(np.array([each.readout for each in written]), 2)
        tokens = [each.tokens[0] for each in written[: len(pairs)]]
        texts = [each.text for each in written[: len(pairs)]]
        return cls(contrasts, groups, base, source, tokens, texts, is_users_readout)

    def take(self, pairs: slice) -> "Behaviour":
        return Behaviour(
            self.contrasts[pairs],
            self.groups[pairs],
            self.base[pairs],
            self.source[pairs],
            self.top_tokens[pairs],
            self.top_texts[pairs],
            self.is_users_readout,
        )

    @property
    def gaps(self) -> NDArray[np.float64]:
        return self.source - self.base

    @property
    def gap(self) -> Estimate:
        return mean(self.gaps, self.groups)

    @property
    def top_token_accuracy(self) -> Estimate:
        both = zip(self.top_tokens, self.contrasts, strict=True)
        return proportion([token in contrast.right for token, contrast in both], self.groups)

    @property
    def preference(self) -> Estimate:
        sides = [self.base > 0]
        # A logit difference is as much the source's readout as the base's, with the other sign.
        if isinstance(self.contrasts[0].readout, LogitDifference):
            sides.append(self.source < 0)
        return proportion(np.concatenate(sides), np.tile(self.groups, len(sides)))

    def verdict(self) -> str:
        """By the readout alone."""
        rounding = 1e-5 * abs(self.base).mean()
        if not self.is_users_readout:
            return by_preference(self.gap, self.preference, rounding)
        return DOES if self.gap.high < -rounding or self.gap.low > rounding else NO

    def metrics(self) -> Metrics:
        yield self.gap.named("gap")
        yield mean(self.base, self.groups).named("base_readout")
        yield mean(self.source, self.groups).named("source_readout")
        if self.contrasts[0].right:
            yield self.top_token_accuracy.named("top_token_accuracy")
        if not self.is_users_readout:
            yield self.preference.named("preference")

    def predictions(self) -> list[Record]:
        rows = []
        for pair, contrast in enumerate(self.contrasts):
            expected, source_answer = contrast.text.answers or (None, None)
            rows.append(
                {
                    "prompt": contrast.text.base,
                    "source": contrast.text.source,
                    "expected": expected,
                    "source_answer": source_answer,
                    "output": self.top_texts[pair],
                    "readout": self.base[pair],
                    "source_readout": self.source[pair],
                    "group": int(self.groups[pair]),
                }
            )
        return rows


def room_for_answers(task: Task) -> int:
    """The tokens that a model may write, which leave `probe eval`'s room for any short answer."""
    return max(20, 2 * max(len(task.answer_text(p, p.problem.answer)) for p in task.prompts))


def answers_to_task(model: LanguageModel, task: Task) -> tuple[Estimate, float]:
    """How often the model's own answer is right, and the share of the commonest right answer."""
    room = room_for_answers(task)
    seen = observe(model, task.rows(), "whole answers", capture=False, max_new_tokens=room)
    is_right = [row["outcome"] == "correct" for row in task.predictions(seen.continuations)]
    ((_, commonest),) = Counter(problem.answer for problem in task.problems).most_common(1)
    return proportion(is_right, task.groups), commonest / len(task)


def answers_to_table(model: LanguageModel, seen: Behaviour) -> Estimate:
    """How often the model goes on from a base with the whole of its answer."""
    step = -(-len(seen.contrasts) // MOST_ANSWERED)
    pairs = [contrast.text for contrast in seen.contrasts[::step]]
    answers = [pair.answers[0] for pair in pairs if pair.answers]
    prompts = encode(model.tokenizer, [pair.base for pair in pairs])
    # One more shows whether the number goes on.
    room = 1 + max(map(len, encode(model.tokenizer, answers, chat=True)))
    rows = [Row(prompt) for prompt in prompts]
    written = observe(model, rows, "whole answers", capture=False, max_new_tokens=room)
    is_right = [
        _opens_with(continuation, answer)
        for continuation, answer in zip(written.continuations, answers, strict=True)
    ]
    return proportion(is_right, seen.groups[::step])


def _opens_with(written: Continuation, answer: str) -> bool:
    if not written.text.startswith(answer):
        return False
    rest = written.text[len(answer) :]
    may_go_on = rest[0].isdigit() if rest else written.cut_off
    return not (answer[-1:].isdigit() and may_go_on)

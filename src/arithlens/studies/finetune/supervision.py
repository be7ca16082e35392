"""Where in a model each step of an algorithm is supervised."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from arithlens.datasets.algorithms import Algorithm
from arithlens.datasets.training_task import TrainingTask
from arithlens.engine.answer_loss import Example
from arithlens.engine.tree import Indices, shared_length
from arithlens.errors import ArithlensError
from arithlens.models.loading import LanguageModel
from arithlens.models.tokens import Tokens
from arithlens.training.examples import make_examples
from arithlens.training.interchange_loss import Counterfactuals
from arithlens.training.step_losses import SupervisedStep

_SAMPLE = 200


def supervised_steps(
    algorithm: Algorithm, task: TrainingTask, model: LanguageModel
) -> list[SupervisedStep]:
    """Each is read just before the first answer token that it decides.

    That is before the last block, which is left to combine the steps. A step that is made of
    others of the same token is read after it. One that is made of the operands alone is read a
    block earlier, so that the others can be made of it, and is interchanged there.
    """
    values = algorithm.values(*np.transpose(task.train))
    sample = {name: own[:_SAMPLE] for name, own in values.items()}
    places = {}
    for step in algorithm.steps:
        answers = algorithm.counterfactual(sample, {step.name: np.roll(sample[step.name], 1)})
        if found := _first_changes(task, model, answers.tolist()):
            # The earliest token that a quarter of the changes reach.
            places[step.name] = sorted(found)[len(found) * 3 // 4]
    if not places:
        raise ArithlensError("No step of this algorithm changes the answers that are trained on.")
    ancestors, last = algorithm.ancestors(), model.layers - 1
    steps: dict[object, SupervisedStep] = {}
    for name, place in places.items():
        is_late = any(places.get(earlier) == place for earlier in ancestors[name])
        is_first = not ancestors[name]
        layer = last if is_late else max(1, last - 2 if is_first else last - 1)
        # After the last block, nothing reaches a later token.
        placed = SupervisedStep(name, layer, place, values[name], is_first and layer < last)
        # Such as running0, which is A2*B2 under another name.
        steps.setdefault((place, values[name].tobytes()), placed)
    return list(steps.values())


def counterfactuals(
    algorithm: Algorithm, task: TrainingTask, model: LanguageModel
) -> Counterfactuals:
    """Rows count through the training problems."""
    values = algorithm.values(*np.transpose(task.train))
    problems = task.problems(task.train)
    least, most = task.rule.extremes(task.digits)

    examples = make_examples(model.tokenizer, task.format, problems)

    @cache
    def tokens_of(answer: int) -> Tokens:
        # Every prompt ends alike, so an answer has the same tokens after any.
        problem = replace(problems[0], answer=answer)
        return make_examples(model.tokenizer, task.format, [problem])[0].answer

    def changed(name: str, bases: Indices, sources: Indices) -> list[Example | None]:
        of_bases = {key: by_problem[bases] for key, by_problem in values.items()}
        answers = algorithm.counterfactual(of_bases, {name: values[name][sources]}).tolist()
        return [
            Example(examples[row].prompt, tokens_of(answer)) if least <= answer <= most else None
            for row, answer in zip(bases, answers, strict=True)
        ]

    return changed


def _first_changes(task: TrainingTask, model: LanguageModel, answers: Sequence[int]) -> list[int]:
    """For each of `answers` that is not the true one: where it first differs, from the end."""
    problems = task.problems(task.train[:_SAMPLE])
    changed = [replace(p, answer=answer) for p, answer in zip(problems, answers, strict=True)]
    true, other = (make_examples(model.tokenizer, task.format, own) for own in (problems, changed))
    return [
        len(first.answer) - shared_length(first.answer, second.answer)
        for first, second in zip(true, other, strict=True)
        if first != second
    ]

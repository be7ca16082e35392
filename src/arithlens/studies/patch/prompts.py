"""The prompts of one template that line up token by token, and the pairs that they make."""

import random
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from arithlens.datasets.pairs import Pair
from arithlens.datasets.problems import Operands, both_orders
from arithlens.datasets.subtraction import difference
from arithlens.errors import ArithlensError
from arithlens.studies.common.subtraction.sign_token import at_the_sign
from arithlens.tasks.asking import Asking
from arithlens.tasks.forks import at_fork
from arithlens.tasks.task import Task

SWAPPED = "swapped"
SAME_SIGN = "same_sign"


@dataclass(frozen=True)
class AlignedPrompts:
    task: Task
    """For each of its operand pairs, a - b and then b - a."""
    labels: list[str]
    """For each position, its token or the operand that it spells."""

    def pairs(self, series: str) -> list[Pair]:
        """Every prompt as a base. Its source is its other order, or the next pair's same order."""
        task = self.task
        pairs = []
        for row, base in enumerate(task.prompts):
            other_order = row - 1 if row % 2 else row + 1
            source = task.prompts[other_order if series == SWAPPED else (row + 2) % len(task)]
            pair = task.pair(base, source)
            pairs.append(at_fork(pair, base.tokens, source.tokens, task.readouts[row]))
        return pairs


def aligned_prompts(
    asking: Asking, operands: list[Operands], count: int, seed: int
) -> AlignedPrompts:
    """Up to `count` of the unordered `operands`, of the commonest shape in the one format.

    (a, a) is as long as (a, b) and (b, a) only if a and b take as many tokens where they stand.
    """
    task = at_the_sign(asking.task(difference, both_orders(operands)))
    forward = task.tokens[::2]
    backward = task.tokens[1::2]
    tied = at_the_sign(asking.task(difference, [(a, a) for a, _ in operands])).tokens

    by_length = defaultdict(list)
    for number in range(len(operands)):
        if len(forward[number]) == len(backward[number]) == len(tied[number]):
            by_length[len(forward[number])].append(number)
    aligned = max(by_length.values(), key=len, default=[])
    if len(aligned) < 2:
        raise ArithlensError(
            f"In template {asking.formats[0].name}, fewer than two pairs have operands of one "
            "length in tokens, and patching needs prompts that line up. Use a --subset such as "
            "10-99."
        )

    in_a = np.any([np.not_equal(backward[number], tied[number]) for number in aligned], axis=0)
    in_b = np.any([np.not_equal(forward[number], tied[number]) for number in aligned], axis=0)
    labels = []
    for position, token in enumerate(forward[aligned[0]]):
        if in_a[position]:
            labels.append("{a}")
        elif in_b[position]:
            labels.append("{b}")
        else:
            labels.append(str(asking.source.tokenizer.decode([token])))

    rows = []
    for number in random.Random(seed).sample(aligned, min(count, len(aligned))):
        rows += [2 * number, 2 * number + 1]
    return AlignedPrompts(task.take(rows), labels)

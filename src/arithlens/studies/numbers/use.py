"""The test of use: with a number's helix in an operand's place, is the answer that number's?"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arithlens.datasets.pairs import Pair
from arithlens.engine.engine import Engine
from arithlens.engine.recording import Recording
from arithlens.engine.tree import Indices
from arithlens.models.loading import LanguageModel
from arithlens.progress import stage, tracked
from arithlens.sites import Site
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Metric
from arithlens.studies.numbers.prompts import Numbers
from arithlens.tasks.lined_up import LinedUp, base_rows, source_rows

TRUE_VECTOR = "true_vector"
FEWEST_PAIRS = 15
_LEAST_ACCURACY = 0.25
# A layer carries the operand if its true vector decides this share of the answers.
_CARRIES = 0.5

StandIns = Callable[[int], Mapping[str, NDArray]]
"""For a layer, each series' [number, d_model]."""


@dataclass(frozen=True)
class Use:
    metrics: list[Metric]
    not_testable: str = ""
    """Why the stand-ins have no scores, if that is so."""


def replace_operands(
    model: LanguageModel, numbers: Numbers, count: int, layers: list[int], stand_ins: StandIns
) -> Use:
    """On up to `count` pairs, of which the model answers both problems rightly."""
    if numbers.asking.why_not_at_once:
        return Use([], numbers.asking.why_not_at_once)
    task = numbers.bases_and_sources(count)
    if task is None or len(task) < 2 * FEWEST_PAIRS:
        return Use([], "too few numbers differ from another in their last token alone")

    lined_up = LinedUp(task)
    engine = Engine.of(model)
    with stage("Checking the answers", len(lined_up.tokens)) as advance:
        chosen = Recording(
            engine, lined_up.tokens, layers[-1:], lined_up.predicted, advance
        ).top_tokens
    is_right = lined_up.are_written(chosen, lined_up.answers)
    accuracy = proportion(is_right, lined_up.task.groups).named("answer_accuracy")
    pairs = _pairs_answered_rightly(lined_up, is_right)
    if accuracy.estimate.value < _LEAST_ACCURACY or len(pairs) < FEWEST_PAIRS:
        return Use([accuracy], "the model answers too few of the problems rightly")

    use = _replace(engine, numbers, lined_up, pairs, layers, stand_ins)
    return Use([accuracy, *use.metrics], use.not_testable)


def _pairs_answered_rightly(lined_up: LinedUp, is_right: NDArray[np.bool_]) -> list[Pair]:
    """Of a task whose bases and sources alternate. Each target is the source's answer."""
    numbers = lined_up.kept
    is_base_before_its_source = (numbers[:-1] % 2 == 0) & (np.diff(numbers) == 1)
    bases = np.flatnonzero(is_base_before_its_source & is_right[:-1] & is_right[1:])
    sources = bases + 1
    return lined_up.pairs(bases, sources, lined_up.answers[sources])


def _replace(
    engine: Engine,
    numbers: Numbers,
    lined_up: LinedUp,
    pairs: Sequence[Pair],
    layers: list[int],
    stand_ins: StandIns,
) -> Use:
    """Give each base the stand-ins for its source's number, at every layer in turn."""
    # Fed its target, a base predicts every token of it just if greedy decoding would write it.
    targets = lined_up.targets_of(pairs)
    prompts = lined_up.tokens[base_rows(pairs), : lined_up.start]
    fed = np.hstack([prompts, targets.clip(min=0)])
    recording = Recording(engine, fed, layers, lined_up.predicted)

    problems = lined_up.task.problems
    new_numbers = np.array([numbers.range.index(problems[row].a) for row in source_rows(pairs)])
    position = len(numbers.tokens[new_numbers[0]]) - 1
    if position < recording.first:
        return Use([], "the usable problems all have one base")

    metrics = []
    hits: dict[str, list[NDArray]] = defaultdict(list)
    for layer in tracked(layers, "Replacing the operand"):
        for series, vectors in stand_ins(layer).items():
            put = partial(_replace_stream, torch.from_numpy(vectors[new_numbers]))
            site = Site(layer, position)
            chosen = recording.top_tokens_after(np.arange(len(fed)), site, lined_up.predicted, put)
            follows = lined_up.are_written(chosen, targets)
            hits[series].append(follows)
            share = proportion(follows, new_numbers)
            metrics.append(share.named("replacement_accuracy", series=series, layer=layer))

    carries = np.mean(hits[TRUE_VECTOR], axis=1) >= _CARRIES
    if not carries.any():
        return Use(metrics, "at none of these layers does the true vector decide the answer")
    for series, by_layer in hits.items():
        share = proportion(np.array(by_layer)[carries].mean(0), new_numbers)
        where = {"series": series, "layers": int(carries.sum())}
        metrics.append(share.named("mean_replacement_accuracy", **where))
    return Use(metrics)


def _replace_stream(vectors: Tensor, batch: Indices, stream: Tensor) -> Tensor:
    return vectors[batch].to(stream)

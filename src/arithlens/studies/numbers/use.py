"""The test of use: with a number's helix in an operand's place, is the answer that number's?"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from arithlens.engine.engine import Engine
from arithlens.engine.recording import Change, Recording
from arithlens.engine.tree import Indices
from arithlens.models.loading import LanguageModel
from arithlens.progress import stage, tracked
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Metric
from arithlens.studies.numbers.prompts import Numbers
from arithlens.tasks.lined_up import LinedUp

TRUE_VECTOR = "true_vector"
FEWEST_PAIRS = 15
_LEAST_ACCURACY, _CARRIES = 0.25, 0.5
StandIns = Callable[[int], Mapping[str, NDArray]]
"""For a layer, each series' [number, d_model]."""


def replace_operands(
    model: LanguageModel, numbers: Numbers, pairs: int, layers: list[int], stand_ins: StandIns
) -> tuple[list[Metric], str]:
    """The scores, and why there are none for the stand-ins if that is so."""
    if numbers.why_not_direct:
        return [], numbers.why_not_direct
    contrasts = numbers.contrasts(pairs)
    if len(contrasts) < FEWEST_PAIRS:
        return [], "too few numbers differ from another in their last token alone"
    task = numbers.task([pair for both in contrasts for pair in both])
    lined_up, engine = LinedUp(task, ()), Engine.of(model)
    predicted = range(lined_up.start - 1, lined_up.tokens.shape[1])
    with stage("Checking the answers", len(lined_up.tokens)) as advance:
        written = Recording(engine, lined_up.tokens, layers[-1:], predicted, advance).top_tokens
    is_right = np.zeros(len(task), bool)
    is_right[lined_up.kept] = lined_up.are_written(written, lined_up.answers)
    accuracy = proportion(is_right[lined_up.kept], lined_up.task.groups)
    metrics, usable = [accuracy.named("answer_accuracy")], is_right[::2] & is_right[1::2]
    if accuracy.value < _LEAST_ACCURACY or usable.sum() < FEWEST_PAIRS:
        return metrics, "the model answers too few of the problems rightly"

    bases, sources = (
        np.searchsorted(lined_up.kept, 2 * np.flatnonzero(usable) + k) for k in (0, 1)
    )
    given = np.array([lined_up.task.problems[row].a - numbers.range.start for row in sources])
    # Each base's prompt, then its source's answer: greedy decoding writes that if it predicts it.
    tokens = np.hstack(
        [lined_up.tokens[bases, : lined_up.start], lined_up.tokens[sources, lined_up.start :]]
    )
    recording, rows = Recording(engine, tokens, layers, predicted), np.arange(len(tokens))
    position, hits = len(numbers.tokens[given[0]]) - 1, dict[str, list[NDArray]]()
    if position < recording.first:
        return metrics, "the usable problems all have one base"
    for layer in tracked(layers, "Replacing the operand"):
        for series, vectors in stand_ins(layer).items():
            put = partial(_putting, torch.from_numpy(vectors[given]))
            written = recording.top_tokens_after(rows, layer, position, predicted, put)
            hits.setdefault(series, []).append(
                lined_up.are_written(written, lined_up.answers[sources])
            )
            share = proportion(hits[series][-1], given)
            metrics.append(share.named("replacement_accuracy", series=series, layer=layer))
    carries = np.mean(hits[TRUE_VECTOR], 1) >= _CARRIES
    if not carries.any():
        return metrics, "at none of these layers does the true vector decide the answer"
    for series, own in hits.items():
        share = proportion(np.array(own)[carries].mean(0), given)
        metrics.append(
            share.named("mean_replacement_accuracy", series=series, layers=int(carries.sum()))
        )
    return metrics, ""


def _putting(vectors: torch.Tensor, rows: Indices) -> Change:
    return vectors[rows].to

"""Differences in accuracy between runs that answered the same prompts.

Each prompt is its own control, so the interval is narrower than the two runs' own would suggest.
It resamples operand pairs. Pooled runs are paired seed by seed, and the differences are pooled.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd

from arithlens.datasets.problems import group_numbers_in
from arithlens.runs.stored import StoredRun
from arithlens.runs.tables import metrics_in
from arithlens.stats.intervals import paired_difference
from arithlens.stats.metrics import Metric, as_table
from arithlens.stats.seeds import across_seeds
from arithlens.studies.registry import report_of
from arithlens.studies.report.pools import Pool, seeds_of

_ROW = ["prompt", "expected"]

_BySeed = dict[tuple[int, ...], pd.DataFrame]
"""A pool's answers for one score: the predictions of each member, by its seeds."""


@dataclass(frozen=True)
class Paired:
    differences: list[Metric]
    unpaired: list[str]
    """The pools that share a score with an earlier pool, but none of its sets of prompts."""


def pair(pools: Sequence[Pool]) -> Paired:
    """Return each pool's scores less those of the first earlier pool that had the same prompts."""
    answers = {pool.name: _answers_of(pool) for pool in pools}
    differences: list[Metric] = []
    unpaired = []
    for place, pool in enumerate(pools):
        of_pool = []
        shares_a_score = False
        for measure, by_seed in answers[pool.name].items():
            references = [other for other in pools[:place] if measure in answers[other.name]]
            shares_a_score = shares_a_score or bool(references)
            for reference in references:
                if difference := _difference(by_seed, answers[reference.name][measure]):
                    names = {"measure": measure, "run": pool.name, "reference": reference.name}
                    of_pool.append(difference.where(**names))
                    break
        differences += of_pool
        if shares_a_score and not of_pool:
            unpaired.append(pool.name)
    return Paired(differences, unpaired)


def _answers_of(pool: Pool) -> dict[str, _BySeed]:
    by_measure: dict[str, _BySeed] = {}
    for member in pool.members:
        for measure, rows in _answers_in_order(member):
            by_measure.setdefault(measure, {})[tuple(seeds_of(member))] = rows
    return {name: rows for name, rows in by_measure.items() if len(rows) == len(pool.members)}


def _answers_in_order(run: StoredRun) -> Iterator[tuple[str, pd.DataFrame]]:
    for measure, rows in report_of(run).answers(run):
        if len(rows):
            as_text = rows.astype(dict.fromkeys(_ROW, str))
            yield measure, as_text.sort_values(_ROW, kind="stable", ignore_index=True)


def _difference(answers: _BySeed, references: _BySeed) -> Metric | None:
    """Return the mean difference over seeds, or None unless every seed has its prompts matched."""
    matches = _matched(answers, references)
    if not matches or not all(rows[_ROW].equals(other[_ROW]) for rows, other in matches):
        return None
    by_seed = []
    for rows, other in matches:
        groups = group_numbers_in(rows)
        estimate = paired_difference(rows.outcome == "correct", other.outcome == "correct", groups)
        by_seed.append(estimate.named("difference"))
    if len(by_seed) == 1:
        return by_seed[0]
    first, _ = matches[0]
    same_items = all(rows[_ROW].equals(first[_ROW]) for rows, _ in matches)
    (pooled,) = metrics_in(across_seeds(as_table(by_seed), same_items))
    return pooled


def _matched(answers: _BySeed, references: _BySeed) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """Match a single run with each seed of the other side, and two pools seed by seed."""
    if len(answers) == 1 or len(references) == 1:
        return list(product(answers.values(), references.values()))
    if answers.keys() != references.keys():
        return []
    return [(answers[seed], references[seed]) for seed in answers]

"""Steering: does the direction that separates the signs also decide which one is written?"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.numpy import save

from arithlens.datasets.subtraction import difference, total
from arithlens.engine.rows import Edit, Row
from arithlens.engine.text import require_fit
from arithlens.errors import ArithlensError
from arithlens.evaluation import steering
from arithlens.evaluation.intervals import mean
from arithlens.experiments.questions import Prompt, Questions, planned
from arithlens.experiments.reading import announced, read
from arithlens.experiments.study import Findings, as_call, conduct
from arithlens.files import write_bytes
from arithlens.hooks.interventions import add
from arithlens.probes.baselines import one_hot_digits
from arithlens.probes.directions import mean_difference, random_like
from arithlens.probes.folds import assign_folds
from arithlens.probes.linear import fit_probe
from arithlens.runs.run import Run
from arithlens.runs.tables import records
from arithlens.runs.writer import RunWriter
from arithlens.settings.amounts import require_few_prompts
from arithlens.settings.subtraction import SteerSettings

Change = Callable[[Prompt], dict[str, Any]]
"""The fields of a prompt's `Row` that an intervention sets."""
Trial = tuple[dict[str, Any], Change]
"""An intervention's conditions, and the intervention."""

# The class means are at most two standard deviations apart.
_SEARCH_DOSE = 2.0
_WORKING = ["item", "pair", "said"]


def _push(device: torch.device, layer: int, vector: NDArray) -> Change:
    change = partial(add, torch.from_numpy(vector).to(device))
    return lambda p: {"edits": (Edit(layer, range(len(p.tokens) - 1, len(p.tokens)), change),)}


def _bias(amount: float) -> Change:
    return lambda prompt: {"bias": (_minus(prompt), amount)}


def _gate(negative: dict[Prompt, bool], minuses: frozenset[int]) -> Change:
    return lambda p: {"first_tokens": _minus(p)} if negative[p] else {"banned": _minus(p) | minuses}


def _minus(prompt: Prompt) -> frozenset[int]:
    return prompt.branches.negative if prompt.branches else frozenset()


class _SteerStudy:
    def __init__(self, settings: SteerSettings):
        self.settings = settings
        questions = self.questions = Questions.of(settings)
        self.model, self.layers = questions.model, questions.model.choose_layers(settings.layers)
        if len(questions.pairs) < 10:
            raise ArithlensError("Steering needs at least 10 operand pairs. Use a wider --subset.")
        trials = len(settings.doses) * (settings.random_directions + 6) + len(self.layers)
        require_few_prompts(
            len(questions.pairs) * len(questions.formats) * trials,
            "Lower --pairs or --random-directions, or give fewer doses.",
        )
        fold = assign_folds(range(len(questions.pairs)), 5, settings.seed)
        train, validation, test = (
            [pair for pair, f in zip(questions.pairs, fold, strict=True) if f in folds]
            for folds in ((0, 1), (2,), (3, 4))
        )
        self.train, self.validation, self.test, self.sums = (
            questions.at_fork(questions.write(form, pairs))
            for form, pairs in (
                (difference, train),
                (difference, validation),
                (difference, test),
                (total, test),
            )
        )
        answers = [p.format.answer(p.problem.answer) for p in (*self.test, *self.sums)]
        # Where an answer can start with a bare space or brace, its sign shows a token later.
        starts = {token for p in self.test if p.branches for token in p.branches.other}
        has_digit = (
            any(map(str.isdigit, self.model.tokenizer.decode([token]))) for token in starts
        )
        self.sign_tokens = 1 if all(has_digit) else 2
        self.new_tokens = 3 + max(len(self.model.tokenizer.encode(text)) for text in set(answers))
        require_fit(
            self.model.source.config, [p.tokens for p in (*self.train, *self.test)], self.new_tokens
        )

    def work(self, writer: RunWriter) -> Findings:
        settings, held_out = self.settings, [*self.test, *self.sums]
        warnings = announced(self.questions.model_warnings())
        train = read("training pairs", self.model, [p.tokens for p in self.train]).activations
        negative = np.array([prompt.case == "a<b" for prompt in self.train])
        directions = np.stack([mean_difference(layer, negative) for layer in train])
        write_bytes(writer.path / "directions.safetensors", save({"direction": directions}))
        metrics = list(self.search_layers(directions))
        layer = max(metrics, key=lambda row: row["value"])["layer"]

        doses = sorted((0.0, *settings.doses))
        trials = [
            (
                {"series": "direction", "dose": d},
                _push(self.model.device, layer, d * directions[layer]),
            )
            for d in doses
        ]
        trials += [({"series": "bias", "dose": dose}, _bias(dose)) for dose in doses]
        by_series = dict(
            iter(self.answer("validation pairs", self.validation, trials).groupby("series"))
        )
        chosen = {series: steering.best_dose(rows) for series, rows in by_series.items()}
        flipping = steering.flipping_dose(by_series["direction"])

        trials += self.gates(train.layer(-1), negative, held_out)
        answers = self.answer("test pairs", held_out, trials, decode=True)
        random = self.random_control(
            layer, directions[layer], chosen["direction"] or flipping, held_out
        )
        for (series, dose), rows in pd.concat([answers, random]).groupby(
            ["series", "dose"], dropna=False
        ):
            where = {
                "series": series,
                "dose": dose,
                "layer": layer if series in ("direction", "random") else None,
            }
            metrics += [row | where for row in steering.response_metrics(rows)]
        for dose in settings.doses:
            steered = answers[(answers.series == "direction") & (answers.dose == dose)]
            where = {"series": "direction", "dose": dose, "layer": layer}
            metrics += [
                row | where for row in steering.against_random(steered, random[random.dose == dose])
            ]
        shared = {"model": settings.model, "subset": self.questions.subset, "seed": settings.seed}
        details = {
            "chat": self.questions.chat,
            "pairs": len(self.questions.pairs),
            "layers": self.model.layers,
            "layer": layer,
            "chosen_doses": chosen,
            "flipping_dose": flipping,
            "warnings": warnings,
        }
        predictions = records(answers.drop(columns=_WORKING))
        return Findings([row | shared for row in metrics], predictions, details)

    def search_layers(self, directions: NDArray) -> Iterator[dict[str, Any]]:
        """How far a standard deviation at each layer moves the margin, on validation pairs."""
        layers = [layer for layer in self.layers if directions[layer].any()]
        if not layers:
            raise ArithlensError("The two signs do not differ at that --layer. Choose a later one.")
        trials = [
            (
                {"layer": layer, "dose": dose},
                _push(self.model.device, layer, dose * directions[layer]),
            )
            for layer in layers
            for dose in (-_SEARCH_DOSE, _SEARCH_DOSE)
        ]
        for layer, rows in self.answer("choosing a layer", self.validation, trials).groupby(
            "layer"
        ):
            slope = _slope(rows)
            yield {"metric": "margin_slope", **slope, "layer": int(layer), "split": "validation"}

    def gates(self, features: NDArray, negative: NDArray, prompts: list[Prompt]) -> list[Trial]:
        """The final layer's probe decides the sign; so do its control and the true label."""
        seen = read("for the gate", self.model, [p.tokens for p in prompts]).activations.layer(-1)
        operands = one_hot_digits(
            *zip(*((p.problem.a, p.problem.b) for p in (*self.train, *prompts)), strict=True)
        )
        fitted, new = operands[: len(negative)], operands[len(negative) :]
        # A minus could also follow a space or a brace, as the second token.
        vocabulary = self.model.tokenizer.get_vocab()
        minuses = frozenset(
            token for piece, token in vocabulary.items() if piece.lstrip("Ġ▁ ").startswith("-")
        )
        verdicts = {
            "probe_gate": fit_probe("logistic", features, negative).score(seen) > 0,
            "operands_gate": fit_probe("logistic", fitted, negative).score(new) > 0,
            "oracle_gate": np.array([prompt.problem.answer < 0 for prompt in prompts]),
        }
        return [
            ({"series": series}, _gate(dict(zip(prompts, verdict, strict=True)), minuses))
            for series, verdict in verdicts.items()
        ]

    def random_control(
        self, layer: int, direction: NDArray, chosen: float, prompts: list[Prompt]
    ) -> pd.DataFrame:
        """Whole answers at the chosen dose; elsewhere only as far as the sign."""
        vectors = random_like(direction, self.settings.random_directions, self.settings.seed)

        def trials(doses: Sequence[float]) -> list[Trial]:
            return [
                (
                    {"series": "random", "dose": dose, "direction": index},
                    _push(self.model.device, layer, dose * vector),
                )
                for dose in doses
                for index, vector in enumerate(vectors)
            ]

        tables = []
        if others := [dose for dose in self.settings.doses if dose != chosen]:
            tables.append(self.answer("random directions", self.test, trials(others)))
        tables.append(
            self.answer("random directions, decoded", prompts, trials([chosen]), decode=True)
        )
        return pd.concat(tables, ignore_index=True)

    def answer(
        self, what: str, prompts: list[Prompt], trials: list[Trial], decode: bool = False
    ) -> pd.DataFrame:
        """Every prompt under every trial, as the table that `evaluation.steering` describes."""
        unchanged: Trial = ({}, lambda prompt: {})
        asked = [
            (item, p, *trial) for trial in (unchanged, *trials) for item, p in enumerate(prompts)
        ]
        rows: list[Row] = [p.row(branches=p.branches, **change(p)) for _, p, _, change in asked]
        new_tokens, stops = (
            self.new_tokens if decode else self.sign_tokens,
            [p.stop for _, p, _, _ in asked],
        )
        seen = read(what, self.model, rows, capture=False, max_new_tokens=new_tokens, stop=stops)
        table = []
        for index, (item, prompt, conditions, _) in enumerate(asked[len(prompts) :], len(prompts)):
            margin = seen.margins[index]
            table.append(
                (prompt.prediction(seen.outputs[index]) if decode else {})
                | conditions
                | {
                    "case": "a+b" if prompt.problem.operator == "+" else prompt.case,
                    "margin": margin if "gate" not in conditions.get("series", "") else math.nan,
                    "says": _sign_begun(prompt, seen.outputs[index]),
                    "said": _sign_begun(prompt, seen.outputs[item]),
                    "item": item,
                    "pair": str(sorted((prompt.problem.a, prompt.problem.b))),
                }
            )
        frame = pd.DataFrame(table)
        # Gaps would turn the column into floats, which round long answers.
        return (
            frame.assign(parsed=pd.Series([r["parsed"] for r in table], dtype=object))
            if decode
            else frame
        )


def _slope(rows: pd.DataFrame) -> dict[str, Any]:
    down, up = (rows[rows.dose == dose] for dose in (-_SEARCH_DOSE, _SEARCH_DOSE))
    return dict(mean((up.margin.to_numpy() - down.margin.to_numpy()) / (2 * _SEARCH_DOSE), up.pair))


def _sign_begun(prompt: Prompt, continuation: str) -> int:
    first = prompt.start.output(continuation).removeprefix(" ")[:1]
    return -1 if first in ("-", "−") else int(first.isdigit())


def run(settings: SteerSettings) -> Run:
    study = _SteerStudy(settings)
    return conduct(settings, study.work, study.model)


def plan(settings: SteerSettings) -> list[dict[str, Any]]:
    study, doses = _SteerStudy(settings), len(settings.doses)
    return [
        planned("training pairs", study.train),
        planned("validation pairs", study.validation, 2 * (len(study.layers) + doses + 1)),
        planned("test pairs", [*study.test, *study.sums], 2 * doses + 5),
        planned("random directions", study.test, (doses + 1) * settings.random_directions),
    ]


steer = as_call(SteerSettings, run)

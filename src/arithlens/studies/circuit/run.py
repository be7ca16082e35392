"""Measuring each component's effect on the readout, and testing the largest on their own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithlens.causal.attribution import require_gradients
from arithlens.causal.patterns import mean_patterns
from arithlens.causal.replacements import Pairs
from arithlens.causal.rounding import rounding_noise
from arithlens.datasets.prompt_pairs import pairs_in
from arithlens.engine.rows import Row
from arithlens.errors import ArithlensError
from arithlens.files import Record, content_key
from arithlens.models.components import require_direct_path, sublayers_of
from arithlens.runs.writer import RunWriter
from arithlens.settings.in_memory import InMemory
from arithlens.sites import HEAD, NEURON, RESID, SiteGrid
from arithlens.stats.metrics import Estimate, Metric, under
from arithlens.studies.calls import call_study
from arithlens.studies.circuit.behaviour import Behaviour, answers_to_table, answers_to_task
from arithlens.studies.circuit.contrasts import Contrast
from arithlens.studies.circuit.faithfulness import (
    LEAST_GROUPS,
    Kept,
    can_match_blocks,
    faithfulness,
    units_among,
)
from arithlens.studies.circuit.places import Place
from arithlens.studies.circuit.settings import (
    COLUMN_OPTIONS,
    DIRECT,
    GREATER_THAN,
    RULE,
    CircuitSettings,
)
from arithlens.studies.circuit.site_effects import Effects, SiteEffects, largest_first
from arithlens.studies.circuit.tasks import ask, commonest_length
from arithlens.studies.circuit.verdicts import LEAST_ACCURACY, NO, by_answers, is_firm
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.run import Run
from arithlens.studies.study import Results

MOST_SITES, MOST_EFFECTS = 100_000, 10**9
_PATTERNS, _PATTERN_TOKENS = 4, 20


@dataclass(frozen=True)
class _Circuit:
    """What was measured at one place."""

    place: Place
    seen: Behaviour
    has_shares: bool
    effects: Effects
    kept: Kept | None
    metrics: list[Metric]


class CircuitStudy(ModelStudy):
    settings: CircuitSettings

    def __init__(self, settings: CircuitSettings):
        settings.check_inputs()
        super().__init__(settings)
        shapes = {name: self.model.shape_of(name) for name in settings.components}
        self.asked = ask(settings, self.model.source)
        self.warnings = self.asked.warnings
        self.contrasts = [contrast for place in self.asked.places for contrast in place.contrasts]
        self.pairs = Pairs(
            [Row(each.base, readout=each.readout) for each in self.contrasts],
            [each.source for each in self.contrasts],
            settings.ablation,
        )
        self.together = -1 if settings.only_last else slice(None)
        positions: Sequence[int | slice] = [self.together]
        if settings.tokens == "each":
            length = max(len(contrast.base) for contrast in self.contrasts)
            first = min(map(self.pairs.first_change, range(len(self.pairs))))
            positions = range(min(first, length - 1), length)
        grids = [
            SiteGrid(
                name,
                self.model.layers_of(name),
                positions,
                shape[0] if name in (HEAD, NEURON) else 1,
            )
            for name, shape in shapes.items()
        ]
        self.sites = SiteEffects(self.model, grids, settings)
        self.units = [grid for grid in grids if grid.component in units_among(settings.components)]
        if self.sites.estimated:
            require_gradients(self.model)
        listed = sum(len(grid) for grid in grids if grid.component != NEURON)
        if listed > MOST_SITES or sum(map(len, grids)) * len(self.pairs) > MOST_EFFECTS:
            raise ArithlensError(
                f"A run takes at most {MOST_SITES:,} sites besides neurons, and {MOST_EFFECTS:,} "
                "sites × pairs. Lower --pairs, or use --tokens all or fewer components."
            )

    def plan(self) -> list[Record]:
        return [
            {
                "job": ", ".join(
                    filter(None, [place.name, grid.component, self.sites.kind_for(grid)])
                ),
                "sites": len(grid),
                "pairs": len(place.contrasts),
                "base": place.contrasts[0].text.base,
                "source": place.contrasts[0].text.source,
            }
            for place in self.asked.places
            for grid in self.sites.grids
        ]

    def measure(self, writer: RunWriter) -> Results:
        settings, model = self.settings, self.model
        for component in set(settings.components) - {RESID}:
            sublayers_of(model.module, component)
            if settings.effect == DIRECT:
                require_direct_path(model.module, component)
        groups, names = pd.factorize(np.array([c.text.group for c in self.contrasts], object))
        seen = Behaviour.observe(model, self.contrasts, self.pairs, groups, bool(settings.readout))
        verdict, accuracy = self._judged(seen)
        noise = rounding_noise(model, self.pairs.bases)
        rounding = noise[0].estimate.value if noise else 0

        circuits = []
        start = 0
        for place in self.asked.places:
            stop = start + len(place.contrasts)
            pairs = self.pairs.take(range(start, stop))
            circuits.append(self._circuit(place, pairs, seen.take(slice(start, stop)), rounding))
            start = stop
        pooled = {
            grid: np.vstack([c.effects[grid] for c in circuits]) for grid in circuits[0].effects
        }
        self._save(writer, circuits, pooled)

        has_shares = all(circuit.has_shares for circuit in circuits)
        details = {
            "verdict": verdict,
            "has_shares": has_shares,
            "pairs": len(self.pairs),
            "groups": len(names),
            "units": [grid.component for grid in self.units],
            "matched_by_block": can_match_blocks(self.units),
            "sites": {grid.component: len(grid) for grid in self.sites.grids},
            "tokens": self._labels(circuits[0].place.contrasts),
        }
        if settings.kind == RULE:
            metrics = [*seen.metrics(), *self.sites.scores(pooled, seen, has_shares)]
            if len(kept := [c.kept for c in circuits if c.kept]) == len(circuits):
                metrics += Kept.pooled(kept).metrics()
            predictions = []
            for each in circuits:
                metrics += under(each.metrics, place=each.place.number)
                predictions += [
                    row | {"place": each.place.number} for row in each.seen.predictions()
                ]
            details["places"] = list(map(self._described, circuits))
        else:
            metrics, predictions = circuits[0].metrics, seen.predictions()
        if accuracy:
            metrics.append(accuracy.named("answer_accuracy"))
        metrics = under([*metrics, *noise], model=model.source.name, seed=settings.seed)
        return Results(metrics, predictions, details)

    def _judged(self, seen: Behaviour) -> tuple[str, Estimate | None]:
        """Whether the model does the task, and how many of its own whole answers are right."""
        if self.asked.answered:
            accuracy, commonest_share = answers_to_task(self.model, self.asked.answered)
            if self.settings.kind == RULE:
                return by_answers(accuracy, commonest_share), accuracy
            return seen.verdict(), accuracy
        if self.settings.kind == GREATER_THAN:
            return seen.verdict(), seen.top_token_accuracy
        has_answers = bool(self.contrasts[0].text.answers)
        return seen.verdict(), answers_to_table(self.model, seen) if has_answers else None

    def _circuit(self, place: Place, pairs: Pairs, seen: Behaviour, rounding: float) -> _Circuit:
        has_shares = seen.verdict() != NO and is_firm(seen.gap) and abs(seen.gap.value) > rounding
        if place.number and not seen.is_users_readout:
            has_shares &= seen.top_token_accuracy.value >= LEAST_ACCURACY
        effects = self.sites.measure(pairs)
        metrics = list(seen.metrics())
        metrics += self.sites.scores(effects, seen, has_shares)
        metrics += self.sites.checks(effects, pairs, seen, has_shares, rounding)
        kept = None
        if has_shares and self.units and len(set(seen.groups)) >= LEAST_GROUPS:
            of_units = {grid: effects[grid] for grid in self.units}
            seed = self.settings.seed
            kept = faithfulness(self.model, pairs, seen.groups, of_units, self.together, seed)
            metrics += kept.metrics()
        return _Circuit(place, seen, has_shares, effects, kept, metrics)

    def _described(self, circuit: _Circuit) -> Record:
        return {
            "place": circuit.place.number,
            "name": circuit.place.name,
            "has_shares": circuit.has_shares,
            "tokens": self._labels(circuit.place.contrasts),
        }

    def _labels(self, contrasts: Sequence[Contrast]) -> list[str]:
        """The tokens of one base. Those in braces are others in other prompts of its length."""
        length = commonest_length(contrasts)
        prompts = [each.base for each in contrasts] + [each.source for each in contrasts]
        labels = []
        for tokens in zip(*(prompt for prompt in prompts if len(prompt) == length), strict=True):
            text = str(self.model.tokenizer.decode([tokens[0]]))
            labels.append(text if len(set(tokens)) == 1 else f"{{{text.strip()}}}")
        return labels

    def _save(self, writer: RunWriter, circuits: list[_Circuit], pooled: Effects) -> None:
        for grid in pooled:
            if grid.component == NEURON:
                means = {"effect": pooled[grid].mean(0)}
                for each in circuits:
                    if each.place.number:
                        means[f"effect-{each.place.number}"] = each.effects[grid].mean(0)
                writer.save("neurons", **{k: v.reshape(grid.layers, -1) for k, v in means.items()})
            if grid.component == HEAD:
                arrays: dict[str, NDArray] = {}
                for each in circuits:
                    suffix = "" if each is circuits[0] else f"-{each.place.number}"
                    arrays |= {name + suffix: v for name, v in self._patterns(each, grid).items()}
                if arrays:
                    writer.save("patterns", **arrays)

    def _patterns(self, circuit: _Circuit, grid: SiteGrid) -> dict[str, NDArray]:
        by_size = (grid[index] for index in largest_first(circuit.effects[grid]))
        heads = np.array(list(dict.fromkeys((s.layer, s.index) for s in by_size))[:_PATTERNS])
        length = commonest_length(circuit.place.contrasts)
        bases = [each.base for each in circuit.place.contrasts if len(each.base) == length]
        attention = mean_patterns(self.model, bases, heads.tolist(), _PATTERN_TOKENS)
        return {} if attention is None else {"heads": heads, "attention": attention}


def circuit(
    task: pd.DataFrame | str | PathLike[str],
    *,
    readout: Callable[..., Any] | None = None,
    **settings: Any,
) -> Run:
    """Find the heads, MLPs and neurons that carry a behaviour.

    `task` is what `probe circuit` takes, or a DataFrame with a file's columns. `settings` are that
    command's options, and `model` may be one from `load_model`. `readout` maps [row, vocabulary]
    logits to one number for each row. If it takes a second argument, that is the pair's own row.
    """
    if readout is not None:
        if not callable(readout):
            raise ArithlensError(f"readout is a function of the logits, not {readout!r:.80}.")
        # A function cannot be hashed, so no run with one is taken for another.
        settings["readout"] = InMemory.of(readout, "function", uuid4().hex)
    if isinstance(task, pd.DataFrame):
        named = {name: settings[name] for name in settings.keys() & {*COLUMN_OPTIONS, "readout"}}
        columns = CircuitSettings(task=InMemory.of(task, "table", ""), **named).columns
        pairs = pairs_in(task, columns)
        key = content_key([(each.base, each.source, each.answers, each.group) for each in pairs])
        task = InMemory.of(pairs, "table", key)
    elif not isinstance(task, str | PathLike):
        raise ArithlensError(
            "The task is a DataFrame, a file, a rule, sign or greater-than, not a "
            f"{type(task).__name__}."
        )
    return call_study(CircuitSettings, settings | {"task": task})

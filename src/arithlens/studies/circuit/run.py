"""Measuring each component's effect on the readout, and testing the largest on their own.

1. `tasks.py` turns TASK into pairs, in one group for each place of the answer.
2. `behaviour.py` runs them unpatched, and `ability.py` says whether the model does the task.
3. At each place, `site_effects.py` replaces every site in turn, and `faithfulness.py` tests the
   largest sites together.
4. `results.py` pools the places, and saves the arrays.
"""

from arithlens.causal.replacements import bases_of
from arithlens.causal.rounding import rounding_noise
from arithlens.files import Record
from arithlens.runs.writer import RunWriter
from arithlens.stats.intervals import is_firm
from arithlens.stats.metrics import under
from arithlens.studies.circuit.ability import measure_ability
from arithlens.studies.circuit.behaviour import Behaviour
from arithlens.studies.circuit.faithfulness import Units, measure_faithfulness
from arithlens.studies.circuit.places import Place
from arithlens.studies.circuit.results import (
    PlaceResult,
    describe_place,
    rule_metrics,
    rule_predictions,
    save_arrays,
    token_labels,
)
from arithlens.studies.circuit.settings import CircuitSettings
from arithlens.studies.circuit.site_effects import SiteEffects
from arithlens.studies.circuit.tasks import draw_task
from arithlens.studies.circuit.verdicts import LEAST_ACCURACY, LEAST_GROUPS, NO
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.common.task_settings import RULE
from arithlens.studies.study import Results


class CircuitStudy(ModelStudy):
    settings: CircuitSettings

    def __init__(self, settings: CircuitSettings):
        settings.check_inputs()
        super().__init__(settings)
        self.task = draw_task(settings, self.model.source)
        self.warnings += self.task.warnings
        self.sites = SiteEffects(self.model, settings, self.task.pairs)
        self.units = Units(self.sites.grids, settings.tokens_together)

    def plan(self) -> list[Record]:
        jobs = []
        for place in self.task.places:
            for grid in self.sites.grids:
                job = f"{grid.component}, {self.sites.method_for(grid)}"
                jobs.append(
                    {
                        "job": f"{place.name}, {job}" if place.name else job,
                        "sites": len(grid),
                        "pairs": len(place.pairs),
                        "base": place.pairs[0].base.text,
                        "source": place.pairs[0].source.text,
                    }
                )
        return jobs

    def measure(self, writer: RunWriter) -> Results:
        settings = self.settings
        model = self.model
        self.sites.require_reachable()

        behaviour = Behaviour.observe(model, self.task.pairs, bool(settings.readout))
        ability = measure_ability(model, self.task, settings.kind, behaviour)
        noise = rounding_noise(model, bases_of(behaviour.pairs))
        rounding = noise[0].estimate.value if noise else 0

        by_place = []
        start = 0
        for place in self.task.places:
            of_place = behaviour.take(slice(start, start + len(place.pairs)))
            by_place.append(self._measure_place(place, of_place, rounding))
            start += len(place.pairs)
        save_arrays(writer, by_place, model)

        details = {"verdict": ability.verdict, **self._details(by_place, behaviour)}
        if settings.kind == RULE:
            metrics = rule_metrics(by_place, behaviour, self.sites)
            predictions = rule_predictions(by_place)
            details["places"] = [describe_place(result, model) for result in by_place]
        else:
            metrics = by_place[0].metrics
            predictions = behaviour.predictions()
        if ability.accuracy:
            metrics.append(ability.accuracy.named("answer_accuracy"))
        metrics = under(metrics + noise, model=model.source.name, seed=settings.seed)
        return Results(metrics, predictions, details)

    def _measure_place(self, place: Place, behaviour: Behaviour, rounding: float) -> PlaceResult:
        has_shares = _has_shares(place, behaviour, rounding)
        effects = self.sites.measure(place.pairs)
        metrics = list(behaviour.metrics())
        metrics += self.sites.scores(effects, behaviour, has_shares)
        metrics += self.sites.checks(effects, behaviour, has_shares, rounding)

        faithfulness = None
        if has_shares and self.units.grids and len(set(behaviour.groups)) >= LEAST_GROUPS:
            seed = self.settings.seed
            faithfulness = measure_faithfulness(self.model, behaviour, self.units, effects, seed)
            metrics += faithfulness.metrics()
        return PlaceResult(place, behaviour, has_shares, effects, faithfulness, metrics)

    def _details(self, by_place: list[PlaceResult], behaviour: Behaviour) -> Record:
        return {
            "has_shares": all(result.has_shares for result in by_place),
            "pairs": len(behaviour.pairs),
            "groups": len(set(behaviour.groups)),
            "units": [grid.component for grid in self.units.grids],
            "matched_by_block": self.units.can_match_blocks,
            "sites": {grid.component: len(grid) for grid in self.sites.grids},
            "tokens": token_labels(by_place[0].place.pairs, self.model),
        }


def _has_shares(place: Place, behaviour: Behaviour, rounding: float) -> bool:
    """Whether the gap is real, and known well enough to divide by."""
    gap = behaviour.gap
    if behaviour.verdict() == NO or not is_firm(gap) or abs(gap.value) <= rounding:
        return False
    # A model can prefer one digit to another, and still hardly ever write it.
    if place.number and not behaviour.is_users_readout:
        return behaviour.top_token_accuracy.value >= LEAST_ACCURACY
    return True

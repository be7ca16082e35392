"""Measuring each component's effect on the readout, and testing the largest on their own.

A *pair* is a base prompt, and a source prompt with another answer. Its *readout* is a number from
the next token's logits: usually the logit of the base's answer less that of the source's. A *site*
is one head, MLP or the like at some tokens, and its *effect* is how far the base's readout moves
when the site takes the source's activations. A *place* is a token of the answer that holds a digit.

Before any weights load:

1. `tasks.py` turns TASK into pairs. For a rule, `places.py` pairs the problems at each place.
2. `site_effects.py` lists the sites, and `units.py` those of them that can be tested as a set.

In `measure`:

3. `behaviour.py` reads out every base and source with nothing replaced.
4. `ability.py` says whether the model does the task, by the rules in `verdicts.py`.
5. At each place, `site_effects.py` replaces every site in turn, by a method in `causal/`.
6. There too, `faithfulness.py` keeps only the top units, and replaces all the others.
7. `results.py` pools the places, and saves the arrays.

`Study.run` in `studies/study.py` calls `measure`, and stores what it returns. From those files:

8. `shown.py` reads back a circuit for each place, which `report.py` puts into words, `tables.py`
   into tables and `figures.py` into figures.
"""

from arithlens.causal.replacements import bases_of
from arithlens.causal.rounding import rounding_noise
from arithlens.files import Record
from arithlens.runs.writer import RunWriter
from arithlens.stats.metrics import under
from arithlens.studies.circuit.ability import measure_ability
from arithlens.studies.circuit.behaviour import Behaviour
from arithlens.studies.circuit.faithfulness import measure_faithfulness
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
from arithlens.studies.circuit.tasks import task_for
from arithlens.studies.circuit.units import Units
from arithlens.studies.circuit.verdicts import LEAST_GROUPS
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.common.task_settings import RULE
from arithlens.studies.study import Results


class CircuitStudy(ModelStudy):
    settings: CircuitSettings

    def __init__(self, settings: CircuitSettings):
        settings.check_inputs()
        super().__init__(settings)
        self.task = task_for(settings, self.model.source)
        self.warnings += self.task.warnings
        self.site_effects = SiteEffects(self.model, settings, self.task.pairs)
        self.units = Units(self.site_effects.grids, settings.tokens_together)

    def plan(self) -> list[Record]:
        jobs = []
        for place in self.task.places:
            for grid in self.site_effects.grids:
                job = f"{grid.component}, {self.site_effects.method_for(grid)}"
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
        self.site_effects.require_reachable()

        behaviour = Behaviour.observe(
            model, self.task.pairs, is_users_readout=bool(settings.readout)
        )
        ability = measure_ability(model, self.task, settings.kind, behaviour)
        # Only a model in half precision gets this metric.
        noise_metrics = rounding_noise(model, bases_of(behaviour.pairs))
        rounding = noise_metrics[0].estimate.value if noise_metrics else 0

        by_place = []
        for place, rows in self.task.rows_by_place():
            by_place.append(self._measure_place(place, behaviour.take(rows), rounding))
        save_arrays(writer, by_place, model)

        details = {"verdict": ability.verdict, **self._details(by_place, behaviour)}
        if settings.kind == RULE:
            metrics = rule_metrics(by_place, behaviour, self.site_effects)
            predictions = rule_predictions(by_place)
            details["places"] = [describe_place(result, model) for result in by_place]
        else:
            (only_place,) = by_place
            metrics = only_place.metrics
            predictions = behaviour.predictions()
        if ability.accuracy:
            metrics.append(ability.accuracy.named("answer_accuracy"))
        metrics = under(metrics + noise_metrics, model=model.source.name, seed=settings.seed)
        return Results(metrics, predictions, details)

    def _measure_place(self, place: Place, behaviour: Behaviour, rounding: float) -> PlaceResult:
        """`behaviour` is that on the place's pairs. Rounding moves a readout by `rounding`."""
        has_shares = behaviour.has_shares(rounding, is_of_a_digit=place.number is not None)
        effects = self.site_effects.measure(place.pairs)
        metrics = list(behaviour.metrics())
        metrics += self.site_effects.metrics(effects, behaviour, has_shares)
        metrics += self.site_effects.check_estimates(effects, behaviour, has_shares, rounding)

        faithfulness = None
        can_be_halved = len(set(behaviour.groups)) >= LEAST_GROUPS
        if has_shares and self.units.grids and can_be_halved:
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
            "sites": {grid.component: len(grid) for grid in self.site_effects.grids},
            "tokens": token_labels(by_place[0].place.pairs, self.model),
        }

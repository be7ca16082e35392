"""A fine-tune on each rule, beside one on its plain form."""

from functools import partial

from arithlens.datasets.label_space import label_space
from arithlens.datasets.rules import Rule
from arithlens.errors import ArithlensError
from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.grids.grid import Finished
from arithlens.studies.common.grids.rules import RuleGrid, over_reference
from arithlens.studies.perturb_rules.settings import PerturbRulesSettings


class PerturbRulesStudy(RuleGrid):
    def __init__(self, settings: PerturbRulesSettings):
        super().__init__(settings)
        for rule in map(Rule.parse, settings.rules):
            try:
                rule.plain.extremes(settings.digits or 2)
            except ArithlensError as error:
                raise ArithlensError(
                    f"{rule.text} is compared with its plain rule. {error}"
                ) from None
        asked = map(Rule.parse, settings.with_preset().rules)
        add = partial(
            self.fine_tune,
            digits=settings.digits,
            format=settings.format,
            train_size=settings.train_size,
        )
        rules = dict.fromkeys(each for rule in asked for each in (rule.plain, rule))
        self._cells = {rule: add(rule.text, rule=rule.text) for rule in rules}

    def compare(self, finished: Finished) -> Metrics:
        for rule, cell in self._cells.items():
            found = over_reference(finished, cell, self._cells[rule.plain])
            yield from under(found, rule=rule.text, reference=rule.plain.text, subset="test")

    def constants(self) -> Metrics:
        for rule, cell in self._cells.items():
            digits = self.tasks[cell].digits
            yield from under(
                label_space(rule, digits, self.settings.seed), rule=rule.text, digits=digits
            )

"""The same answers under meaningful and meaningless prompts."""

from functools import partial

from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.grids.grid import Finished
from arithlens.studies.common.grids.rules import RuleGrid, over_reference
from arithlens.studies.perturb_formats.settings import PerturbFormatsSettings

_REFERENCE = "natural"


class PerturbFormatsStudy(RuleGrid):
    def __init__(self, settings: PerturbFormatsSettings):
        super().__init__(settings)
        add = partial(self.fine_tune, digits=settings.digits, train_size=settings.train_size)
        self._cells = {
            (rule, form): add(f"{rule} {form.replace('-', ' ')}", rule=rule, format=form)
            for rule in settings.rules
            for form in dict.fromkeys((_REFERENCE, *settings.formats))
        }

    def compare(self, finished: Finished) -> Metrics:
        for (rule, form), cell in self._cells.items():
            found = over_reference(finished, cell, self._cells[rule, _REFERENCE])
            yield from under(found, rule=rule, format=form, reference=_REFERENCE, subset="test")

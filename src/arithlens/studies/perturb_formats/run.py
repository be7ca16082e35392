"""The same answers under meaningful and meaningless prompts.

1. The constructor lists a fine-tune for each rule and format, which `common/grids/` then runs.
2. `compare` takes each format's accuracy less that of the natural one, which `report.py` shows.
"""

from functools import partial
from itertools import product

from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.grids.grid import Finished
from arithlens.studies.common.grids.rules import RuleGrid, over_reference
from arithlens.studies.perturb_formats.settings import PerturbFormatsSettings

_REFERENCE = "natural"


class PerturbFormatsStudy(RuleGrid):
    def __init__(self, settings: PerturbFormatsSettings):
        super().__init__(settings)
        add = partial(self.fine_tune, digits=settings.digits, train_size=settings.train_size)
        formats = dict.fromkeys((_REFERENCE, *settings.formats))
        self._cells = {}
        for rule, form in product(settings.rules, formats):
            label = f"{rule} {form.replace('-', ' ')}"
            self._cells[rule, form] = add(label, rule=rule, format=form)

    def compare(self, finished: Finished) -> Metrics:
        for (rule, form), cell in self._cells.items():
            difference = over_reference(finished, cell, self._cells[rule, _REFERENCE])
            yield from under(
                difference, rule=rule, format=form, reference=_REFERENCE, subset="test"
            )

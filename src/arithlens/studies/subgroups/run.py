"""Scoring a named subgroup, or searching for the best. No model is needed."""

from arithlens.datasets.rules import Rule
from arithlens.datasets.subgroups import MOST_SEARCHED_DIGITS, Subgroups
from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.progress import tracked
from arithlens.runs.writer import RunWriter
from arithlens.stats.metrics import under
from arithlens.studies.study import Results, Study
from arithlens.studies.subgroups.settings import SubgroupsSettings


class SubgroupsStudy(Study):
    settings: SubgroupsSettings

    def __init__(self, settings: SubgroupsSettings):
        super().__init__(settings)
        if not settings.inputs and settings.digits > MOST_SEARCHED_DIGITS:
            raise ArithlensError(
                f"The search for the best subgroups takes up to {MOST_SEARCHED_DIGITS} --digits. "
                "Name a subgroup with --inputs."
            )
        groups = self.groups = Subgroups(Rule.parse(settings.rule), settings.digits, settings.seed)
        groups.check(settings.inputs, settings.output)
        self.outputs = settings.output or groups.outputs
        # With every operand digit, quality is 1 by definition.
        self.budgets = range(min(groups.most_inputs + 1, len(groups.inputs)))

    def plan(self) -> list[Record]:
        inputs = " ".join(self.settings.inputs)
        jobs = [inputs] if inputs else [f"best {budget}" for budget in self.budgets]
        return [{"job": job, "output": " ".join(self.outputs)} for job in jobs]

    def measure(self, writer: RunWriter) -> Results:
        settings, groups = self.settings, self.groups
        if settings.inputs:
            outputs = [settings.output] if settings.output else [(o,) for o in groups.outputs]
            found = [row for output in outputs for row in groups.quality(settings.inputs, output)]
        else:
            found = []
            for budget in tracked(self.budgets, "Searching subgroups"):
                found += groups.best(budget, self.outputs)
        return Results(under(found, rule=settings.rule, digits=settings.digits))

"""Counting the answers of each rule. No model is needed.

1. `datasets/label_space.py` computes the entropy of a rule's answers, whole and by digit.
2. `report.py` sets the rules side by side.
"""

from arithlens.datasets.label_space import label_space
from arithlens.datasets.rules import Rule
from arithlens.files import Record
from arithlens.progress import tracked
from arithlens.runs.writer import RunWriter
from arithlens.settings.rules import PAPER_RULES
from arithlens.stats.metrics import under
from arithlens.studies.entropy.settings import EntropySettings
from arithlens.studies.study import Results, Study


class EntropyStudy(Study):
    def __init__(self, settings: EntropySettings):
        super().__init__(settings)
        self.rules = settings.rules or PAPER_RULES
        self.digits = settings.digits
        self.seed = settings.seed

    def plan(self) -> list[Record]:
        return [{"job": rule, "digits": self.digits} for rule in self.rules]

    def measure(self, writer: RunWriter) -> Results:
        metrics = []
        for rule in tracked(self.rules, "Counting answers"):
            of_rule = label_space(Rule.parse(rule), self.digits, self.seed)
            metrics += under(of_rule, rule=rule, digits=self.digits)
        return Results(metrics)

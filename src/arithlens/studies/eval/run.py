"""The behavioural study: how well do models add and subtract, and how do they go wrong?

1. `candidate.py` writes one model's prompts under every condition, and decodes its answers.
2. `scores.py` scores each condition, and compares it with its reference.
3. `lookup.py` finds those scores, which `report.py` and `figures.py` show.
"""

import pandas as pd

from arithlens.datasets.problems import group_numbers_in
from arithlens.files import Record
from arithlens.runs.writer import RunWriter
from arithlens.stats.metrics import under
from arithlens.studies.eval.candidate import Candidate
from arithlens.studies.eval.scores import behaviour_metrics
from arithlens.studies.eval.settings import EvalSettings
from arithlens.studies.study import Results, Study


class EvalStudy(Study):
    settings: EvalSettings

    def __init__(self, settings: EvalSettings):
        self.candidates = [Candidate(settings.with_preset(), name) for name in settings.model]
        super().__init__(settings, *(candidate.model for candidate in self.candidates))
        for candidate in self.candidates:
            for warning in candidate.warnings:
                names_its_model = warning.startswith(candidate.name)
                self.warnings.append(warning if names_its_model else f"{candidate.name}: {warning}")

    def plan(self) -> list[Record]:
        jobs = []
        for candidate in self.candidates:
            jobs += candidate.jobs
        return jobs

    def measure(self, writer: RunWriter) -> Results:
        predictions: list[Record] = []
        for candidate in self.candidates:
            predictions += candidate.answers()
        answers = pd.DataFrame(predictions)
        answers["pair"] = group_numbers_in(answers)
        metrics = under(behaviour_metrics(answers), seed=self.settings.seed)
        decoding = {candidate.name: candidate.details() for candidate in self.candidates}
        return Results(metrics, predictions, {"decoding": decoding})

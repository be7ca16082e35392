"""Taking each step of an algorithm through three tests: held, needed and used."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from arithlens.causal.subspace_learning import Schedule
from arithlens.engine.engine import Engine
from arithlens.engine.recording import Recording
from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.models.loading import LanguageModel
from arithlens.probes.sweep import PROBE, RANDOM_WEIGHTS
from arithlens.progress import stage
from arithlens.runs.writer import RunWriter
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Metric, under
from arithlens.studies.algorithm.counterfactuals import Counterfactuals
from arithlens.studies.algorithm.examples import examples_of
from arithlens.studies.algorithm.held import DigitProbes, Held
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.needed import erase_steps, given_what_is_held
from arithlens.studies.algorithm.problems import PARTS, TEST, Problems
from arithlens.studies.algorithm.saved import stored_name, subspaces_file
from arithlens.studies.algorithm.search import Grid, Search
from arithlens.studies.algorithm.settings import USUAL_LAYERS, AlgorithmSettings
from arithlens.studies.algorithm.used import Interchanges, Tested
from arithlens.studies.algorithm.verdicts import NOT_TESTABLE, Verdict
from arithlens.studies.calls import call_study
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.run import Run
from arithlens.studies.study import Results

_LEAST_ACCURACY = 0.25


class AlgorithmStudy(ModelStudy):
    settings: AlgorithmSettings

    def __init__(self, settings: AlgorithmSettings):
        settings.check_inputs()
        super().__init__(settings)
        self.problems = Problems(settings, self.model.source)
        self.warnings = list(self.problems.warnings())
        last = self.model.layers - 1
        usual = np.unique(np.ceil(np.linspace(0, last, USUAL_LAYERS + 1)[1:]).astype(int)).tolist()
        ranks = [rank for rank in settings.ranks if rank <= self.model.d_model // 2]
        if not ranks:
            raise ArithlensError(f"--rank is at most {self.model.d_model // 2} for this model.")
        schedule = Schedule(settings.updates, settings.batch_size, settings.seed)
        layers = self.model.choose_layers(settings.layers or usual)
        self.grid = Grid(layers, last, ranks, schedule, settings.tokens == "last")
        if self.model.placement.offloads:
            raise ArithlensError(
                "Learning a subspace needs all the weights in memory. Raise --max-memory."
            )
        control = self.model.with_random_weights(settings.seed)
        # On a CPU, offloaded weights are mapped files, through which gradients pass as usual.
        if control.device.type != "cpu" and control.placement.offloads:
            raise ArithlensError(
                "Learning a subspace needs the random-weights control on the device too, and it "
                "does not fit there. Give the model by name, unquantised, or use a larger device."
            )

    def plan(self) -> list[Record]:
        problems = self.problems
        jobs = []
        for hypothesis in problems.hypotheses:
            first = problems.first_known(hypothesis.values)
            spans = [self.grid.positions(k, first, problems.lined_up) for k in self.grid.layers]
            jobs.append(
                {
                    "job": hypothesis.name,
                    "formula": hypothesis.step.formula,
                    "sites": sum(map(len, spans)),
                    "prompts": len(problems.task),
                    "sample": problems.task.prompts[0].text,
                }
            )
        return jobs

    def measure(self, writer: RunWriter) -> Results:
        problems = self.problems
        seed = self.settings.seed
        fits = writer.path / "checkpoints"
        probes = DigitProbes(problems, self.grid.layers, seed)
        probed = {}
        needed = {}
        used = None
        for series, model in self.each_model([PROBE, RANDOM_WEIGHTS], seed):
            what = "the model" if series == PROBE else "random weights"
            search = self._search(model, what, fits / series)
            probed[series] = probes.at_each_site(search.recording, f"Fitting probes: {what}")
            if series == PROBE:
                top_tokens = search.recording.top_tokens
                is_right = problems.lined_up.are_written(top_tokens, problems.lined_up.answers)
                if min(is_right[problems.part == part].mean() for part in PARTS) >= _LEAST_ACCURACY:
                    needed = erase_steps(problems, search.recording, self.grid, is_right)
                    pairs = Counterfactuals(problems, top_tokens, self.settings.pairs, seed)
                    used = Interchanges(problems, pairs, search)
            elif used:
                used.control_with(search)
            # Or the weights would stay in memory beside the untrained ones.
            del search
        baselines = probes.without_a_model(self.model.d_model)
        held = Held(probes, probed[PROBE], probed[RANDOM_WEIGHTS], baselines)

        is_test = problems.part == TEST
        accuracy = proportion(is_right[is_test], problems.task.groups[is_test])
        metrics = [accuracy.named("answer_accuracy")]
        steps = []
        predictions = list[Record]()
        bases = {}
        for hypothesis in problems.hypotheses:
            tested = used.tested.get(hypothesis.key) if used else None
            verdicts, scores = _judged(hypothesis, held, needed, used, tested)
            steps.append(self._described(hypothesis) | verdicts)
            metrics += under(scores, variable=hypothesis.name, algorithm=hypothesis.label)
            if tested:
                predictions += examples_of(hypothesis, tested, problems)
                for position, basis in tested.found.chosen.bases.items():
                    bases[stored_name(hypothesis.name, position, tested.found.main_position)] = (
                        basis
                    )
        if bases:
            writer.keep("subspaces.safetensors", subspaces_file(bases))
        shutil.rmtree(fits, ignore_errors=True)
        details = self._details() | {"steps": steps, "does_task": used is not None}
        return Results(
            under(metrics, model=self.model.source.name, seed=seed), predictions, details
        )

    def _search(self, model: LanguageModel, what: str, folder: Path) -> Search:
        lined_up = self.problems.lined_up
        predicted = range(lined_up.start - 1, lined_up.tokens.shape[1])
        count = len(lined_up.tokens)
        with stage(f"Running {count:,} prompts: {what}", count) as advance:
            engine = Engine.of(model)
            recording = Recording(engine, lined_up.tokens, self.grid.layers, predicted, advance)
        return Search(recording, lined_up, self.grid, folder)

    def _described(self, hypothesis: Hypothesis) -> Record:
        """A step's entry in run.json, before its verdicts."""
        alike = (hypothesis.label, hypothesis.key)
        first = next(h for h in self.problems.hypotheses if (h.label, h.key) == alike)
        return {
            "name": hypothesis.name,
            "algorithm": hypothesis.label,
            "formula": hypothesis.step.formula,
            "reads": hypothesis.step.reads,
            "same_as": None if first is hypothesis else first.name,
        }

    def _details(self) -> Record:
        problems = self.problems
        algorithms = [
            {"name": label, "formula": algorithm.answer.formula, "reads": algorithm.answer.reads}
            for label, algorithm in problems.algorithms.items()
        ]
        return {
            "algorithm": ", ".join(problems.algorithms),
            "algorithms": algorithms,
            "rule": problems.rule.text,
            "digits": problems.digits,
            "chat": problems.chat,
            "pairs": len(set(problems.task.groups)),
            "tokens": problems.labels(),
        }


def _judged(
    hypothesis: Hypothesis,
    held: Held,
    needed: dict[str, tuple[Verdict, list[Metric]]],
    used: Interchanges | None,
    tested: Tested | None,
) -> tuple[Record, list[Metric]]:
    """A step's verdicts as run.json has them, and its metrics."""
    reason = "it never varies here" if used else "the model gets too few answers right"
    untested = Verdict(NOT_TESTABLE, reason), list[Metric]()
    held_there = []
    if tested:
        chosen = tested.found.chosen
        held_there = held.digits_at(hypothesis, [(chosen.layer, at) for at in chosen.bases])
    is_held, probe_scores = held.judge(hypothesis)
    is_needed, erasure_scores = needed.get(hypothesis.key, untested)
    is_used, interchange_scores = used.judge(hypothesis, bool(held_there)) if used else untested
    verdicts = {
        "held_there": held_there,
        "held": asdict(is_held),
        "needed": asdict(given_what_is_held(is_needed, is_held)),
        "used": asdict(is_used),
    }
    return verdicts, [*probe_scores, *erasure_scores, *interchange_scores]


def algorithm(steps: str | PathLike[str] | Sequence[str | PathLike[str]], **settings: Any) -> Run:
    """Test which steps of an algorithm a model holds, needs and uses.

    `steps` is a built-in name, a file, or the assignments themselves; or a list of those, which
    are then ranked. `settings` are the options of `probe algorithm`, and `model` may be one from
    `load_model`.
    """
    return call_study(AlgorithmSettings, settings | {"steps": steps})

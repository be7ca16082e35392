"""Taking each step of an algorithm through three tests: held, needed and used.

1. `problems.py` draws the problems, and gives each step its value in each.
2. The model is run on them once, and that recording serves every test.
3. `held.py` probes for each step. If the model does the task, `needed.py` erases the step and
   `used.py` interchanges it.
4. An untrained model gets the same probes and the same search, as a control.
5. `results.py` gives each step its verdicts.
"""

import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from arithlens.engine.engine import Engine
from arithlens.engine.recording import Recording
from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.models.loading import LanguageModel
from arithlens.probes.series import PROBE, RANDOM_WEIGHTS
from arithlens.progress import stage
from arithlens.runs.writer import RunWriter
from arithlens.studies.algorithm.counterfactuals import Counterfactuals
from arithlens.studies.algorithm.held import DigitProbes, Held
from arithlens.studies.algorithm.needed import Erasures
from arithlens.studies.algorithm.problems import draw_problems
from arithlens.studies.algorithm.results import Interventions, Measured
from arithlens.studies.algorithm.saved import subspaces_file
from arithlens.studies.algorithm.scope import Scope
from arithlens.studies.algorithm.search import Search
from arithlens.studies.algorithm.settings import AlgorithmSettings
from arithlens.studies.algorithm.split import PARTS
from arithlens.studies.algorithm.used import Interchanges
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.study import Results

_LEAST_ACCURACY = 0.25


class AlgorithmStudy(ModelStudy):
    settings: AlgorithmSettings

    def __init__(self, settings: AlgorithmSettings):
        settings.check_inputs()
        super().__init__(settings)
        self.problems = draw_problems(settings, self.model.source)
        self.warnings += self.problems.warnings
        self.scope = Scope.of(settings, self.model)
        _require_weights_in_memory(self.model, settings.seed)

    def plan(self) -> list[Record]:
        problems = self.problems
        jobs = []
        for hypothesis in problems.hypotheses:
            first_known = problems.first_known(hypothesis.values)
            sites = sum(
                len(self.scope.positions(layer, first_known, problems.lined_up))
                for layer in self.scope.layers
            )
            jobs.append(
                {
                    "job": hypothesis.name,
                    "formula": hypothesis.step.formula,
                    "sites": sites,
                    "prompts": len(problems.task),
                    "sample": problems.task.prompts[0].text,
                }
            )
        return jobs

    def measure(self, writer: RunWriter) -> Results:
        problems = self.problems
        seed = self.settings.seed
        checkpoints = writer.path / "checkpoints"
        probes = DigitProbes(problems, self.scope.layers, seed)
        self.model.require_room_for_random_weights()

        search = self._record(self.model, "the model", checkpoints / PROBE)
        in_model = probes.at_each_site(search.recording, "Fitting probes: the model")
        lined_up = problems.lined_up
        is_right = lined_up.are_written(search.recording.top_tokens, lined_up.answers)
        interventions = self._intervene(search, is_right) if self._does_task(is_right) else None
        # Or its weights would stay in memory beside the untrained ones.
        del search
        self.model.unload()

        untrained = self.model.with_random_weights(seed)
        search = self._record(untrained, "random weights", checkpoints / RANDOM_WEIGHTS)
        in_untrained = probes.at_each_site(search.recording, "Fitting probes: random weights")
        if interventions:
            interventions.used.search_untrained(search)
        del search
        untrained.unload()

        baselines = probes.without_a_model(self.model.d_model)
        held = Held(problems, probes, in_model, in_untrained, baselines)
        measured = Measured(problems, is_right, held, interventions)
        results = measured.results(self.model.source.name, seed)
        if subspaces := measured.subspaces():
            writer.keep("subspaces.safetensors", subspaces_file(subspaces))
        shutil.rmtree(checkpoints, ignore_errors=True)
        return results

    def _record(self, model: LanguageModel, what: str, checkpoints: Path) -> Search:
        """Run every problem with its true answer, for a search in that recording."""
        lined_up = self.problems.lined_up
        count = len(lined_up.tokens)
        with stage(f"Running {count:,} prompts: {what}", count) as advance:
            recording = Recording(
                Engine.of(model), lined_up.tokens, self.scope.layers, lined_up.predicted, advance
            )
        return Search(recording, lined_up, self.scope, checkpoints)

    def _does_task(self, is_right: NDArray[np.bool_]) -> bool:
        return all(is_right[self.problems.part == part].mean() >= _LEAST_ACCURACY for part in PARTS)

    def _intervene(self, search: Search, is_right: NDArray[np.bool_]) -> Interventions:
        problems = self.problems
        needed = Erasures(problems, search.recording, self.scope, is_right).judge_steps()
        counterfactuals = Counterfactuals(
            problems, search.recording.top_tokens, self.settings.pairs, self.settings.seed
        )
        used = Interchanges(problems, counterfactuals)
        used.search_model(search)
        return Interventions(needed, used)


def _require_weights_in_memory(model: LanguageModel, seed: int) -> None:
    if model.placement.offloads:
        raise ArithlensError(
            "Learning a subspace needs all the weights in memory. Raise --max-memory."
        )
    untrained = model.with_random_weights(seed)
    # On a CPU, offloaded weights are mapped files, through which gradients pass as usual.
    if untrained.device.type != "cpu" and untrained.placement.offloads:
        raise ArithlensError(
            "Learning a subspace needs the random-weights control on the device too, and it "
            "does not fit there. Give the model by name, unquantised, or use a larger device."
        )

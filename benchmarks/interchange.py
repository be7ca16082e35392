"""Learning a subspace, beside TransformerLens's `fit_das` on the same pairs and updates.

`fit_das` takes one token and one target token, so both learn only the first changed token here.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import describe_machine, race
from transformer_lens.tools.analysis.interchange import fit_das

import arithlens
from arithlens.causal.interchange import Basis, Interchange
from arithlens.causal.subspace_learning import Schedule, learn_subspaces
from arithlens.datasets.pairs import Pair
from arithlens.engine.engine import Engine
from arithlens.engine.recording import Recording
from arithlens.studies.algorithm.counterfactuals import Counterfactuals, Trial
from arithlens.studies.algorithm.run import AlgorithmStudy
from arithlens.studies.algorithm.settings import AlgorithmSettings
from arithlens.tasks.lined_up import ABSENT, base_rows, first_changes, source_rows

EPOCHS, RANK = 4, 16


@dataclass
class Contest:
    """One step of an algorithm in one model."""

    study: AlgorithmStudy
    step: str
    answer_token: int
    """The first that the step changes, counted from 0."""
    pairs: int
    batch: int

    @property
    def predicted_at(self) -> int:
        return self.study.problems.lined_up.start + self.answer_token - 1

    @cached_property
    def trial(self) -> Trial:
        """Its pairs are those that first change at our token, whether or not the model is right."""
        problems = self.study.problems
        flawless = np.pad(problems.lined_up.answers, ((0, 0), (0, 1)), constant_values=ABSENT)
        flawless[flawless == ABSENT] = self.study.model.tokenizer.eos_token_id
        counterfactuals = Counterfactuals(problems, flawless, self.study.settings.pairs, 0)
        (hypothesis,) = (step for step in problems.hypotheses if step.name == self.step)
        trial = counterfactuals.trial(hypothesis)
        train = self.for_one_token(trial.train)[: self.pairs]
        return replace(trial, train=train, test=self.for_one_token(trial.test))

    def for_one_token(self, pairs: list[Pair]) -> list[Pair]:
        """With the answer's earlier tokens as a part of the base's prompt."""
        place = self.answer_token
        shortened = []
        for pair, first_change in zip(pairs, first_changes(pairs), strict=True):
            if first_change == place:
                base = replace(pair.base, tokens=pair.base.tokens + pair.target[:place])
                shortened.append(replace(pair, base=base, target=pair.target[place : place + 1]))
        return shortened

    def interchange(self, layer: int, position: int, pairs: list[Pair]) -> Interchange:
        last = self.predicted_at
        tokens = self.study.problems.lined_up.tokens[:, : last + 2]
        recording = Recording(Engine.of(self.study.model), tokens, [layer], range(last, last + 1))
        return Interchange(recording, layer, position, pairs)

    def ours(self, layer: int, position: int) -> Basis:
        """With the recording, as `fit_das` collects its sources' activations too."""
        train = self.trial.train
        schedule = Schedule(EPOCHS * len(train) // self.batch, self.batch, 0)
        interchange = self.interchange(layer, position, train)
        return learn_subspaces(interchange, [position], RANK, schedule, self.trial.ending)[position]

    def theirs(self, bridge: Any, layer: int, position: int) -> Basis:
        train = self.trial.train
        tokens = self.study.problems.lined_up.tokens
        base, source = (
            torch.from_numpy(tokens[rows, : self.predicted_at + 1])
            for rows in (base_rows(train), source_rows(train))
        )
        at = torch.full((len(train),), position)
        fit = fit_das(
            bridge,
            f"blocks.{layer - 1}.hook_out",
            base,
            source,
            torch.tensor([pair.target[0] for pair in train]),
            lambda ids: bridge(ids, logits_to_keep=1)[:, -1],
            rank=RANK,
            base_positions=at,
            source_positions=at,
            epochs=EPOCHS,
            batch_size=self.batch,
        )
        return fit.basis.cpu().numpy()

    def report(self, name: str, cases: list[tuple[int, int]], rounds: int) -> None:
        """A case is a layer, and how many tokens run from the site on."""
        bridge = arithlens.load_model(self.study.settings.model).to_bridge()
        test = self.trial.test
        for layer, tokens in cases:
            position = self.predicted_at + 1 - tokens
            contenders = {
                "theirs": partial(self.theirs, bridge, layer, position),
                "ours": partial(self.ours, layer, position),
            }
            seconds, bases = race(contenders, rounds)
            scored = self.interchange(layer, position, test)
            theirs, ours = (
                (scored.top_tokens({position: basis})[:, 0] == scored.targets[:, 0]).mean()
                for basis in bases.values()
            )
            print(
                f"| {name} | {layer} | {tokens} of {self.predicted_at + 1} "
                f"| {seconds['theirs']:.1f} s | {seconds['ours']:.1f} s "
                f"| {seconds['theirs'] / seconds['ours']:.1f}× | {theirs:.2f}; {ours:.2f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", default="runs/supervised", help="Trained here if it is missing.")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not Path(options.run).exists():
        arithlens.finetune(
            model="tiny", answer_order="reversed", supervise="lattice", out=options.run
        )
    print(describe_machine())
    print("| Model | Layer | Tokens run | `fit_das` | arithlens | Ratio | Accuracy |")
    print("|---|---|---|---|---|---|---|")
    tiny = AlgorithmStudy(AlgorithmSettings(steps="lattice", model=options.run))
    Contest(tiny, "A1*B2", 1, 6400, 128).report("Multiplier", [(1, 1)], options.rounds)
    released = AlgorithmStudy(AlgorithmSettings(steps="addition", pairs=160))
    Contest(released, "carry0", 1, 512, 32).report("SmolLM2-135M", [(20, 1)], options.rounds)


if __name__ == "__main__":
    main()

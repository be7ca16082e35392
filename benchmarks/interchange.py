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
from arithlens.causal.interchange import Basis, Interchange, Swaps
from arithlens.causal.subspace_learning import Schedule, learn_subspaces
from arithlens.engine.engine import Engine
from arithlens.engine.recording import Recording
from arithlens.studies.algorithm.counterfactuals import Counterfactuals
from arithlens.studies.algorithm.run import AlgorithmStudy
from arithlens.studies.algorithm.settings import AlgorithmSettings
from arithlens.tasks.lined_up import ABSENT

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
    def swaps(self) -> tuple[Swaps, Swaps]:
        """For training and for the test, whether or not the model answers them rightly."""
        problems = self.study.problems
        ending = self.study.model.tokenizer.eos_token_id
        flawless = np.pad(problems.lined_up.answers, ((0, 0), (0, 1)), constant_values=ABSENT)
        flawless[flawless == ABSENT] = ending
        found = Counterfactuals(problems, flawless, self.study.settings.pairs, 0)
        (hypothesis,) = (each for each in problems.hypotheses if each.name == self.step)
        train, _, test = (
            replace(part, target=part.target[:, [self.answer_token]]).take(
                np.flatnonzero(found.first_changed(part) == self.answer_token)
            )
            for part in found.trial(hypothesis).parts
        )
        return train.take(slice(self.pairs)), test

    def interchange(self, layer: int, position: int, swaps: Swaps) -> Interchange:
        last = self.predicted_at
        tokens = self.study.problems.lined_up.tokens[:, : last + 2]
        recording = Recording(Engine.of(self.study.model), tokens, [layer], range(last, last + 1))
        return Interchange(recording, layer, position, swaps)

    def ours(self, layer: int, position: int) -> Basis:
        """With the recording, as `fit_das` collects its sources' activations too."""
        train = self.swaps[0]
        schedule = Schedule(EPOCHS * len(train) // self.batch, self.batch, 0)
        interchange = self.interchange(layer, position, train)
        return learn_subspaces(interchange, [position], RANK, schedule)[position]

    def theirs(self, bridge: Any, layer: int, position: int) -> Basis:
        train, tokens = self.swaps[0], self.study.problems.lined_up.tokens
        base, source = (
            torch.from_numpy(tokens[rows, : self.predicted_at + 1])
            for rows in (train.base, train.source)
        )
        at = torch.full((len(train),), position)
        fit = fit_das(
            bridge,
            f"blocks.{layer - 1}.hook_out",
            base,
            source,
            torch.from_numpy(train.target[:, 0]),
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
        test = self.swaps[1]
        for layer, tokens in cases:
            position = self.predicted_at + 1 - tokens
            contenders = {
                "theirs": partial(self.theirs, bridge, layer, position),
                "ours": partial(self.ours, layer, position),
            }
            seconds, bases = race(contenders, rounds)
            scored = self.interchange(layer, position, test)
            theirs, ours = (
                (scored.top_tokens({position: basis})[:, 0] == test.target[:, 0]).mean()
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

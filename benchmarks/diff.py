"""Grafting every part of a tuned model, beside a loop of one full forward pass for each graft."""

import argparse
import os
from functools import partial
from unittest import mock

import numpy as np
import torch
from timing import describe_machine, race

from arithlens.causal.grafts import Graft, Grafter, ScoredRow
from arithlens.models.parts import grafted
from arithlens.studies.diff.run import DiffStudy
from arithlens.studies.diff.settings import DiffSettings


@torch.inference_mode()
def full_passes(grafter: Grafter, rows: list[ScoredRow]) -> np.ndarray:
    """Modules are swapped and not copied, prompts are batched, and only the last logits are made.

    Prompts of one length need no padding, and attention is SDPA.
    """
    base = grafter.host
    tokens = torch.tensor([row.tokens for row in rows], device=base.device)
    by_graft = []
    for paths in grafter.paths.values():
        with grafted(base, grafter.donor, paths):
            logits = base(tokens, use_cache=False, logits_to_keep=1).logits[:, -1]
        by_graft.append(
            [float(row.readouts[0](one)) for row, one in zip(rows, logits, strict=True)]
        )
    return np.transpose(by_graft)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m-instruct")
    parser.add_argument("--base", default="smollm2-135m")
    parser.add_argument("--pairs", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    print(describe_machine())
    print("| Shots | Tokens | Grafts | Full passes | arithlens | Ratio | Same kernels | Error |")
    print("|---|---|---|---|---|---|---|---|")
    for shots in (0, 5):
        models = {"model": options.model, "base": options.base, "chat": False}
        study = DiffStudy(DiffSettings(task="sign", pairs=options.pairs, shots=shots, **models))
        grafter = Grafter(study.base, study.model)
        rows = study.task.main.main_rows
        ours = partial(grafter.scores, rows, [Graft(frozenset({part})) for part in grafter.parts])
        grafter.scores(rows[:1], [grafter.everything])
        contenders = {
            "full": partial(full_passes, grafter, rows),
            "ours": ours,
            "same": mock.patch.dict(os.environ, ARITHLENS_ONEDNN="0")(ours),
        }
        seconds, scores = race(contenders, options.rounds)
        print(
            f"| {shots} | {len(rows[0].tokens)} | {len(grafter.parts)} "
            f"| {seconds['full']:.1f} s | {seconds['ours']:.1f} s "
            f"| {seconds['full'] / seconds['ours']:.1f}× "
            f"| {seconds['full'] / seconds['same']:.1f}× "
            f"| {abs(scores['full'] - scores['ours']).max():.0e} nats |",
            flush=True,
        )


if __name__ == "__main__":
    main()

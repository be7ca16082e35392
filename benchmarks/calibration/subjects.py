"""The models of one seed, each made so that the truth about it is known, and runs on them."""

from collections.abc import Callable
from functools import cached_property
from itertools import permutations
from pathlib import Path

import families
import numpy as np
import torch

import arithlens
from arithlens.files import content_key
from arithlens.models.tiny import tiny_tokenizer
from arithlens.studies.registry import summary_of

DIGIT_PAIRS = list(permutations(range(10), 2))


class Subjects:
    def __init__(self, folder: Path, seed: int):
        """What is already in `folder` is used again."""
        self.folder = folder
        self.seed = seed

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def run(self, study: str, *given, **settings) -> arithlens.Run:
        settings = {"seed": self.seed} | settings
        key = content_key([str(each) for each in given], str(settings))
        out = self.folder / f"{study}-{key[:10]}"
        return getattr(arithlens, study)(*given, out=out, **settings)

    def headline(self, study: str, *given, **settings) -> str:
        return summary_of(self.run(study, *given, **settings)).headline

    def findings(self, study: str, *given, **settings) -> list[str]:
        return summary_of(self.run(study, *given, **settings)).findings

    def _trained(self, name: str, **settings) -> Path:
        out = self.folder / f"{name}{self.seed}"
        return arithlens.finetune(model="tiny", seed=self.seed, out=out, **settings).path

    @cached_property
    def multiplier(self) -> Path:
        """Trained to hold the lattice's steps, and to use its cells."""
        return self._trained("supervised", rule="a*b", answer_order="reversed", supervise="lattice")

    @cached_property
    def subtractor(self) -> Path:
        return self._trained("differences", rule="a-b", epochs=6)

    @cached_property
    def untrained(self) -> Path:
        """It has the multiplier's prompts and split, and one update that changes nothing."""
        nothing = {"epochs": 1, "batch_size": 4096, "train_size": 4096, "learning_rate": 1e-8}
        return self._trained("untrained", rule="a*b", answer_order="reversed", **nothing)

    @cached_property
    def copier(self) -> str:
        folder = self.folder / "copier"
        return str(folder) if folder.exists() else families.copier(folder)

    def wanting_a_minus(self, margin: Callable[[int, int, np.random.Generator], float]) -> str:
        """Random weights, with a head fitted so that its log odds of a minus are just `margin`.

        That is for one-digit `a - b =`, which it answers with 7 or -7.
        """
        folder = self.folder / f"{margin.__name__}{self.seed}"
        if folder.exists():
            return str(folder)
        tokenizer = tiny_tokenizer()
        shape = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 2}
        module = families.build("llama", self.seed, **shape)
        rng = self.rng()
        hidden, logits = [], []
        for a, b in DIGIT_PAIRS:
            script = {
                "": {" ": 30},
                " ": {"7": 20, "-": 20 + margin(a, b, rng)},
                " -": {"7": 30},
                " -7": {"<eos>": 30},
                " 7": {"<eos>": 30},
            }
            for written, wanted in script.items():
                ids = torch.tensor([tokenizer.encode(f"{a} - {b} ={written}")])
                with torch.no_grad():
                    hidden.append(module.model(ids).last_hidden_state[0, -1].double())
                logits.append(torch.zeros(module.config.vocab_size, dtype=torch.float64))
                for token, logit in wanted.items():
                    logits[-1][tokenizer.convert_tokens_to_ids(token)] = logit
        # The stream is wider than there are texts, so the fit is exact.
        head = torch.linalg.pinv(torch.stack(hidden)) @ torch.stack(logits)
        module.lm_head.weight.data.copy_(head.T)
        module.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

"""A fine-tuning task, and its form in a run folder."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from arithlens.answers.positions import Layout
from arithlens.datasets.digit_format import DigitFormat
from arithlens.datasets.problems import Operands, Problem
from arithlens.datasets.rules import Rule
from arithlens.datasets.splits import HeldOut
from arithlens.errors import ArithlensError
from arithlens.files import Record, write_text

SPLIT_FILE = "split.json"


@dataclass(frozen=True)
class TrainingTask:
    rule: Rule
    digits: int
    format: DigitFormat
    held_out: HeldOut
    train: list[Operands]
    earlier_digits: tuple[int, ...] = ()
    """Other operand lengths that the model had been fine-tuned on."""

    @property
    def layout(self) -> Layout:
        return self.rule.layout(self.digits)

    def problems(self, pairs: list[Operands]) -> list[Problem]:
        return [self.rule.problem(*operands) for operands in pairs]

    def count_trained(self, prompts: Iterable[str]) -> int:
        """How many of these prompts ask a problem that the model was trained on."""
        trained = set(self.train)
        return sum(self.format.operands_in(text, self.rule.operator) in trained for text in prompts)

    def save(self, folder: Path) -> Record:
        """Write the split, and return the rest for run.json."""
        write_text(folder / SPLIT_FILE, json.dumps({**vars(self.held_out), "train": self.train}))
        return {
            "rule": self.rule.text,
            "digits": self.digits,
            "earlier_digits": self.earlier_digits,
            "format": asdict(self.format),
        }

    @classmethod
    def load(cls, folder: Path, described: Record) -> "TrainingTask":
        try:
            split = json.loads((folder / SPLIT_FILE).read_bytes())
            parts: dict[str, list[Operands]] = {}
            for name in ("train", "validation", "test"):
                parts[name] = [(a, b) for a, b in split[name]]
        except (OSError, ValueError, LookupError) as error:
            raise ArithlensError(
                f"{folder / SPLIT_FILE} is missing or damaged, so the run's held-out pairs are "
                "unknown. To use the weights alone, copy its model folder elsewhere."
            ) from error
        return cls(
            Rule.parse(described["rule"]),
            described["digits"],
            DigitFormat(**described["format"]),
            HeldOut(split["kind"], parts["validation"], parts["test"]),
            parts["train"],
            tuple(described["earlier_digits"]),
        )

"""The options of `probe finetune`."""

from dataclasses import dataclass
from functools import cached_property

from arithlens.datasets.diagnostics import METHODS
from arithlens.errors import ArithlensError
from arithlens.settings.algorithms import BUILT_IN, GivenAlgorithm
from arithlens.settings.options import option
from arithlens.settings.rules import checked_rule, digits_option
from arithlens.settings.training import DiagnosticItemSettings, format_option, train_size_option


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(DiagnosticItemSettings):
    """Fine-tune one model on one arithmetic rule.

    On a CPU, --model tiny takes under a minute, and the default model takes hours.
    """

    command = "finetune"
    allows_torchrun = True

    rule: str | None = option(
        None, "An integer expression in a and b, such as '(a+b) mod 50'. By default a*b."
    )
    digits: int | None = digits_option()
    format: str | None = format_option()
    train_size: int | None = train_size_option()
    steps: int | None = option(
        None, "Train for this many steps, not epochs.", within=(1, 10**8), compared=False
    )
    keep_checkpoints: bool = option(
        False,
        "Keep every epoch's weights, for --checkpoints. Epoch 0 has those before training.",
        compared=False,
    )
    train_on: str = option(
        "task",
        "Train on one method's partial products in place of the task.",
        choices=("task", *METHODS),
        compared=False,
    )
    test_on: tuple[str, ...] = option(
        (), "Also test on a method's partial products.", choices=METHODS
    )
    supervise: str | None = option(
        None,
        f"Also train the model to hold and use an algorithm's steps: {BUILT_IN}, or a file as for "
        "probe algorithm.",
        compared=False,
    )
    optimizer: str | None = option(
        None,
        "By default adamw, or muon for tiny under --supervise. With muon, tiny trains for 40 "
        "epochs in batches of 128.",
        choices=("adamw", "muon"),
        compared=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rule is not None:
            self._set("rule", checked_rule(self.rule, self.digits))
        if self.steps and self.epochs:
            raise ArithlensError("Give --steps or --epochs, not both.")
        if self.supervise and self.train_on != "task":
            raise ArithlensError("--supervise is for the task itself. Leave out --train-on.")

    @cached_property
    def algorithm(self) -> GivenAlgorithm | None:
        if self.supervise is None:
            return None
        return GivenAlgorithm.of(self.supervise, "--supervise")

    def check_inputs(self) -> None:
        self.input_hashes()

    def input_paths(self) -> list[str]:
        return self.algorithm.paths if self.algorithm else []

    def input_hashes(self) -> dict[str, str]:
        own = {"--supervise": self.algorithm.key} if self.algorithm else {}
        return super().input_hashes() | own

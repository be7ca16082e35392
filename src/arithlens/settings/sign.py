from dataclasses import dataclass

from arithlens.datasets.subtraction import MOST_PAIRS, SUBSETS, parse_range
from arithlens.settings.base import SEEDS, ModelSettings, option

CONTROLS = ("shuffled", "operands", "random_weights", "transfer")


@dataclass(frozen=True, kw_only=True)
class SignSettings(ModelSettings):
    """Probe the sign of a - b at every layer, beside what the model says."""

    command = "sign"

    subset: str | None = option(
        None,
        "Operands: single (one token each), multi, combined, or a range such as 10-99. "
        "By default single, or a fine-tuning run's held-out pairs.",
    )
    pairs: int = option(
        MOST_PAIRS, "Most unordered operand pairs drawn from a range.", within=(5, 10_000)
    )
    probe: str = option("logistic", "The kind of probe.", choices=("logistic", "mass-mean"))
    folds: int = option(5, "Cross-validation folds.", within=(2, 20))
    split: str = option(
        "pair",
        "Keep an operand pair in one fold, or split by row as the paper does, which leaks.",
        choices=("pair", "row"),
    )
    skip_controls: tuple[str, ...] = option(
        (), "Leave a control out; the report says so.", choices=CONTROLS, flag="skip-control"
    )
    magnitude: bool = option(False, "Also fit a ridge probe for |a - b|.")
    chat: bool | None = option(
        None, "Use the chat template. By default, for models that have one and are not named base."
    )
    max_new_tokens: int = option(20, "Most tokens in an answer.", within=(1, 500))
    seed: int = option(0, "Seeds the pairs, folds and controls.", within=SEEDS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subset is not None and self.subset not in SUBSETS:
            parse_range(self.subset)
        self._set("skip_controls", tuple(sorted(self.skip_controls)))

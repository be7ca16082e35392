"""Settings of the partial-product probes."""

from dataclasses import dataclass

from arithlens.datasets.diagnostics import METHODS
from arithlens.settings.models import ReadingSettings
from arithlens.settings.options import folds_option, option, seed_option

DIGITS = (2, 5)


@dataclass(frozen=True, kw_only=True)
class ProductsSettings(ReadingSettings):
    """Probe a multiplication's partial products at every layer."""

    command = "products"

    digits: int | None = option(
        None, "Digits in each operand. By default 2, or a fine-tuning run's.", within=DIGITS
    )
    methods: tuple[str, ...] = option(
        (), "Probe every target of a method.", choices=(*METHODS, "answer"), flag="method"
    )
    targets: tuple[str, ...] = option(
        (),
        "A target's name, such as A1*B2 or carry1, or any rule. By default, a few of each kind.",
        flag="target",
    )
    pairs: int = option(
        1000,
        "Most operand pairs, each in both orders. Of a run's own pairs, twice this many.",
        within=(1, 10_000),
    )
    folds: int = folds_option(3)
    checkpoints: bool = option(False, "Follow the epochs that a fine-tuning run kept.")
    most_checkpoints: int = option(12, "Most epochs to follow after epoch 0.", within=(2, 1000))
    seed: int = seed_option("the pairs, folds and controls")

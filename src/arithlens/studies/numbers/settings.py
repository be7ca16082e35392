"""The options of `probe numbers`."""

import re
from dataclasses import dataclass

from arithlens.datasets.formats import require_one_template
from arithlens.errors import ArithlensError
from arithlens.settings.models import ReadingSettings
from arithlens.settings.options import folds_option, option, seed_option
from arithlens.studies.common.subtraction.settings import LAYERS, SHOTS, chat_option

FEWEST_NUMBERS = 20
MOST_NUMBERS = 2000
USUAL_TEMPLATE = "Sum: {equation} ="


def numbers_in(text: str) -> range:
    bounds = re.fullmatch(r"\s*(\d{1,9})\s*(?:-|–|\.\.)\s*(\d{1,9})\s*", text, re.ASCII)
    numbers = range(int(bounds[1]), int(bounds[2]) + 1) if bounds else range(0)
    if not FEWEST_NUMBERS <= len(numbers) <= MOST_NUMBERS:
        raise ArithlensError(
            f"--range takes {FEWEST_NUMBERS} to {MOST_NUMBERS:,} whole numbers of up to 9 digits, "
            f"such as 0-299, not {text[:40]!r}."
        )
    return numbers


@dataclass(frozen=True, kw_only=True)
class NumbersSettings(ReadingSettings):
    """Show how a model lays out numbers: waves, helix and digits.

    The spectrum shows at which periods the activations repeat as the number grows. A helix is a
    line for the number's size, with a circle for each period. The test of use puts that helix in an
    operand's place, and checks the answers.
    """

    command = "numbers"

    range: str | None = option(
        None,
        "The numbers, such as 0-299. By default the whole hundreds that are one token each, or "
        "100-999 if there are none, or a fine-tuning run's operands.",
        check=numbers_in,
    )
    periods: tuple[int, ...] = option(
        (2, 5, 10, 100),
        "A period of the helix. The range must hold it twice.",
        within=(2, MOST_NUMBERS // 2),
        flag="period",
        sort=True,
    )
    template: str | None = option(
        None,
        "The sum in which each number is read as the first operand: 1 to 5, plain, or your own "
        f"text with {{equation}}. By default '{USUAL_TEMPLATE}', or a fine-tuning run's format.",
        check=require_one_template,
    )
    shots: int = option(0, "Solved examples before every prompt.", within=SHOTS)
    chat: bool | None = chat_option()
    pairs: int = option(100, "Pairs of problems in the test of use.", within=(20, 2000))
    layers: tuple[int, ...] = option(
        (), "A layer for the test of use. By default, all.", within=LAYERS, flag="layer", sort=True
    )
    folds: int = folds_option()
    seed: int = seed_option("the folds, the problems and the controls")

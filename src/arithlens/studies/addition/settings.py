"""Settings of the addition study, and of each of its arms."""

from dataclasses import dataclass, fields, replace
from typing import Any

from arithlens.datasets.problems import MOST_DIGITS
from arithlens.datasets.styles import STYLES
from arithlens.datasets.sums import parse_lengths
from arithlens.settings.jobs import PresetSettings
from arithlens.settings.models import model_option
from arithlens.settings.options import option
from arithlens.settings.training import RecipeSettings, train_size_option

_SHARED = {"train_digits": "1-4", "wording": "varied", "method": "full", "schedule": "linear"}
_QUICK = _SHARED | {"train_size": 6000, "test_size": 320, "cell_size": 20, "epochs": 10}
_COSINE = {"epochs": 3, "batch_size": 16, "learning_rate": 2e-4, "schedule": "cosine"}
_MATCHED = _SHARED | _COSINE | {"train_size": 12_000, "test_size": 1200, "cell_size": 100}
_PAPER_COT = _SHARED | {"wording": "plain", "cell_size": 100}
_PAPER_COT |= {"epochs": 5, "batch_size": 32, "learning_rate": 5e-4}
_PAPER_TOOL = _MATCHED | {"train_digits": "1-7", "train_size": 18_340, "test_size": 2280}


@dataclass(frozen=True, kw_only=True)
class _SumSettings(RecipeSettings):
    train_digits: str | None = option(
        None, "Operand lengths to train on. By default 1-4 (paper, tool: 1-7).", compared=False
    )
    test_digits: str | None = option(
        None, "Other lengths to test. By default the next two (paper: one, or four for tool)."
    )
    train_size: int | None = train_size_option(
        "Training sums, spread evenly over pairs of lengths."
    )
    test_size: int | None = option(
        None, "Test sums within the training range, and validation sums.", within=(2, 100_000)
    )
    cell_size: int | None = option(
        None, "Test sums for each other pair of lengths.", within=(2, 1000)
    )
    wording: str | None = option(
        None, "Ask as 'a + b =' only, or in eight ways.", choices=("plain", "varied")
    )
    trace: str = option("compact", "The form of a cot trace.", choices=("compact", "verbose"))
    schedule: str | None = option(
        None, "How the learning rate decays.", choices=("linear", "cosine")
    )

    def __post_init__(self) -> None:
        for name in ("train_digits", "test_digits"):
            if (given := getattr(self, name)) is not None:
                lengths = parse_lengths(str(given), "--" + name.replace("_", "-"))
                self._set(name, "-".join(map(str, dict.fromkeys((lengths[0], lengths[-1])))))
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class AdditionArmSettings(_SumSettings):
    """One style and one seed, with the preset filled in."""

    command = "addition arm"

    # No defaults, so that the command line names them.
    model: str = option("", "")
    style: str = option("", "", choices=STYLES)
    preset: str = option("quick", "")

    def command_line(self) -> str:
        return super().command_line().replace(self.command, "addition", 1)


@dataclass(frozen=True, kw_only=True)
class AdditionSettings(PresetSettings, _SumSettings):
    """Teach addition three ways, and test longer operands.

    The model answers directly, by chain of thought or by calling a calculator. The preset
    sets sizes and training, ahead of the defaults shown here; --dry-run shows the result.
    """

    command = "addition"

    model: str = model_option(None, "By default smollm2-135m (quick: tiny).")
    preset: str = option(
        "quick",
        "quick takes minutes with tiny; paper has the source's settings for each style; matched "
        "gives every style the same sums and steps. Other options override it.",
        choices=("quick", "paper", "matched"),
    )
    seeds: int | None = option(
        None,
        "How many seeds, counting up from --seed. By default 1.",
        within=(1, 100),
        extends=True,
    )
    styles: tuple[str, ...] = option(STYLES, "How the model answers.", choices=STYLES, flag="style")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("model", self.model or ("tiny" if self.preset == "quick" else "smollm2-135m"))

    def arm(self, style: str, seed: int) -> AdditionArmSettings:
        paper = _PAPER_TOOL if style == "tool" else _PAPER_COT
        presets: dict[str, Any] = {"quick": _QUICK, "matched": _MATCHED, "paper": paper}
        given = {field.name: getattr(self, field.name) for field in fields(_SumSettings)}
        chosen = presets[self.preset] | {k: v for k, v in given.items() if v is not None}
        chosen |= {"seed": seed, "overwrite": False}
        arm = AdditionArmSettings(**chosen, style=style, preset=self.preset)
        longest = parse_lengths(chosen["train_digits"], "--train-digits")[-1]
        reach = 2 if self.preset != "paper" else 4 if style == "tool" else 1
        beyond = f"{min(longest + 1, MOST_DIGITS)}-{min(longest + reach, MOST_DIGITS)}"
        return replace(arm, test_digits=arm.test_digits or beyond)

"""Settings of the studies of what a model says when it subtracts, and of why."""

from dataclasses import dataclass
from typing import Any, ClassVar

from arithlens.datasets.formats import find_templates
from arithlens.datasets.subtraction import FORMS, MOST_PAIRS, SUBSETS, parse_range
from arithlens.errors import ArithlensError
from arithlens.settings.base import Settings
from arithlens.settings.models import (
    DEFAULT_MODEL,
    OffloadSettings,
    ReadingSettings,
    SourceSettings,
    model_option,
)
from arithlens.settings.options import SEEDS, folds_option, option, skip_option

PAIRS = (5, 10_000)
CONTROLS = ("shuffled", "operands", "random_weights", "transfer")
_LAYERS = (0, 1000)


def _check_subset(subset: str) -> None:
    if subset not in SUBSETS:
        parse_range(subset)


def _subset(default: Any, usual: str) -> Any:
    return option(
        default,
        "Operands: single (one token each), multi, combined, or a range such as 10-99. "
        f"By default {usual}, or a fine-tuning run's held-out pairs.",
        check=_check_subset,
        flag="subset",
    )


def _templates(default: str = "1 to 5") -> Any:
    return option(
        (),
        "1 to 5 (the paper's), plain, or your own text, with {equation} or {a} {op} {b}. "
        f"By default {default}, or a fine-tuning run's format.",
        check=lambda text: find_templates([text]),
        flag="template",
        whole=True,
    )


def _probe() -> Any:
    return option("logistic", "The kind of probe.", choices=("logistic", "mass-mean"))


def _chat() -> Any:
    return option(
        None, "Use the chat template. By default, for models that have one and are not named base."
    )


def _boundary() -> Any:
    return option(
        "literal",
        "healed drops the prompt's last token and lets the model write it again, perhaps joined "
        "to the minus.",
        choices=("literal", "healed", "both"),
    )


@dataclass(frozen=True, kw_only=True)
class _Operands(ReadingSettings):
    subset: str | None = _subset(None, "single")
    pairs: int = option(
        MOST_PAIRS, "Most unordered operand pairs drawn from a range.", within=PAIRS
    )


@dataclass(frozen=True, kw_only=True)
class SignSettings(_Operands):
    """Probe the sign of a - b, beside what the model says."""

    command = "sign"

    probe: str = _probe()
    folds: int = folds_option()
    split: str = option(
        "pair",
        "Keep an operand pair in one fold, or split by row as the paper does, which leaks.",
        choices=("pair", "row"),
    )
    skip_controls: tuple[str, ...] = skip_option(CONTROLS)
    magnitude: bool = option(False, "Also fit a ridge probe for |a - b|.")
    chat: bool | None = _chat()
    max_new_tokens: int = option(20, "Most tokens in an answer.", within=(1, 500))
    seed: int = option(0, "Seeds the pairs, folds and controls.", within=SEEDS)
    templates: tuple[str, ...] = _templates()
    boundary: str = _boundary()


@dataclass(frozen=True, kw_only=True)
class _Models(Settings):
    model: tuple[str, ...] = model_option((DEFAULT_MODEL,), whole=True)


@dataclass(frozen=True, kw_only=True)
class EvalSettings(OffloadSettings, _Models):
    """Measure how models add and subtract, and how they fail."""

    command = "eval"
    presets: ClassVar = {
        "quick": {"pairs": 45, "shot_sets": 2, "samples": 1},
        "paper": {"pairs": MOST_PAIRS, "shot_sets": 4, "samples": 3},
    }

    preset: str = option(
        "quick",
        "quick takes minutes on a CPU; paper is the full protocol. Other options override it.",
        choices=tuple(presets),
    )
    subsets: tuple[str, ...] = _subset((), "single,multi")
    pairs: int | None = option(
        None, "Most unordered pairs drawn from a range. By default 45 (paper: 1,000).", within=PAIRS
    )
    forms: tuple[str, ...] = option(
        tuple(FORMS), "What is asked.", choices=tuple(FORMS), flag="form"
    )
    templates: tuple[str, ...] = _templates()
    shots: tuple[int, ...] = option(
        (),
        "Solved examples before the query. By default 0,5 (paper: 0,3,5,10), and 0 for chat "
        "and fine-tuned models.",
        within=(0, 50),
        sort=True,
    )
    shot_sets: int | None = option(
        None, "Different sets of examples: an even number. By default 2 (paper: 4).", within=(2, 20)
    )
    boundary: str = _boundary()
    chat: bool | None = _chat()
    greedy: bool = option(False, "Decode a chat model greedily, whatever its own settings say.")
    samples: int | None = option(
        None, "Seeded answers per prompt, when sampling. By default 1 (paper: 3).", within=(1, 100)
    )
    max_new_tokens: int | None = option(
        None, "Most tokens in an answer. By default 20; in chat 64 (paper: 500).", within=(1, 8192)
    )
    seed: int = option(0, "Seeds the pairs, the examples and sampling.", within=SEEDS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.revision and len(self.model) > 1:
            raise ArithlensError("--revision applies to one model. Give --model once.")
        if (self.shot_sets or 0) % 2:
            raise ArithlensError("--shot-sets must be even, so that the signs balance.")


@dataclass(frozen=True, kw_only=True)
class _Tokenizer(Settings):
    model: str = model_option(more="A folder with only a tokenizer will do.")


@dataclass(frozen=True, kw_only=True)
class TokensSettings(SourceSettings, _Tokenizer):
    """Show how a tokenizer splits numbers and prompts.

    No weights are needed.
    """

    command = "tokens"

    numbers: tuple[str, ...] = option(
        ("7", "42", "-42", "999", "1000", "12345678"),
        "A number to split.",
        flag="number",
        whole=True,
    )
    prompts: tuple[str, ...] = option((), "A text to split.", flag="prompt", whole=True)
    templates: tuple[str, ...] = _templates("1 to 5 and plain")

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(map(len, (*self.numbers, *self.prompts))) > 10_000:
            raise ArithlensError("--number and --prompt take at most 10,000 characters.")


@dataclass(frozen=True, kw_only=True)
class LinkSettings(_Operands):
    templates: tuple[str, ...] = _templates()
    chat: bool | None = _chat()
    seed: int = option(0, "Seeds the pairs, the split and the controls.", within=SEEDS)


@dataclass(frozen=True, kw_only=True)
class LensSettings(LinkSettings):
    """Read the minus through the output head, at every layer."""

    command = "lens"

    folds: int = folds_option()
    skip_controls: tuple[str, ...] = skip_option(CONTROLS)
    probe: str = _probe()


@dataclass(frozen=True, kw_only=True)
class PatchSettings(LinkSettings):
    """Map where the sign travels, by activation patching.

    Activations are copied from b - a into a - b, one layer and token at a time.
    """

    command = "patch"

    pairs: int = option(10, "Unordered operand pairs, each patched both ways.", within=(2, 1000))
    templates: tuple[str, ...] = _templates("2")
    layers: tuple[int, ...] = option(
        (), "Layers to patch. By default, all.", within=_LAYERS, flag="layer"
    )


@dataclass(frozen=True, kw_only=True)
class SteerSettings(LinkSettings):
    """Push along the sign direction, and see what the model says."""

    command = "steer"

    pairs: int = option(
        100, "Most unordered operand pairs drawn from a range.", within=(10, 10_000)
    )
    layers: tuple[int, ...] = option(
        (), "Layers to choose among. By default, all.", within=_LAYERS, flag="layer"
    )
    doses: tuple[float, ...] = option(
        (-4.0, -2.0, -1.0, 1.0, 2.0, 4.0, 6.0, 8.0, 12.0, 16.0),
        "Standard deviations to add, and logits for the bias control.",
        within=(-1000, 1000),
        flag="dose",
    )
    random_directions: int = option(20, "Directions in the control.", within=(2, 1000))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("doses", tuple(sorted(set(self.doses) - {0.0})))
        if not self.doses:
            raise ArithlensError("Give a --dose other than 0, which is always run.")

"""Settings of the studies of what a model says when it subtracts, and of why."""

from dataclasses import dataclass, replace
from typing import Any, Self

from arithlens.datasets.formats import find_templates
from arithlens.datasets.subtraction import FORMS, MOST_PAIRS, SUBSETS, parse_range
from arithlens.errors import ArithlensError
from arithlens.settings.base import SEEDS, OffloadSettings, ReadingSettings, Settings, option

PAIRS = (5, 10_000)
CONTROLS = ("shuffled", "operands", "random_weights", "transfer")
_SUBSET = (
    "Operands: single (one token each), multi, combined, or a range such as 10-99. "
    "By default {}, or a fine-tuning run's held-out pairs."
)
_PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"pairs": 45, "shot_sets": 2, "samples": 1},
    "paper": {"pairs": MOST_PAIRS, "shot_sets": 4, "samples": 3},
}


def _templates(default: str = "1 to 5") -> Any:
    return option(
        (),
        "1 to 5 (the paper's), plain, or your own text, with {equation} or {a} {op} {b}. "
        f"By default {default}, or a fine-tuning run's format.",
        flag="template",
        whole=True,
    )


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


def _check_subset(subset: str | None) -> None:
    if subset is not None and subset not in SUBSETS:
        parse_range(subset)


@dataclass(frozen=True, kw_only=True)
class SignSettings(ReadingSettings):
    """Probe the sign of a - b at every layer, beside what the model says."""

    command = "sign"

    subset: str | None = option(None, _SUBSET.format("single"))
    pairs: int = option(
        MOST_PAIRS, "Most unordered operand pairs drawn from a range.", within=PAIRS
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
    chat: bool | None = _chat()
    max_new_tokens: int = option(20, "Most tokens in an answer.", within=(1, 500))
    seed: int = option(0, "Seeds the pairs, folds and controls.", within=SEEDS)
    templates: tuple[str, ...] = _templates()
    boundary: str = _boundary()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_subset(self.subset)
        find_templates(self.templates)
        self._set("skip_controls", tuple(sorted(self.skip_controls)))


@dataclass(frozen=True, kw_only=True)
class _Models(Settings):
    model: tuple[str, ...] = option(
        ("smollm2-135m",),
        "A short name, a hub id, a model or adapter folder, a fine-tuning run, or tiny.",
        whole=True,
    )


@dataclass(frozen=True, kw_only=True)
class EvalSettings(OffloadSettings, _Models):
    """Measure how well models add and subtract, and how they go wrong."""

    command = "eval"

    preset: str = option(
        "quick",
        "quick takes minutes on a CPU; paper is the full protocol. Other options override it.",
        choices=tuple(_PRESETS),
    )
    subsets: tuple[str, ...] = option((), _SUBSET.format("single,multi"), flag="subset")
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
        for subset in self.subsets:
            _check_subset(subset)
        find_templates(self.templates)
        self._set("shots", tuple(sorted(self.shots)))
        if self.revision and len(self.model) > 1:
            raise ArithlensError("--revision applies to one model. Give --model once.")
        if (self.shot_sets or 0) % 2:
            raise ArithlensError("--shot-sets must be even, so that the signs balance.")

    def with_preset(self) -> Self:
        preset = _PRESETS[self.preset]
        return replace(self, **{k: v for k, v in preset.items() if getattr(self, k) is None})


@dataclass(frozen=True, kw_only=True)
class TokensSettings(Settings):
    """Show how a tokenizer splits numbers and prompts. No weights are needed."""

    command = "tokens"

    model: str = option("smollm2-135m", "A model as elsewhere, or a folder with only a tokenizer.")
    revision: str | None = option(None, "A branch, tag or commit on the Hub.")
    numbers: tuple[str, ...] = option(
        ("7", "42", "-42", "999", "1000", "12345678"),
        "A number to split.",
        flag="number",
        whole=True,
    )
    prompts: tuple[str, ...] = option((), "A text to split.", flag="prompt", whole=True)
    templates: tuple[str, ...] = _templates("1 to 5 and plain")
    trust_remote_code: bool = option(False, "Let the model run its own Python code.", runtime=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        find_templates(self.templates)
        if max(map(len, (*self.numbers, *self.prompts))) > 10_000:
            raise ArithlensError("--number and --prompt take at most 10,000 characters.")


@dataclass(frozen=True, kw_only=True)
class LinkSettings(ReadingSettings):
    subset: str | None = option(None, _SUBSET.format("single"))
    pairs: int = option(
        MOST_PAIRS, "Most unordered operand pairs drawn from a range.", within=PAIRS
    )
    templates: tuple[str, ...] = _templates()
    chat: bool | None = _chat()
    seed: int = option(0, "Seeds the pairs, the split and the controls.", within=SEEDS)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_subset(self.subset)
        find_templates(self.templates)


@dataclass(frozen=True, kw_only=True)
class LensSettings(LinkSettings):
    """Read the minus through the model's own output head, at every layer."""

    command = "lens"

    folds: int = option(5, "Cross-validation folds of the probe.", within=(2, 20))
    skip_controls: tuple[str, ...] = option(
        (), "Leave a control out; the report says so.", choices=CONTROLS, flag="skip-control"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("skip_controls", tuple(sorted(self.skip_controls)))


_LAYERS = (0, 1000)


@dataclass(frozen=True, kw_only=True)
class PatchSettings(LinkSettings):
    """Map where the sign travels, by copying activations from b - a into a - b."""

    command = "patch"

    pairs: int = option(10, "Unordered operand pairs, each patched both ways.", within=(2, 1000))
    templates: tuple[str, ...] = _templates("2")
    layers: tuple[int, ...] = option((), "By default, all.", within=_LAYERS, flag="layer")


@dataclass(frozen=True, kw_only=True)
class SteerSettings(LinkSettings):
    """Push activations along the sign direction, and see what the model then says."""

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

"""Settings of the task statistics, which need no model."""

from dataclasses import dataclass

from arithlens.errors import ArithlensError
from arithlens.settings.base import Settings
from arithlens.settings.options import SEEDS, option
from arithlens.settings.training import DIGITS, checked_rule

PAPER_RULES = (
    *("a+b", "a+b+1", "a+b+15", "a+b+115", "(a+b)%100", "(a+b)%50", "(a+b)%10"),
    *("a*b", "a*b*2", "a*b*4", "a*b*8", "(a*b)%100", "(a*b)%50", "(a*b)%10"),
)


def checked_rules(rules: tuple[str, ...], digits: int | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(checked_rule(rule, digits) for rule in rules))


@dataclass(frozen=True, kw_only=True)
class _StatisticSettings(Settings):
    digits: int = option(2, "Digits in each operand.", within=DIGITS)
    seed: int = option(
        0, "Seeds the sample, where there are too many pairs to count.", within=SEEDS
    )


@dataclass(frozen=True, kw_only=True)
class EntropySettings(_StatisticSettings):
    """Measure the entropy of each answer digit under a rule."""

    command = "entropy"

    rules: tuple[str, ...] = option(
        (), "An integer expression in a and b. By default, the paper's 14.", flag="rule"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("rules", checked_rules(self.rules, self.digits))


@dataclass(frozen=True, kw_only=True)
class SubgroupsSettings(_StatisticSettings):
    """Find which operand digits predict each answer digit."""

    command = "subgroups"

    rule: str = option("a*b", "An integer expression in a and b.")
    inputs: tuple[str, ...] = option(
        (), "Operand digits, such as A1,B1; A1 is the most significant. By default, the best."
    )
    output: tuple[str, ...] = option((), "Answer digits, such as C1. By default, each in turn.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("rule", checked_rule(self.rule, self.digits))
        self._set("inputs", tuple(sorted({name.upper() for name in self.inputs})))
        outputs = (name.upper().replace("SIGN", "sign") for name in self.output)
        self._set("output", tuple(dict.fromkeys(outputs)))
        if not self.inputs and len(self.output) > 1:
            raise ArithlensError("Several --output digits are scored together, and need --inputs.")

"""A verdict with its three cases: one that must get a yes, one that must not, and a near miss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Verdict:
    claim: str
    """What a yes says."""
    says_yes: Callable[[Any, Any], bool]
    """Takes a `Subjects`, and the value of one case."""
    true: tuple[str, Any]
    """A description, and a value."""
    false: tuple[str, Any]
    near_miss: tuple[str, Any]

    @property
    def cases(self) -> tuple[tuple[str, Any], ...]:
        return self.true, self.false, self.near_miss

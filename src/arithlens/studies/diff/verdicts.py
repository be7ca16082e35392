"""Whether there is a gain to share out, and what training did to a variable."""

from dataclasses import dataclass
from typing import Any

from arithlens.stats.intervals import is_firm

MOST = 0.8
"""The share of the gain that counts as most of it."""
# In nats. Any two models differ a little, and on many problems they can do so with one sign.
_LEAST_GAIN = 0.01

MADE = "made"
ALREADY_THERE = "already there"
AS_IN_CONTROLS = "as in the controls"
LOST = "lost"
UNREAD = "unread"
UNCLEAR = "unclear"
# A probe reads a variable if it gets this far from the commonest value's score to 100%.
_ENOUGH = 0.7
# How far two probes' accuracies must differ, beyond the interval, for one to have what the other
# lacks.
_MARGIN = 0.1


def is_clear(gain: Any, rounding: float) -> bool:
    """Whether a gain, which may be a loss, is known well enough to divide by."""
    return is_firm(gain) and abs(gain.value) > max(rounding, _LEAST_GAIN)


@dataclass(frozen=True)
class Reading:
    """Estimates for one model's probe of a variable."""

    accuracy: Any
    chance: Any
    advantage: Any
    """Its lead on the better of two controls: random weights, and the operands' digits."""

    @property
    def reads(self) -> bool:
        chance = self.chance.value
        is_far_above = self.accuracy.value - chance >= _ENOUGH * (1 - chance)
        return bool(is_far_above and self.accuracy.low > chance)

    @property
    def holds(self) -> bool:
        return self.reads and bool(self.advantage.low > 0)


def what_training_did(base: Reading, tuned: Reading, gain: Any) -> str:
    """`gain` is the tuned model's lead on the base."""
    if base.holds and tuned.holds:
        return ALREADY_THERE
    if tuned.holds and gain.low > _MARGIN:
        return MADE
    if base.holds and gain.high < -_MARGIN:
        return LOST
    if base.reads and tuned.reads and not base.holds:
        return AS_IN_CONTROLS
    return UNCLEAR if base.reads or tuned.reads else UNREAD

"""Which stored runs have scores that a later version corrected."""

from arithlens.files import Record

# Training is never repeated unasked, since other runs and adapters depend on its weights.
_LAST_CORRECTED = dict.fromkeys(
    (
        "algorithm",
        "circuit",
        "custom",
        "eval",
        "lens",
        "numbers",
        "patch",
        "products",
        "sign",
        "steer",
    ),
    (0, 5),
)
FORMER_DEFAULTS = {"boundary": "literal"}
"""What such a run recorded where its command gave no value."""


def is_outdated(info: Record) -> bool:
    """For the content of a run.json."""
    made_by = tuple(map(int, info["versions"]["arithlens"].split(".")[:2]))
    return made_by < _LAST_CORRECTED.get(info["command"], made_by)

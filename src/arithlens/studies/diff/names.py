"""The names of the series in a run of `probe diff`."""

BASE = "base"
TUNED = "tuned"
OTHER = {BASE: TUNED, TUNED: BASE}
OPERANDS = "operands"
# Of ranges of blocks.
UP_TO = "up_to"
FROM = "from"
# Of sets of parts.
TOP = "top"
RANDOM = "random"


def on_other(model: str) -> str:
    """The series of one model's probe, tested on the other model."""
    return f"{model}_on_{OTHER[model]}"

"""The options of `probe custom`."""

from dataclasses import dataclass
from functools import cached_property

from arithlens.datasets.labelled_file import Labelled, read_labelled
from arithlens.files import user_path
from arithlens.settings.in_memory import InMemory
from arithlens.settings.models import ReadingSettings
from arithlens.settings.options import option, skip_option
from arithlens.settings.probes import SweepSettings
from arithlens.sites import COMPONENTS, RESID

CONTROLS = ("shuffled", "tokens", "random_weights")


@dataclass(frozen=True, kw_only=True)
class CustomSettings(SweepSettings, ReadingSettings):
    """Probe your own labels at every layer.

    FILE is CSV, TSV, JSON Lines, or JSON that holds one list of records.
    """

    command = "custom"

    file: str = option("", "The labelled prompts.", positional=True)
    text: str = option("prompt", "The column of prompts.")
    label: str = option("label", "The column of labels.")
    group: str | None = option(
        None, "Rows that agree in this column share a fold. By default group, if there is one."
    )
    skip_controls: tuple[str, ...] = skip_option(CONTROLS)
    chat: bool = option(False, "Put each prompt in the model's chat template, as a user's turn.")
    positions: tuple[int, ...] = option(
        (-1,),
        "A token to read, counted from 0, or from the end as -1.",
        within=(-(10**6), 10**6),
        flag="position",
    )
    component: str = option(
        RESID,
        "What to read: the residual stream, attention's or the MLP's output, each head, or the "
        "MLP's neurons.",
        choices=COMPONENTS,
    )

    @cached_property
    def rows(self) -> Labelled:
        if isinstance(self.file, InMemory):
            return self.file.value
        return read_labelled(user_path(self.file), self.text, self.label, self.group)

    def check_inputs(self) -> None:
        """Raise if the file cannot be read. Hashing it reads it, and `rows` keeps the result."""
        self.input_hashes()

    def input_hashes(self) -> dict[str, str]:
        return super().input_hashes() | {"FILE": self.rows.sha256}

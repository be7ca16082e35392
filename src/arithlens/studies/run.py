"""The run that users get: a stored run that can also draw itself."""

from typing import TYPE_CHECKING

from arithlens.runs.stored import StoredRun
from arithlens.studies.registry import report_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run(StoredRun):
    """A study's results: `metrics`, `predictions`, `info` and `figures()`."""

    def figures(self) -> "dict[str, Figure]":
        """The report's Matplotlib figures by name, drawn afresh. The first is the main one."""
        from arithlens.report.pictures import figures_of  # Reading tables needs no Matplotlib.

        return figures_of(self, report_of(self))

    def _repr_html_(self) -> str | None:
        from arithlens.report.page import as_notebook_html

        if not (self.path / "metrics.csv").exists():
            return None
        return as_notebook_html(self, report_of(self))

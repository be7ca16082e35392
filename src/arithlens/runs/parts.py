"""What a run folder may hold besides its manifest. Anything else in it is the user's."""

from pathlib import Path

DRAWN = ("tables.tex", "report.html", "figures")
"""What `probe report` makes again from the rest."""
PARTS = (
    "metrics.csv",
    "predictions.jsonl",
    "probes.safetensors",
    "directions.safetensors",
    "split.json",
    "history.json",
    *DRAWN,
    "model",
    "checkpoints",
    "epochs",
    "jobs",
    "slurm",
)
SUCCESSOR = ".successor"
"""The folder inside a run in which `--overwrite` makes the next one."""


def parts_in(folder: Path) -> list[Path]:
    return [folder / name for name in PARTS if (folder / name).exists()]


def stored_files(folder: Path) -> list[Path]:
    """The files that hold its results. Each job of a grid is a run with its own."""
    own = [part for part in parts_in(folder) if part.is_file() and part.name not in DRAWN]
    weights = sorted([*folder.glob("model/*"), *folder.glob("epochs/*/*")])
    return [*own, *filter(Path.is_file, weights)]

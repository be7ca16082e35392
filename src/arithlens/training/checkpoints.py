"""`Trainer`'s checkpoints: resuming from the last whole one, and keeping the best."""

import shutil
from pathlib import Path

from transformers import TrainerState

_STATE = "trainer_state.json"


def latest_checkpoint(folder: Path) -> tuple[Path, TrainerState] | None:
    """`Trainer` writes its state last, so a checkpoint cut short has none that can be read."""
    found = folder.glob("checkpoint-*")
    for checkpoint in sorted(found, key=lambda path: -int(path.name.partition("-")[2])):
        try:
            return checkpoint, TrainerState.load_from_json(str(checkpoint / _STATE))
        except (OSError, ValueError):
            shutil.rmtree(checkpoint)
    return None


def export_model(checkpoint: Path, destination: Path) -> None:
    """Copy a checkpoint as a standard model or adapter folder, without the optimiser's pickles."""
    scratch = checkpoint.with_name("export")
    shutil.rmtree(scratch, ignore_errors=True)
    skipped = shutil.ignore_patterns("*.pt", "*.pth", "*.bin", _STATE, "README.md")
    shutil.copytree(checkpoint, scratch, ignore=skipped)
    scratch.rename(destination)


def keep_epoch(checkpoint: Path, epoch: int, run: Path) -> None:
    destination = run / "epochs" / str(epoch)
    if not destination.exists():
        destination.parent.mkdir(exist_ok=True)
        export_model(checkpoint, destination)


def kept_epochs(run: Path) -> dict[int, Path]:
    return dict(
        sorted((int(path.name), path) for path in run.glob("epochs/*") if path.name.isdecimal())
    )

"""`Trainer`'s checkpoints: resuming from the last whole one, and keeping the best."""

import shutil
from pathlib import Path
from zipfile import is_zipfile

from transformers import TrainerState

from arithlens.runs.integrity import cut_short, is_cut_short, require_whole_model

_STATE = "trainer_state.json"


def latest_checkpoint(folder: Path) -> tuple[Path, TrainerState] | None:
    """`Trainer` writes its state last, so a checkpoint cut short has none that can be read."""
    found = folder.glob("checkpoint-*")
    for checkpoint in sorted(found, key=lambda path: -int(path.name.partition("-")[2])):
        try:
            state = TrainerState.load_from_json(str(checkpoint / _STATE))
        except (OSError, ValueError):
            shutil.rmtree(checkpoint)
            continue
        # A copy of the run can be cut short in any file. torch.save writes zip archives.
        for file in sorted(checkpoint.iterdir()):
            if not is_zipfile(file) if file.suffix in (".pt", ".pth") else is_cut_short(file):
                raise cut_short(file, f"delete {checkpoint} to go on from the epoch before")
        return checkpoint, state
    return None


def export_model(checkpoint: Path, destination: Path) -> None:
    """Copy a checkpoint as a standard model or adapter folder, without the optimiser's pickles."""
    require_whole_model(checkpoint)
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

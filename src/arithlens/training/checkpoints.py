"""`Trainer`'s checkpoints: resuming from the last whole one, and keeping the best."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from transformers import PreTrainedTokenizerBase, TrainerState

from arithlens.runs.integrity import cut_short, is_cut_short, require_whole_model

_STATE = "trainer_state.json"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int

    @property
    def is_sharded(self) -> bool:
        return any(self.path.glob("pytorch_model_fsdp*"))


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """Return the last checkpoint that was written to its end, and delete any later ones."""
    for path in sorted(folder.glob("checkpoint-*"), key=_step_in_name, reverse=True):
        try:
            # `Trainer` writes its state last, so a checkpoint cut short has none that can be read.
            state = TrainerState.load_from_json(str(path / _STATE))
        except (OSError, ValueError):
            shutil.rmtree(path)
            continue
        # A copy of the run can be cut short in any file.
        for file in sorted(path.iterdir()):
            if not _is_whole(file):
                raise cut_short(file, f"delete {path} to go on from the epoch before")
        return Checkpoint(path, state.global_step)
    return None


def _step_in_name(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _is_whole(file: Path) -> bool:
    if file.suffix in (".pt", ".pth"):
        return is_zipfile(file)  # torch.save writes zip archives.
    return not is_cut_short(file)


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


def keep_start(model: Any, tokenizer: PreTrainedTokenizerBase, run: Path) -> None:
    """Keep a model or adapter that has had no update yet, as epoch 0."""
    scratch = run / "checkpoints" / "start"
    shutil.rmtree(scratch, ignore_errors=True)
    model.save_pretrained(scratch)
    tokenizer.save_pretrained(scratch)
    keep_epoch(scratch, 0, run)
    shutil.rmtree(scratch)


def kept_epochs(run: Path) -> dict[int, Path]:
    """Return the model folder of each epoch that a run kept, in order.

    Epoch 0 has the weights before any update. Not every run has it.
    """
    folders = {int(path.name): path for path in run.glob("epochs/*") if path.name.isdecimal()}
    return dict(sorted(folders.items()))

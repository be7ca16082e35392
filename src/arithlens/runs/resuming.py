"""Whether a command goes on with the run in its folder, and what it must keep from that run."""

from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.runs.manifest import has_manifest
from arithlens.runs.migrations import had_former_default, is_outdated
from arithlens.runs.parts import SUCCESSOR, fellow_runs, parts_in
from arithlens.runs.stored import StoredRun
from arithlens.settings.base import Settings
from arithlens.settings.models import LoadSettings

Identities = list[Record]
"""What identifies each model of a run, as run.json has it under `models`."""


def working_folder(settings: Settings, models: Identities | None = None) -> Path:
    """The folder of `settings`, or that of its successor if the command starts or resumes one."""
    folder = settings.folder()
    successor = folder / SUCCESSOR
    if settings.overwrite:
        return successor if parts_in(folder) else folder
    if not has_manifest(successor):
        return folder
    begun = StoredRun.open(successor)
    if is_outdated(begun.info):
        return folder
    # Finishing it replaces the run, so only the very command that began it goes on with it.
    is_same = has_same_extent(begun, settings) and not changes(begun, settings, models)
    return successor if is_same else folder


def has_same_extent(earlier: StoredRun, settings: Settings) -> bool:
    """Whether the command neither adds to `earlier`, as more seeds would, nor takes from it."""
    extents = [setting.name for setting in settings.described() if setting.option.extends]
    return all(earlier.info["settings"].get(name) == getattr(settings, name) for name in extents)


def refuse_changes(
    earlier: StoredRun, settings: Settings, models: Identities | None = None
) -> None:
    if differences := changes(earlier, settings, models):
        raise ArithlensError(
            f"{earlier.path} holds a different run ({'; '.join(differences)}). Give --out another "
            "folder, or pass --overwrite to replace it."
        )


def changes(earlier: StoredRun, settings: Settings, models: Identities | None) -> list[str]:
    """How the command differs from the one that made `earlier`. None leaves `models` unchecked."""
    if earlier.info["command"] != settings.command:
        return [f"made by probe {earlier.info['command']}"]
    hashes = settings.input_hashes()
    differences = _changed_settings(earlier.info, settings, hashes)
    for flag, content in hashes.items():
        if earlier.info["inputs"].get(flag) != content:
            differences.append(f"{flag} has changed")
    if differences or models is None:
        return differences
    if _fingerprints(models) == _fingerprints(earlier.models):
        return []
    names = ", ".join(model["name"] for model in earlier.models)
    return [f"the weights of --model differ from those of {names} then"]


def _fingerprints(models: Identities) -> list[str]:
    return [model["fingerprint"] for model in models]


def _changed_settings(info: Record, settings: Settings, hashes: dict[str, str]) -> list[str]:
    values = settings.as_json()
    differences = []
    for setting in settings.described():
        # Models and files are known by their content, whatever name or path they go by.
        is_by_content = setting.name in ("model", "revision") or setting.flag in hashes
        if is_by_content or setting.option.runtime or setting.option.extends:
            continue
        before = setting.value_in(info["settings"])
        now = values[setting.name]
        if before == now:
            continue
        is_left_out = getattr(settings, setting.name) == setting.default
        if is_left_out and had_former_default(info, setting.name):
            continue
        differences.append(f"{setting.flag} was {before}, now {now}")
    return differences


def dtype_to_resume_in(settings: LoadSettings, fingerprint: str) -> str:
    """`--dtype auto` depends on the device, so it means whatever the run began with."""
    if settings.dtype != "auto" or settings.overwrite:
        return settings.dtype
    for model in _models_to_match(settings, fingerprint):
        if "dtype" in model:
            return model["dtype"]
    return "auto"


def _models_to_match(settings: LoadSettings, fingerprint: str) -> Identities:
    """The model as this command's run recorded it, or else the models of its fellow runs."""
    folder = settings.folder()
    models = []
    for path in (folder / SUCCESSOR, folder):
        if not has_manifest(path):
            continue
        begun = StoredRun.open(path)
        if not changes(begun, settings, None):
            models += [model for model in begun.models if model["fingerprint"] == fingerprint]
    if models:
        return models
    # Runs inside one run are compared with each other.
    for path in fellow_runs(folder):
        models += StoredRun.open(path).models
    return models

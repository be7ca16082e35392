"""Whether a command goes on with the run in its folder, and what it must keep from that run."""

from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.runs.corrections import FORMER_DEFAULTS, is_outdated
from arithlens.runs.parts import MANIFEST, SUCCESSOR, parts_in
from arithlens.runs.stored import StoredRun
from arithlens.settings.base import Settings
from arithlens.settings.models import LoadSettings

Identities = list[Record]


def working_folder(settings: Settings, models: Identities | None = None) -> Path:
    """The folder of `settings`, or that of its successor if the command starts or resumes one."""
    folder = settings.folder()
    successor = folder / SUCCESSOR
    if settings.overwrite:
        return successor if parts_in(folder) else folder
    if not (successor / MANIFEST).exists():
        return folder
    # Finishing it replaces the run, so only the very command that began it goes on with it.
    begun = StoredRun.open(successor)
    is_same = has_same_extent(begun, settings) and not changes(begun, settings, models)
    return successor if is_same else folder


def has_same_extent(earlier: StoredRun, settings: Settings) -> bool:
    """Whether the command neither adds to `earlier`, as more seeds would, nor takes from it."""
    extents = [setting.name for setting in settings.described() if setting.option.extends]
    return all(earlier.info["settings"].get(name) == getattr(settings, name) for name in extents)


def refuse_changes(
    earlier: StoredRun, settings: Settings, models: Identities | None = None
) -> None:
    if found := changes(earlier, settings, models):
        raise ArithlensError(
            f"{earlier.path} holds a different run ({'; '.join(found)}). Give --out another "
            "folder, or pass --overwrite to replace it."
        )


def changes(earlier: StoredRun, settings: Settings, models: Identities | None) -> list[str]:
    """How the command differs from the one that made `earlier`. None leaves `models` unchecked."""
    if (found := _changed_settings(earlier.info, settings)) or models is None:
        return found
    if [model["fingerprint"] for model in models] == [m["fingerprint"] for m in earlier.models]:
        return []
    names = ", ".join(model["name"] for model in earlier.models)
    return [f"the weights of --model differ from those of {names} then"]


def dtype_to_resume_in(settings: LoadSettings, fingerprint: str) -> str:
    """`--dtype auto` depends on the device, so it means whatever the run began with."""
    if settings.dtype != "auto" or settings.overwrite:
        return settings.dtype
    folder = settings.folder()
    own = _begun([folder / SUCCESSOR, folder], settings)
    models = [model for run in own for model in run.models if model["fingerprint"] == fingerprint]
    if not models and folder.parent.name == "jobs" and (folder.parents[1] / MANIFEST).exists():
        # The jobs of one grid are compared with each other.
        models = [model for run in _begun(sorted(folder.parent.glob("*"))) for model in run.models]
    return next((model["dtype"] for model in models if "dtype" in model), "auto")


def _begun(folders: list[Path], settings: Settings | None = None) -> list[StoredRun]:
    runs = [StoredRun.open(folder) for folder in folders if (folder / MANIFEST).exists()]
    return [run for run in runs if settings is None or not changes(run, settings, None)]


def _changed_settings(info: Record, settings: Settings) -> list[str]:
    if info["command"] != settings.command:
        return [f"made by probe {info['command']}"]
    now, hashes = settings.as_json(), settings.input_hashes()
    found = []
    for setting in settings.described():
        # Models and files are known by their content, whatever name or path they go by.
        by_content = setting.name in ("model", "revision") or setting.flag in hashes
        if by_content or setting.option.runtime or setting.option.extends:
            continue
        default = list(setting.default) if isinstance(setting.default, tuple) else setting.default
        before = info["settings"].get(setting.name, default)
        was_default = is_outdated(info) and (setting.name, before) in FORMER_DEFAULTS.items()
        if before != now[setting.name] and not (was_default and now[setting.name] == default):
            found.append(f"{setting.flag} was {before}, now {now[setting.name]}")
    changed = [name for name, content in hashes.items() if info["inputs"].get(name) != content]
    return found + [f"{name} has changed" for name in changed]

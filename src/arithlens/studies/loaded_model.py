"""Models that the user has loaded, given to a study in place of their names."""

import copy
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from arithlens.errors import ArithlensError
from arithlens.files import content_key, user_path
from arithlens.hooks.model import HookedModel
from arithlens.models.adapters import merged_copy
from arithlens.models.fingerprint import folder_fingerprint
from arithlens.models.loading import LanguageModel
from arithlens.models.sample import logit_distance, rounding_in, sample_logits
from arithlens.models.source import find_model
from arithlens.models.weights import quiet_transformers
from arithlens.progress import note
from arithlens.settings.base import Settings
from arithlens.settings.in_memory import InMemory
from arithlens.settings.training import RecipeSettings


@contextmanager
def with_loaded_models(kind: type[Settings], options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A call's keyword arguments, with each model from `load_model` as the settings take it."""
    given, trains = options["model"], issubclass(kind, RecipeSettings)
    # Training works on a copy, which can go anywhere.
    fixed = {"revision"} if trains else {"revision", "device", "dtype", "max_memory"}
    is_list, names, models = isinstance(given, list | tuple), Counter[str](), list[Any]()
    with ExitStack() as stack:
        for each in given if is_list else [given]:
            if isinstance(each, str | os.PathLike):
                models.append(each)
                continue
            if not isinstance(each, HookedModel):
                raise ArithlensError(
                    "model is a name, a folder or a model from load_model, not a "
                    f"{type(each).__name__}. Wrap one of Hugging Face's with "
                    "load_model(model, tokenizer=tokenizer)."
                )
            if late := fixed & options.keys():
                raise ArithlensError(
                    f"This model is already loaded, so give {min(late)} to load_model."
                )
            model = stack.enter_context(each._in_use())
            if trains:
                model = _in_files(model, user_path(options.get("out") or "runs/new").parent)
            names[name := model.source.name] += 1
            count = names[name] + (is_list and name in [*given])
            key = content_key(model.source.fingerprint, str(model.dtype), len(model.tokenizer))
            models.append(InMemory.of(model, name + f" ({count})" * (count > 1), key))
        yield options | {"model": models if is_list else models[0]}


def _in_files(model: LanguageModel, runs: Path) -> LanguageModel:
    """Training must leave the user's weights alone, and its adapter needs a base that lasts.

    The copy is named for its files' content, so it is a model like any that is given by name.
    """
    source = model.source
    if model.is_rewired:
        raise ArithlensError(
            "This model has hooks or code of your own, which training would not run. Remove them."
        )
    # Hidden, so that `runs/*` is still only runs.
    copies = runs / ".models"
    copies.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=copies) as scratch:
        written = Path(scratch) / "model"
        _save(model, written)
        _require_same_logits(model, written)
        folder = copies / folder_fingerprint(written)
        if not folder.exists():
            written.rename(folder)
    note(f"Training starts from a copy of these weights in {folder}. An adapter needs it there.")
    saved = find_model(str(folder), None, _runs_remote_code(model))
    kept = {"run": source.run, "trained_on": source.trained_on, "style": source.style}
    return LanguageModel(replace(saved, name=source.name, in_memory=True, **kept))  # type: ignore[arg-type]


def _save(model: LanguageModel, folder: Path) -> None:
    # Saving writes into a model's configs.
    stand_in = copy.copy(merged_copy(model.module))
    stand_in.config = copy.deepcopy(stand_in.config)
    stand_in.generation_config = copy.deepcopy(stand_in.generation_config)
    with quiet_transformers():
        stand_in.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)


def _require_same_logits(model: LanguageModel, folder: Path) -> None:
    """Files hold weights and a config, and no other edit."""
    reloaded = model.with_source(find_model(str(folder), None, _runs_remote_code(model)))
    moved = logit_distance(sample_logits(reloaded.module), sample_logits(model.module))
    reloaded.unload()
    if not moved <= rounding_in(model.dtype):
        raise ArithlensError(
            "Training starts from a saved copy of this model, which would compute something else: "
            f"its logits differ by {moved:.2g} of their spread. Only edits to the weights and the "
            "config are saved, so undo any to its modules."
        )


def _runs_remote_code(model: LanguageModel) -> bool:
    """The user has then run that code already."""
    return type(model.module).__module__.startswith("transformers_modules")

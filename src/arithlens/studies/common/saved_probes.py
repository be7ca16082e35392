"""Probes in a run folder: saving them, and scoring new prompts with them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from einops import rearrange
from numpy.typing import NDArray
from safetensors.numpy import load_file

from arithlens.datasets.labels import typed
from arithlens.errors import ArithlensError
from arithlens.hooks.api import capture
from arithlens.hooks.model import HookedModel, checked
from arithlens.models.tokens import as_chat, encode
from arithlens.probes.linear import Probe, predicted_classes
from arithlens.probes.sweep import Sweep
from arithlens.runs.integrity import cut_short, is_cut_short
from arithlens.runs.stored import StoredRun, require_not_replaced
from arithlens.runs.writer import RunWriter
from arithlens.sites import RESID
from arithlens.tasks.boundary import Boundary

_FILE = "probes.safetensors"


def save_probes(writer: RunWriter, found: Sweep) -> None:
    writer.save("probes", weight=found.weight, bias=found.bias + found.variable.offset)


def _load_probes(folder: Path) -> list[Probe]:
    """One probe per site: the mean of its folds' probes."""
    if (folder / _FILE).is_file() and is_cut_short(folder / _FILE):
        raise cut_short(folder / _FILE, "repeat the run with --overwrite")
    try:
        saved = load_file(folder / _FILE)
    except OSError as error:
        raise ArithlensError(
            f"{folder} holds no readable probes. Runs of probe sign and probe custom save them."
        ) from error
    return list(map(Probe, saved["weight"].mean(axis=1), saved["bias"].mean(axis=1)))


def labels_of(scores: NDArray, classes: list[Any] | None) -> list[Any]:
    """Class names, or the numbers themselves."""
    return [classes[index] for index in predicted_classes(scores)] if classes else scores.tolist()


def apply_probe(
    run: StoredRun | str | os.PathLike[str],
    model: HookedModel,
    prompts: Iterable[str],
    *,
    layer: int = -1,
    position: int | None = None,
    index: int | None = None,
) -> pd.DataFrame:
    """What the probe of a `sign` or `custom` run says of new prompts: `label` and `score`.

    `model` must have the weights that the run used. The score is the number itself, the margin of
    the second of two classes, or that of the chosen class over the runner-up. A run with several
    positions needs one of them as `position`, and one of heads needs the head's `index`.
    """
    run = run if isinstance(run, StoredRun) else StoredRun.open(run)
    require_not_replaced(run)
    probes = _load_probes(run.path)
    if not _has_weights(checked(model), run.info["model"]["fingerprint"]):
        raise ArithlensError(
            f"This probe was fitted on {run.info['model']['name']}, and means nothing on other "
            "weights. Load that model."
        )
    texts = [prompts] if isinstance(prompts, str) else list(prompts)
    chat = run.info.get("chat", False)
    written = [as_chat(model.tokenizer, text) for text in texts] if chat else texts
    tokens = encode(model.tokenizer, written, chat)
    if run.info["settings"].get("boundary") == "healed":
        boundary = Boundary(model.tokenizer, chat)
        tokens = [boundary.healed(each).tokens for each in tokens]
    settings = run.info["settings"]
    positions, component = settings.get("positions", [-1]), settings.get("component", RESID)
    place = _place_among("position", position, positions)
    chosen = None if positions == [-1] else [positions[place]]
    seen = capture(model, tokens, positions=chosen, component=component).layer(layer)
    by_head = rearrange(seen, "row ... feature -> row (...) feature")
    head = _place_among("index", index, range(heads := by_head.shape[1]))
    at_site = probes[place * heads + head :: len(positions) * heads]
    scores = at_site[layer].score(by_head[:, head])
    classes = run.info["classes"]
    if classes and not run.info.get("text_labels"):
        classes = typed(classes)
    classes = run.info.get("own_classes", classes)
    labels = labels_of(scores, classes)
    if scores.ndim == 2:
        scores.sort(axis=1)
        scores = scores[:, -1] - scores[:, -2]
    return pd.DataFrame({"prompt": texts, "label": labels, "score": scores})


def _has_weights(model: HookedModel, fingerprint: str) -> bool:
    """Those that it was loaded with count too, so that a probe can watch an edited model."""
    return model._model.source.fingerprint == fingerprint or model._fingerprint() == fingerprint


def _place_among(name: str, given: int | None, probed: Sequence[int]) -> int:
    if given is None and len(probed) == 1:
        return 0
    if given not in probed:
        raise ArithlensError(f"Give {name} one of those that the run probed: {[*probed]}.")
    return probed.index(given)

"""Sweeping a column of the user's file, at chosen tokens of each of its prompts."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from arithlens.datasets.labelled_file import labelled_in
from arithlens.datasets.labels import interpret
from arithlens.engine.rows import Row, counted_from_start
from arithlens.engine.text import require_fit
from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.models.tokens import as_chat, encode
from arithlens.probes.baselines import token_features
from arithlens.probes.each_site import Layers
from arithlens.probes.folds import Folds
from arithlens.probes.series import MAJORITY, PROBE
from arithlens.probes.site_axes import BySite, SiteAxes
from arithlens.probes.sweep import sweep
from arithlens.runs.writer import RunWriter
from arithlens.settings.in_memory import InMemory
from arithlens.stats.metrics import under
from arithlens.studies.calls import call_study
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.common.saved_probes import labels_of, save_probes
from arithlens.studies.custom.settings import CONTROLS, CustomSettings
from arithlens.studies.run import Run
from arithlens.studies.study import Results


class CustomStudy(ModelStudy):
    settings: CustomSettings

    def __init__(self, settings: CustomSettings):
        rows = settings.rows
        self.variable, doubts = interpret(rows.labels, rows.places, settings.kind)
        super().__init__(settings)
        self.warnings += doubts
        source, self.texts = self.model.source, rows.prompts
        self.trained_rows = (
            source.trained_on.count_trained(rows.prompts) if source.trained_on else 0
        )
        if self.trained_rows:
            self.warnings.append(
                f"The model was fine-tuned on the problems of {self.trained_rows:,} of these "
                f"{len(rows.prompts):,} rows, and may know them by heart. Its split.json lists the "
                "pairs that it held out."
            )
        if settings.chat:
            source.require_chat_template()
            self.texts = [as_chat(source.tokenizer, prompt) for prompt in rows.prompts]
        self.tokens = encode(source.tokenizer, self.texts, settings.chat)
        require_fit(source.config, self.tokens, 0, [f"The prompt in {at}" for at in rows.places])
        component, positions = settings.component, settings.positions
        self.rows = [
            Row(
                own,
                counted_from_start(positions, len(own), f"The prompt in {at}"),
                components=(component,),
            )
            for own, at in zip(self.tokens, rows.places, strict=True)
        ]
        self.sites = SiteAxes.of(
            component,
            self.model.layers_of(component),
            None if positions == (-1,) else positions,
            self.model.shape_of(component)[0],
        )
        settings.require_probe_for(self.variable.classes)
        self.folds = Folds.balanced(
            self.variable, self.tokens, rows.groups, settings.folds, settings.seed
        )

    def plan(self) -> list[Record]:
        classes = self.variable.classes
        return [
            {
                "job": f"{len(classes)} classes" if classes else "a number",
                "prompts": len(self.tokens),
                "groups": int(self.folds.groups.max()) + 1,
                "tokens": sum(map(len, self.tokens)),
                "sample": self.texts[0],
                "label": self.settings.rows.labels[0],
            }
        ]

    def measure(self, writer: RunWriter) -> Results:
        settings, variable, rows = self.settings, self.variable, self.settings.rows
        controls = [name for name in (MAJORITY, *CONTROLS) if name not in settings.skip_controls]
        if rows.copy:
            writer.keep("rows.jsonl", rows.copy)
        seen = self.activations(self.rows, settings.seed, settings.skip_controls)
        features: dict[str, Layers] = {series: BySite(own) for series, own in seen.items()}
        if "tokens" in controls:
            features["tokens"] = [token_features(self.tokens)]
        found = sweep(variable, features[PROBE], self.folds, controls, features, settings.probe)
        save_probes(writer, found)

        labels, classes = rows.own_labels or rows.labels, variable.classes
        if classes and rows.own_labels:
            classes = [labels[list(variable.values).index(k)] for k in range(len(classes))]
        by_layer = []
        if len(found.scores[PROBE]) == self.sites.shape[0]:
            by_layer = [labels_of(own + variable.offset, classes) for own in found.scores[PROBE]]
        predictions = [
            {
                "prompt": prompt,
                "label": labels[row],
                "group": rows.groups[row] if rows.groups else None,
                "fold": int(self.folds.of_row[row]),
            }
            | ({"probe_labels": [layer[row] for layer in by_layer]} if by_layer else {})
            for row, prompt in enumerate(rows.prompts)
        ]
        details = {
            "classes": variable.classes,
            "groups": int(self.folds.groups.max()) + 1,
            "has_groups": rows.groups is not None,
            "chat": settings.chat,
            "trained_rows": self.trained_rows,
            "text_labels": rows.quotes_labels,
        } | ({"own_classes": classes} if rows.own_labels else {})
        metrics = under(self.sites.named(found.metrics()), model=settings.model, seed=settings.seed)
        return Results(metrics, predictions, details)


def custom(file: str | Path | pd.DataFrame, **settings: Any) -> Run:
    """Probe your own labels at every layer. `settings` are the options of `probe custom`.

    `file` may be a DataFrame, of which the run keeps the columns that it used in rows.jsonl.
    """
    if isinstance(file, pd.DataFrame):
        columns = CustomSettings(
            **{k: settings[k] for k in settings.keys() & {"text", "label", "group"}}
        )
        rows = labelled_in(file, columns.text, columns.label, columns.group)
        file = InMemory.of(rows, "table", rows.sha256)
    elif not isinstance(file, str | PathLike):
        raise ArithlensError(f"file is a path or a DataFrame, not a {type(file).__name__}.")
    return call_study(CustomSettings, settings | {"file": file})

"""Sweeping a column of the user's file, at chosen tokens of each of its prompts.

1. `datasets/labelled_file.py` reads the rows, and `datasets/labels.py` decides whether their labels
   are classes or a number.
2. The model and its random-weights control are run on every prompt.
3. `probes/sweep.py` fits a probe and its controls at each site, with each fold held out in turn.
4. `report.py` shows the scores by layer, and `sites.py` by head or position.
"""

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
from arithlens.probes.sweep import Sweep, sweep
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
        table = settings.rows
        self.variable, doubts = interpret(table.labels, table.places, settings.kind)
        super().__init__(settings)
        self.warnings += doubts

        source = self.model.source
        self.trained_rows = 0
        if source.trained_on:
            self.trained_rows = source.trained_on.count_trained(table.prompts)
        if self.trained_rows:
            self.warnings.append(
                f"The model was fine-tuned on the problems of {self.trained_rows:,} of these "
                f"{len(table.prompts):,} rows, and may know them by heart. Its split.json lists "
                "the pairs that it held out."
            )

        self.texts = table.prompts
        if settings.chat:
            source.require_chat_template()
            self.texts = [as_chat(source.tokenizer, prompt) for prompt in table.prompts]
        self.tokens = encode(source.tokenizer, self.texts, settings.chat)
        names = [f"The prompt in {place}" for place in table.places]
        require_fit(source.config, self.tokens, 0, names)

        component = settings.component
        self.rows = []
        for tokens, name in zip(self.tokens, names, strict=True):
            positions = counted_from_start(settings.positions, len(tokens), name)
            self.rows.append(Row(tokens, positions, components=(component,)))
        self.sites = SiteAxes.of(
            component,
            self.model.layers_of(component),
            None if settings.positions == (-1,) else settings.positions,
            self.model.shape_of(component)[0],
        )
        settings.require_probe_for(self.variable.classes)
        self.folds = Folds.balanced(
            self.variable, self.tokens, table.groups, settings.folds, settings.seed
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
        settings = self.settings
        table = settings.rows
        if table.copy:
            writer.keep("rows.jsonl", table.copy)

        controls = [name for name in (MAJORITY, *CONTROLS) if name not in settings.skip_controls]
        activations = self.activations(self.rows, settings.seed, settings.skip_controls)
        features: dict[str, Layers] = {
            series: BySite(layers) for series, layers in activations.items()
        }
        if "tokens" in controls:
            features["tokens"] = [token_features(self.tokens)]
        swept = sweep(
            self.variable, features[PROBE], self.folds, controls, features, settings.probe
        )
        save_probes(writer, swept)

        details = {
            "classes": self.variable.classes,
            "groups": int(self.folds.groups.max()) + 1,
            "has_groups": table.groups is not None,
            "chat": settings.chat,
            "trained_rows": self.trained_rows,
            "text_labels": table.quotes_labels,
        }
        if table.typed_labels:
            details["own_classes"] = self._typed_classes()
        metrics = under(self.sites.named(swept.metrics()), model=settings.model, seed=settings.seed)
        return Results(metrics, self._predictions(swept), details)

    def _typed_classes(self) -> list[Any] | None:
        """The classes in the type that a DataFrame gave them, or else as text."""
        classes = self.variable.classes
        typed_labels = self.settings.rows.typed_labels
        if not classes or not typed_labels:
            return classes
        class_of_row = list(self.variable.values)
        return [typed_labels[class_of_row.index(number)] for number in range(len(classes))]

    def _predictions(self, swept: Sweep) -> list[Record]:
        """Each row with its fold and, if a layer has only one site, the probe's label at each."""
        table = self.settings.rows
        scores_by_site = swept.scores[PROBE]
        labels_by_layer = []
        if len(scores_by_site) == self.sites.shape[0]:
            classes = self._typed_classes()
            for scores in scores_by_site:
                labels_by_layer.append(labels_of(scores + self.variable.offset, classes))

        true_labels = table.typed_labels or table.labels
        predictions = []
        for row, prompt in enumerate(table.prompts):
            prediction = {
                "prompt": prompt,
                "label": true_labels[row],
                "group": table.groups[row] if table.groups else None,
                "fold": int(self.folds.of_row[row]),
            }
            if labels_by_layer:
                prediction["probe_labels"] = [labels[row] for labels in labels_by_layer]
            predictions.append(prediction)
        return predictions


def custom(file: str | Path | pd.DataFrame, **settings: Any) -> Run:
    """Probe your own labels at every layer. `settings` are the options of `probe custom`.

    `file` may be a DataFrame, of which the run keeps the columns that it used in rows.jsonl.
    """
    if isinstance(file, pd.DataFrame):
        # Settings of only these options give the columns' usual names, and check the others.
        named = {name: settings[name] for name in ("text", "label", "group") if name in settings}
        columns = CustomSettings(**named)
        rows = labelled_in(file, columns.text, columns.label, columns.group)
        file = InMemory.of(rows, "table", rows.sha256)
    elif not isinstance(file, str | PathLike):
        raise ArithlensError(f"file is a path or a DataFrame, not a {type(file).__name__}.")
    return call_study(CustomSettings, settings | {"file": file})

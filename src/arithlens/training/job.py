"""Everything a fine-tune needs, worked out and checked before any weights load."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from transformers.integrations import get_available_reporting_integrations

from arithlens.engine.answer_loss import Example
from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.models.devices import place_of
from arithlens.models.loading import LanguageModel
from arithlens.models.memory_budget import require_training_room
from arithlens.models.source import ModelSource, find_model
from arithlens.runs import ranks
from arithlens.runs.resuming import dtype_to_resume_in
from arithlens.settings.training import RecipeSettings
from arithlens.training import processes
from arithlens.training.interchange_loss import InterchangeLoss
from arithlens.training.recipe import choose_recipe
from arithlens.training.scoring import Scorer
from arithlens.training.step_losses import StepLosses


class Job(ABC):
    settings: RecipeSettings
    train_problems: Sequence[Any]
    keeps_epochs = False

    def __init__(self, settings: RecipeSettings, source: ModelSource | None = None):
        """A grid passes `source`, so that its model is looked up once."""
        self.settings = settings
        source = source or find_model(settings.model, settings.revision, settings.trust_remote_code)
        if source.random_seed is not None:
            source = source.with_random_weights(settings.seed)
        self.recipe = choose_recipe(settings, source)
        # Small updates to all the weights would be rounded away in bfloat16.
        full_precision = settings.dtype == "auto" and self.recipe.method == "full"
        dtype = "float32" if full_precision else dtype_to_resume_in(settings, source.fingerprint)
        # A model that is sharded for training must be spread for its tests.
        device = "auto" if settings.fsdp and settings.device == "cuda" else settings.device
        self.model = LanguageModel(source, device, dtype, trains=True)
        _require_loggers(settings.report_to)

    @property
    def device(self) -> torch.device:
        """Where this process trains."""
        device = processes.own_device(self.model.device)
        if self.settings.fsdp and (device.type != "cuda" or ranks.count() == 1):
            # On a CPU, Trainer would quietly copy the model instead.
            raise ArithlensError(
                "--fsdp needs several GPUs, and torchrun to start a process on each."
            )
        return device

    def require_room(self) -> None:
        """Raise if the model cannot be trained, or then tested, in the memory that there is."""
        model = self.model
        trains_all_weights = self.recipe.method == "full"
        shards = ranks.count() if self.settings.fsdp else 1
        require_training_room(
            model.source, model.dtype, place_of(self.device), trains_all_weights, shards
        )
        if self.settings.fsdp and ranks.rank() == 0:
            model.require_room()

    @property
    def steps(self) -> int:
        return self.recipe.total_steps(len(self.train_problems))

    @abstractmethod
    def examples(self) -> list[Example]: ...

    @property
    @abstractmethod
    def validation(self) -> Scorer: ...

    @property
    @abstractmethod
    def tests(self) -> Any: ...

    def step_losses(self) -> StepLosses | None:
        """Return the losses that are added to the loss on the answers, if there are any."""
        return None

    def interchange_loss(self) -> InterchangeLoss | None:
        return None

    def check(self) -> None:
        """Raise if the format does not suit the model."""
        # Each held-out set is tokenised, and so checked, when it is first read.
        _ = self.validation
        _ = self.tests

    def describe(self) -> Record:
        """Return a row of a dry run. Tokens are those of training, over all epochs."""
        examples = self.examples()
        epochs = self.steps / math.ceil(len(examples) / self.recipe.batch_size)
        tokens = sum(len(example.prompt) + len(example.answer) for example in examples)
        return {
            "examples": len(examples),
            "steps": self.steps,
            "tokens": round(tokens * epochs),
            "sample": self.model.tokenizer.decode(
                [*examples[0].prompt, *examples[0].answer], skip_special_tokens=True
            ),
        }


def _require_loggers(wanted: tuple[str, ...]) -> None:
    if not wanted:
        return
    installed = get_available_reporting_integrations()
    missing = set(wanted) - set(installed)
    if missing:
        raise ArithlensError(
            f"--report-to {', '.join(sorted(missing))}: no such Trainer logger is installed. "
            f"Installed: {', '.join(installed) or 'none'}."
        )

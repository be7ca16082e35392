"""The subspaces that a run learnt, for use as interventions."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from arithlens.errors import ArithlensError
from arithlens.runs.stored import StoredRun, saved_arrays
from arithlens.studies.algorithm.lookup import interchange_row, subspace_ranks

if TYPE_CHECKING:
    from arithlens.hooks.interventions import Patch
    from arithlens.hooks.model import HookedModel


@dataclass(frozen=True, eq=False)
class Subspace:
    """Where `probe algorithm` found a step: a few directions at one or more tokens of a layer."""

    layer: int
    position: int
    """The token that carries most, counted from 0 in the prompt followed by its answer."""
    basis: NDArray[np.float32]
    """That token's: [d_model, rank], with orthonormal columns."""
    verdict: str
    """Whether the model uses the step there: yes, partly or no."""
    bases: dict[int, NDArray[np.float32]]
    """The basis of every token, by position."""
    _answer_start: int = field(repr=False)

    def patches(self, model: "HookedModel", source: str) -> "list[Patch]":
        """Interventions that put in the step's value from `source`, a prompt with its answer."""
        # Here, so that reading a run needs no torch.
        from arithlens.hooks.api import capture
        from arithlens.hooks.interventions import Patch
        from arithlens.models.tokens import encode

        if not isinstance(source, str):
            raise ArithlensError("source is one text: a prompt, followed by its own answer.")
        (tokens,) = encode(model.tokenizer, [source])
        if len(tokens) <= self._answer_start:
            raise ArithlensError(
                f"{source[-80:]!r} has {len(tokens)} tokens, and the run's prompts have "
                f"{self._answer_start}. Give a prompt like those, followed by its own answer."
            )
        # As in the run, a short answer gives nothing past its end.
        positions = [position for position in self.bases if position < len(tokens)]
        if not positions:
            return []
        (vectors,) = capture(model, [tokens], positions=positions).layer(self.layer)
        return [
            Patch(self.layer, vector, position, subspace=self.bases[position])
            for position, vector in zip(positions, vectors, strict=True)
        ]


def stored_name(step: str, position: int, main_position: int) -> str:
    """A basis's name in subspaces.safetensors."""
    # The format keeps __metadata__ for itself.
    if position == main_position and step != "__metadata__":
        return step
    return f"{step}@{position}"


def subspaces_file(bases: Mapping[str, NDArray]) -> bytes:
    """The content of subspaces.safetensors, whose names are the user's own."""
    return save({name: np.ascontiguousarray(basis) for name, basis in bases.items()})


def load_subspace(run: StoredRun | str | os.PathLike[str], step: str) -> Subspace:
    """The subspace that a run of `probe algorithm` chose for one of its steps."""
    run = run if isinstance(run, StoredRun) else StoredRun.open(run)
    if run.info["command"] != "algorithm":
        raise ArithlensError(f"{run.path} is a run of probe {run.info['command']}, not algorithm.")
    verdicts = {entry["name"]: entry["used"] for entry in run.info["steps"]}
    if step not in verdicts:
        raise ArithlensError(f"There is no step {step!r}. The run has {', '.join(verdicts)}.")
    score = interchange_row(run, step)
    if score is None:
        raise ArithlensError(f"{step} has no subspace, since {verdicts[step]['reason']}.")
    stored = saved_arrays(run, "subspaces")
    if not stored:
        raise ArithlensError(f"{run.path} has lost its subspaces. Run its command again.")
    main_position = int(score.position)
    bases = {}
    for position in sorted(subspace_ranks(run, step)):
        bases[position] = stored[stored_name(step, position, main_position)]
    return Subspace(
        layer=int(score.layer),
        position=main_position,
        basis=bases[main_position],
        verdict=verdicts[step]["verdict"],
        bases=bases,
        _answer_start=run.info["tokens"].index("answer 1"),
    )

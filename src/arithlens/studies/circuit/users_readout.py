"""A user's own function of the logits, as the readout of every pair."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from arithlens.datasets.pairs import Pair
from arithlens.errors import ArithlensError


def with_readout(pairs: Sequence[Pair], function: Callable[..., Any]) -> list[Pair]:
    """`function` takes [row, vocabulary] logits and, if it has a second argument, their pair."""
    if not _takes_pair(function):
        shared = _UsersReadout(function, ())
        return [replace(pair, readout=shared) for pair in pairs]
    with_readouts = []
    for pair in pairs:
        row = pd.Series(pair.cells, dtype=object)
        with_readouts.append(replace(pair, readout=_UsersReadout(function, (row,))))
    return with_readouts


def _takes_pair(function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise ArithlensError(
            "readout does not say which arguments it takes. Wrap it: lambda logits: f(logits)."
        ) from None
    positional = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    takes_pair = len([kind for kind in kinds if kind in positional]) > 1
    arguments = ["logits", "pair"] if takes_pair else ["logits"]
    try:
        signature.bind(*arguments)
    except TypeError:
        raise ArithlensError(
            f"readout takes the logits, or the logits and their pair, and not {signature}."
        ) from None
    return takes_pair


@dataclass(frozen=True, eq=False)
class _UsersReadout:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self, logits: Tensor) -> Tensor:
        # A copy, since decoding goes on to choose a token from these.
        returned = self.function(logits.clone(), *self.arguments)
        try:
            values = torch.as_tensor(returned)
        except (TypeError, ValueError, RuntimeError):
            what = "None" if returned is None else f"a {type(returned).__name__}"
            raise ArithlensError(
                f"readout returned {what}. It must return a tensor with one number for each row."
            ) from None
        values = values.to(logits)
        if values.shape != logits.shape[:1]:
            raise ArithlensError(
                f"readout was given logits of shape {tuple(logits.shape)}, and returned the shape "
                f"{tuple(values.shape)}. It must return one number for each row."
            )
        if not values.isfinite().all() and logits.isfinite().all():
            raise ArithlensError("readout returned an infinite or NaN value for finite logits.")
        return values

"""Contrasts: pairs of prompts as tokens, each with the readout that tells the two apart."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from arithlens.datasets.prompt_pairs import PromptPair
from arithlens.engine.readouts import LogitDifference, Readout
from arithlens.errors import ArithlensError
from arithlens.models.boundary import first_differences
from arithlens.models.tokens import Tokens, encode


@dataclass(frozen=True)
class Contrast:
    text: PromptPair
    base: Tokens
    source: Tokens
    readout: Readout | None
    """Above 0 where the base's answer is preferred, unless it is the user's own."""
    right: frozenset[int] = frozenset()
    """The tokens that may come next in the base's answer, if they are known."""

    @property
    def is_aligned(self) -> bool:
        return len(self.base) == len(self.source)


def at_answers(
    tokenizer: PreTrainedTokenizerBase, pairs: Sequence[PromptPair], chat: bool = False
) -> list[Contrast | None]:
    """Both prompts end just before the token at which the two answers differ.

    None where there is no such token, or where it is another after the base than after the source.
    """
    sides = [pair.base for pair in pairs], [pair.source for pair in pairs]
    answers = [pair.answers for pair in pairs if pair.answers]
    if not answers:
        bases, sources = (encode(tokenizer, texts, chat) for texts in sides)
        return [Contrast(*each, None) for each in zip(pairs, bases, sources, strict=True)]
    forks = (first_differences(tokenizer, texts, answers, chat) for texts in sides)
    found: list[Contrast | None] = []
    for pair, base, source in zip(pairs, *forks, strict=True):
        if base and source and base[1:] == source[1:]:
            right, other = (frozenset({token}) for token in base[1:])
            found.append(Contrast(pair, base[0], source[0], LogitDifference(right, other), right))
        else:
            found.append(None)
    return found


def with_readout(contrasts: Sequence[Contrast], function: Callable[..., Any]) -> list[Contrast]:
    """`function` takes [row, vocabulary] logits and, if it has a second argument, their pair."""
    if not _takes_pair(function):
        shared = _UsersReadout(function, ())
        return [replace(contrast, readout=shared) for contrast in contrasts]
    own = []
    for contrast in contrasts:
        pair = pd.Series(contrast.text.cells, dtype=object)
        own.append(replace(contrast, readout=_UsersReadout(function, (pair,))))
    return own


def _takes_pair(function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise ArithlensError(
            "readout does not say which arguments it takes. Wrap it: lambda logits: f(logits)."
        ) from None
    by_place = [p for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    takes_pair = len(by_place) > 1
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

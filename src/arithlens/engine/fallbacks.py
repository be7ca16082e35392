"""Why work took a slow path, collected for a run's record."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("fallbacks", default=None)


@contextmanager
def collected_fallbacks() -> Iterator[list[str]]:
    """A list that gains one sentence for each distinct way in which the engine falls back."""
    sentences: list[str] = []
    token = _collected.set(sentences)
    try:
        yield sentences
    finally:
        _collected.reset(token)


def record_fallback(sentence: str) -> None:
    sentences = _collected.get()
    if sentences is not None and sentence not in sentences:
        sentences.append(sentence)

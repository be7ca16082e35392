"""When a continuation holds a whole answer."""

from dataclasses import dataclass

from arithlens.answers.parsing import box_end


@dataclass(frozen=True)
class StopRule:
    """Stop at any of `texts` that follows some content, or when the prompt's box closes."""

    texts: tuple[str, ...] = ()
    closes_box: bool = False

    redone: str = ""
    """The end of the prompt, which a healed continuation writes again."""

    @property
    def can_stop(self) -> bool:
        return bool(self.texts or self.closes_box)

    def __call__(self, continuation: str) -> bool:
        continuation = continuation.removeprefix(self.redone)
        if self.closes_box and box_end(continuation) is not None:
            return True
        return any(text in continuation.lstrip() for text in self.texts)

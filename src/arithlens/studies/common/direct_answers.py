"""For the studies that read an answer's own tokens, which must follow the prompt at once."""

from arithlens.datasets.formats import Format, Template
from arithlens.errors import ArithlensError
from arithlens.models.source import ModelSource

_WAYS = {
    "cot": "by first writing a chain of thought",
    "tool": "with a call to a calculator",
    "direct": "after questions in its own wordings",
}


def answered_at_once(form: Format, chat: bool) -> Format:
    """A chat model would restate the question first, so its reply is begun for it."""
    return form.boxed() if chat and isinstance(form, Template) else form


def why_not_direct(source: ModelSource, template: str | None) -> str:
    """Why the model's own way of answering cannot be studied so; empty if it can."""
    if not source.style or (source.style.name == "direct" and template):
        return ""
    reason = f"probe addition trained it to answer {_WAYS[source.style.name]}"
    if source.style.name == "direct":
        return f"{reason}. Give one of those as --template, with a line break at its end"
    return f"{reason}, and this test needs an answer that follows the prompt at once"


def require_direct_answers(source: ModelSource, template: str | None) -> None:
    if reason := why_not_direct(source, template):
        raise ArithlensError(f"{source.name} cannot be tested so: {reason}.")

"""The tags that frame a reply: those around reasoning, and those that end a turn."""

import re

_REASONING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|channel|>final",
}
REASONING_TAGS = frozenset({*_REASONING, *_REASONING.values()})
# Text that was decoded without its special tokens keeps only the names of its channels, as in
# "analysisSo it is 9.assistantfinal9".
_BARE_OPENER = re.compile(r"\A\s*(?:analysis(?![a-z\s:,.])|thought\n)|assistantanalysis")
_BARE_CLOSER = "assistantfinal"
_CLOSERS = re.compile("|".join(map(re.escape, [*_REASONING.values(), _BARE_CLOSER])))
_END_OF_TURN = re.compile(r"<\|?(?:end|im_end|eo[stm])\w*\|?>|</s>")


def after_reasoning(reply: str) -> str:
    """What a reply says once its reasoning is over and until its turn ends.

    Reasoning that never closes leaves nothing.
    """
    said = _CLOSERS.split(reply)[-1]
    if _BARE_OPENER.search(said) or any(opener in said for opener in _REASONING):
        return ""
    return _END_OF_TURN.split(said, maxsplit=1)[0]


def open_reasoning(prompt: str) -> tuple[str, str]:
    """Return the tag that opens reasoning at the end of `prompt` and its closer, or two blanks."""
    ending = prompt.rstrip()
    for opener, closer in _REASONING.items():
        if ending.endswith(opener):
            return opener, closer
    return "", ""

"""Whether a model is a chat model or a base model, which may ship a chat template too."""

from transformers import GenerationConfig, PreTrainedTokenizerBase

from arithlens.errors import ArithlensError
from arithlens.models.names import BASE_MODELS, SHORT_NAMES, is_named_base, is_named_chat
from arithlens.models.tokens import end_of_text, end_of_turn


def is_chat_model(
    name: str, location: str, tokenizer: PreTrainedTokenizerBase, generation: GenerationConfig
) -> bool:
    """A chat model stops where its template ends a turn. Its name can only put that in doubt."""
    if not tokenizer.chat_template:
        return False
    if location in SHORT_NAMES.values():
        return location not in BASE_MODELS.values()
    ending = end_of_turn(tokenizer)
    stops_there = ending in end_of_text(generation)
    if ending is None:
        doubt = "its chat template ends a reply with no token of its own"
    elif not stops_there and ending == tokenizer.eos_token_id:
        doubt = "its tokenizer stops at the end of a turn, and its generation config does not"
    elif not stops_there and is_named_chat(location):
        doubt = "it is named as a chat model, and does not stop at the end of a turn"
    elif stops_there and is_named_base(location) and not is_named_chat(location):
        doubt = "it is named as a base model, and stops at the end of a turn"
    else:
        return stops_there
    raise ArithlensError(
        f"The files of {name} do not settle whether it is a chat model: {doubt}. Pass --chat or "
        "--no-chat (in Python, chat=True or chat=False)."
    )

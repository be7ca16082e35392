"""Short names. A bare name is always the base checkpoint."""

import re
from pathlib import Path

# short name: (base model, instruction-tuned model)
_FAMILIES = {
    **{f"gemma-2-{n}b": (f"google/gemma-2-{n}b", f"google/gemma-2-{n}b-it") for n in (2, 9, 27)},
    **{
        f"llama-3.1-{n}b": (f"meta-llama/Llama-3.1-{n}B", f"meta-llama/Llama-3.1-{n}B-Instruct")
        for n in (8, 70)
    },
    "olmo-2-13b": ("allenai/OLMo-2-1124-13B", "allenai/OLMo-2-1124-13B-Instruct"),
    "olmo-2-32b": ("allenai/OLMo-2-0325-32B", "allenai/OLMo-2-0325-32B-Instruct"),
    **{f"qwen3-{n}b": (f"Qwen/Qwen3-{n}B-Base", f"Qwen/Qwen3-{n}B") for n in (8, 14)},
    **{
        f"smollm2-{n.lower()}": (
            f"HuggingFaceTB/SmolLM2-{n}",
            f"HuggingFaceTB/SmolLM2-{n}-Instruct",
        )
        for n in ("135M", "360M", "1.7B")
    },
}
BASE_MODELS = {name: base for name, (base, _) in _FAMILIES.items()} | {
    "gpt2": "openai-community/gpt2",
    "pythia-160m": "EleutherAI/pythia-160m",
}
SHORT_NAMES = BASE_MODELS | {
    name + suffix: tuned
    for name, (_, tuned) in _FAMILIES.items()
    for suffix in ("-it", "-instruct")
}


def is_named_base(location: str) -> bool:
    """Whether a hub id or a folder calls its model a base model."""
    return re.search(r"(?:Base|BASE|(?<![a-z])base)(?![a-z])", _own_name(location)) is not None


def is_named_chat(location: str) -> bool:
    words = re.findall("[a-z]+", _own_name(location).lower())
    return not {"chat", "instruct", "it", "sft", "dpo"}.isdisjoint(words)


def _own_name(location: str) -> str:
    # The Hub's cache keeps a model in models--OWNER--NAME/snapshots/COMMIT.
    cached = re.search(r"models--[^/]*--([^/]+)/snapshots/", Path(location).as_posix())
    path = Path(location)
    while re.fullmatch(r"checkpoint[-_]\w+|step[-_]?\d+|hf|main|final|model|weights", path.name):
        path = path.parent
    return cached[1] if cached else path.name


def hub_id(name: str) -> str:
    return SHORT_NAMES.get(name.lower(), name)

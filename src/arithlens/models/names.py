"""Short names. A bare name is always the base checkpoint."""

import re
from pathlib import Path

# short name: (base model, instruction-tuned model)
_FAMILIES = {
    "gemma-2-2b": ("google/gemma-2-2b", "google/gemma-2-2b-it"),
    "gemma-2-9b": ("google/gemma-2-9b", "google/gemma-2-9b-it"),
    "gemma-2-27b": ("google/gemma-2-27b", "google/gemma-2-27b-it"),
    "llama-3.1-8b": ("meta-llama/Llama-3.1-8B", "meta-llama/Llama-3.1-8B-Instruct"),
    "llama-3.1-70b": ("meta-llama/Llama-3.1-70B", "meta-llama/Llama-3.1-70B-Instruct"),
    "olmo-2-13b": ("allenai/OLMo-2-1124-13B", "allenai/OLMo-2-1124-13B-Instruct"),
    "olmo-2-32b": ("allenai/OLMo-2-0325-32B", "allenai/OLMo-2-0325-32B-Instruct"),
    "qwen3-8b": ("Qwen/Qwen3-8B-Base", "Qwen/Qwen3-8B"),
    "qwen3-14b": ("Qwen/Qwen3-14B-Base", "Qwen/Qwen3-14B"),
    "smollm2-135m": ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "smollm2-360m": ("HuggingFaceTB/SmolLM2-360M", "HuggingFaceTB/SmolLM2-360M-Instruct"),
    "smollm2-1.7b": ("HuggingFaceTB/SmolLM2-1.7B", "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
}
BASE_MODELS = {name: base for name, (base, _) in _FAMILIES.items()} | {
    "gpt2": "openai-community/gpt2",
    "pythia-160m": "EleutherAI/pythia-160m",
}
SHORT_NAMES = (
    BASE_MODELS
    | {f"{name}-it": tuned for name, (_, tuned) in _FAMILIES.items()}
    | {f"{name}-instruct": tuned for name, (_, tuned) in _FAMILIES.items()}
)


def is_named_base(location: str) -> bool:
    """Whether a hub id or a folder calls its model a base model."""
    return re.search(r"(?:Base|BASE|(?<![a-z])base)(?![a-z])", _model_name(location)) is not None


def is_named_chat(location: str) -> bool:
    words = re.findall("[a-z]+", _model_name(location).lower())
    return not {"chat", "instruct", "it", "sft", "dpo"}.isdisjoint(words)


def _model_name(location: str) -> str:
    """The part of a hub id or a path that names the model."""
    path = Path(location)
    # The Hub's cache keeps a model in models--OWNER--NAME/snapshots/COMMIT.
    cached = re.search(r"models--[^/]*--([^/]+)/snapshots/", path.as_posix())
    if cached:
        return cached[1]
    while re.fullmatch(r"checkpoint[-_]\w+|step[-_]?\d+|hf|main|final|model|weights", path.name):
        path = path.parent
    return path.name


def hub_id(name: str) -> str:
    return SHORT_NAMES.get(name.lower(), name)

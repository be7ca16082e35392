"""Code that is not the libraries' own, in one model or in torch and transformers themselves."""

import sys
from functools import partial
from types import FunctionType

import torch
from torch import nn
from transformers import PreTrainedConfig

# The packages whose classes, hooks and functions a model has as it is loaded.
_MODEL_LIBRARIES = (
    "torch",
    "transformers",
    "transformers_modules",
    "accelerate",
    "peft",
    "bitsandbytes",
)
# The Python modules that every model runs, and the packages whose code they hold when unpatched.
_SHARED_MODULES = (
    "torch.nn.functional",
    "torch.nn.modules.",
    "transformers.activations",
    "transformers.masking_utils",
    "transformers.modeling_rope_utils",
    "transformers.integrations.sdpa_attention",
)
_IMPORTED_LIBRARIES = sys.stdlib_module_names.union(
    ["torch", "transformers", "huggingface_hub", "kernels", "typing_extensions"]
)


def runs_users_code(module: nn.Module) -> bool:
    """Whether any part has a hook, a function or a class that is not the libraries' own."""
    for part in module.modules():
        hooks = [*part._forward_pre_hooks.values(), *part._forward_hooks.values()]
        functions = filter(callable, vars(part).values())
        for code in (type(part), *hooks, *functions):
            if _package_of(code) not in _MODEL_LIBRARIES:
                return True
    return False


def is_patched(config: PreTrainedConfig, device: torch.device) -> bool:
    """Whether a model of `config` would now compute anything but what its files describe."""
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return True
    if torch.is_autocast_enabled(device.type):
        return True
    return any(_package_of(code) not in _IMPORTED_LIBRARIES for code in _library_code(config))


def _library_code(config: PreTrainedConfig) -> list[object]:
    """The functions, layer classes and methods that a model of `config` takes from the libraries.

    Code that was never imported cannot have been patched, so no model is needed.
    """
    prefixes = list(_SHARED_MODULES)
    for config_class in (type(config), type(config.get_text_config())):
        package, _, _ = config_class.__module__.rpartition(".")
        if package.startswith("transformers.models."):
            prefixes.append(f"{package}.")
    used = tuple(prefixes)

    values: list[object] = []
    for name, python_module in list(sys.modules.items()):
        if name.startswith(used):
            values += vars(python_module).values()
    for layer_class in list(filter(_is_layer_class, values)):
        values += vars(layer_class).values()
    unwrapped = map(_without_partial, values)
    return [code for code in unwrapped if isinstance(code, FunctionType) or _is_layer_class(code)]


def _is_layer_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)


def _without_partial(code: object) -> object:
    while isinstance(code, partial):
        code = code.func
    return code


def _package_of(code: object) -> str:
    """The top-level package in which a function, a class or an object's class was written."""
    code = _without_partial(code)
    if hasattr(code, "__globals__"):
        # Not `__module__`, which `functools.wraps` copies from the function that is wrapped.
        home = code.__globals__.get("__name__", "")
    else:
        home = getattr(code, "__module__", "")
    package, _, _ = str(home).partition(".")
    return package

"""A name for weights that are in memory, so that a run or a probe can say whose it is.

It never decides that a result can be used again: a live model can differ in ways that no hash sees.
"""

from functools import cache, lru_cache
from itertools import chain
from typing import Any

import torch
import xxhash
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.files import content_key
from arithlens.models.sample import sample_logits

_WORDS = 2**22


def weights_of(module: nn.Module) -> list[Any]:
    """The name, dtype and hash of every parameter and buffer."""
    tensors = chain(module.named_parameters(remove_duplicate=False), module.named_buffers())
    digest = cache(_digest)  # A tied weight is hashed once.
    return [(name, str(tensor.dtype), digest(tensor)) for name, tensor in tensors]


def fingerprint_of(module: PreTrainedModel, weights: list[Any]) -> str:
    """Hash the config, the `weights_of` the model, and its logits on a sample.

    Runs store this, and their probes ask for it, so it must stay as it is.
    """
    logits = xxhash.xxh3_128_hexdigest(sample_logits(module).numpy().data)
    return content_key(module.config.to_json_string(), weights, logits)


def _digest(tensor: Tensor) -> int:
    if tensor.is_meta or not tensor.numel():
        return 0
    flat = tensor.detach().contiguous().view(-1)
    if flat.is_cpu:
        return xxhash.xxh3_128_intdigest(flat.view(torch.uint8).numpy().data)
    # Copying a large model to the host would take seconds. A random linear form of its words,
    # modulo 2**64, misses a change less than once in 2**32.
    words = flat.view(torch.int32 if flat.nbytes % 4 == 0 else torch.uint8)
    factors = _random_factors(flat.device)
    sums = [(part * factors[: len(part)]).sum() for part in words.split(_WORDS)]
    return hash(tuple(torch.stack(sums).tolist()))


@lru_cache(maxsize=16)
def _random_factors(device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(2**63 - 1, (_WORDS,), generator=generator).to(device)

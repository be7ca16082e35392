"""Logits from a residual stream, by whatever the model itself does after its last block.

1. One token goes through the model, to show the form of what each block returns.
2. Every block is then replaced by a stand-in, which returns the given stream in that form. So no
   final norm or head is named here.
3. That token's own last stream must give its own logits, or the model is refused.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.models.overrides import wrapped
from arithlens.models.sample import relative_tolerance
from arithlens.models.structure import input_device, residual_of, with_residual
from arithlens.models.transfers import sent

# They differ, so that logits which depend on the token that was fed are found out.
_SAMPLE_TOKEN = 3
_FED_TOKEN = 4


class Unembedding:
    def __init__(self, module: PreTrainedModel, blocks: nn.ModuleList):
        self._module = module
        self._last = blocks[-1]
        self._outputs: dict[nn.Module, Any] = {}
        with ExitStack() as hooks:
            for block in blocks:
                hooks.enter_context(block.register_forward_hook(self._keep))
            expected = self._logits(_SAMPLE_TOKEN, rows=1).float()
        last_stream = residual_of(self._outputs[self._last])[0]
        error = (self(last_stream).float() - expected).norm()
        if error > relative_tolerance(module.dtype) * expected.norm():
            raise ArithlensError(
                f"This {module.config.model_type} model has no logit lens or direct effects: its "
                "logits depend on more than its last block's output. Take the total effect."
            )

    def __call__(self, residuals: Tensor) -> Tensor:
        """Map a [row, d_model] stream to [row, vocabulary] logits."""
        stream = rearrange(residuals, "row d_model -> row 1 d_model")
        sample = residual_of(self._outputs[self._last])
        stream = sent(stream, sample.device).to(sample.dtype)

        def stand_in(block: nn.Module, *args: Any, **kwargs: Any) -> Any:
            return with_residual(self._outputs[block], stream.clone())

        with ExitStack() as changes:
            for block in self._outputs:
                changes.enter_context(wrapped([block], partial(stand_in, block)))
            # A hook too, so that no earlier hook on that block has the last word.
            changes.enter_context(self._last.register_forward_hook(stand_in))
            return self._logits(_FED_TOKEN, len(stream))

    def _keep(self, block: nn.Module, args: Any, output: Any) -> None:
        self._outputs[block] = output

    def _logits(self, token: int, rows: int) -> Tensor:
        tokens = torch.full((rows, 1), token, device=input_device(self._module))
        logits = self._module(input_ids=tokens, use_cache=False).logits
        return rearrange(logits, "row 1 vocabulary -> row vocabulary")

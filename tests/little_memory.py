"""Training on a device that holds only a few examples at once."""

from contextlib import contextmanager
from unittest.mock import patch

import torch

from arithlens.engine.answer_loss import answer_loss
from arithlens.runs import ranks
from arithlens.studies.calls import run_study


@contextmanager
def room_for(most):
    """Yields the passes' sizes. Too large a pass fails once it has left most of its gradients."""
    sizes = []

    def run_out(gradient):
        raise torch.OutOfMemoryError

    def limited(model, module, examples, *rest):
        def watch(embedding, args, output):
            if len(examples) > most:
                output.register_hook(run_out)

        sizes.append(len(examples))
        with module.get_input_embeddings().register_forward_hook(watch):
            return answer_loss(model, module, examples, *rest)

    with patch("arithlens.training.trainer.answer_loss", limited):
        yield sizes


def run_with_a_small_second_device(settings):
    with room_for(3 if ranks.rank() == 1 else 1000):
        run_study(settings)

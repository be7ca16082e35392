import numpy as np
import pytest
import torch
from little_memory import room_for
from safetensors.numpy import load_file

import arithlens
from arithlens import ArithlensError
from arithlens.studies.finetune.job import RuleJob
from arithlens.studies.finetune.settings import FinetuneSettings
from arithlens.training import trainer as trainer_module
from arithlens.training.accumulation import examples_that_fit_sharded
from arithlens.training.setup import build_trainer

# Answers have several lengths, so that passes differ in their numbers of tokens.
SMALL = {"model": "tiny-2x16", "rule": "a-b", "train_size": 27, "test_size": 4, "batch_size": 13}
SMALL |= {"device": "cpu", "warmup_steps": 0}
pytestmark = pytest.mark.usefixtures("no_figures")


def first_step(folder, is_sharded=False, **settings):
    """The loss and the gradients of one batch."""
    trainer = build_trainer(RuleJob(FinetuneSettings(**SMALL | settings)), None, folder)
    trainer.current_gradient_accumulation_steps = 1
    trainer.is_fsdp_enabled = is_sharded
    batch = trainer.data_collator(trainer.train_dataset[:13])
    loss = trainer.training_step(trainer.model, batch)
    return loss, {name: weight.grad for name, weight in trainer.model.named_parameters()}


@pytest.mark.parametrize("most", [1, 4])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"supervise": "subtraction"},
        {"supervise": "subtraction", "activation_checkpointing": True},
    ],
    ids=["answers", "supervised", "checkpointed"],
)
def test_a_split_batch_has_the_loss_and_gradients_of_the_whole(tmp_path, settings, most):
    expected = first_step(tmp_path, **settings)
    with room_for(most) as sizes:
        split = first_step(tmp_path, **settings)
    assert sizes == {1: [13, 7, 4, 2, *[1] * 13], 4: [13, 7, 4, 3, 3, 3]}[most]
    torch.testing.assert_close(split, expected, atol=1e-5, rtol=1e-4)


def test_a_run_that_splits_and_resumes_gives_the_same_model(monkeypatch, capsys):
    whole = arithlens.finetune(epochs=2, out="whole", **SMALL)

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, room_for(7) as sizes:
        patch.setattr(trainer_module.Watch, "on_save", interrupt)
        with pytest.raises(KeyboardInterrupt):
            arithlens.finetune(epochs=2, out="split", **SMALL)
    # The whole batch is tried only once.
    assert sizes == [13, 7, 6, 7, 6, 1]
    assert "in passes of 7" in capsys.readouterr().err
    with room_for(4) as sizes:
        split = arithlens.finetune(epochs=2, out="split", **SMALL)
    assert sizes == [13, 7, *[4, 3, 3, 3] * 2, 1]

    expected = load_file("whole/model/model.safetensors")
    for name, values in load_file("split/model/model.safetensors").items():
        np.testing.assert_allclose(values, expected[name], atol=1e-4)
    losses = [run.metrics.query("metric == 'loss'").value for run in (split, whole)]
    np.testing.assert_allclose(*losses, atol=1e-4)


def test_where_not_even_one_example_fits_the_cures_are_named(tmp_path):
    with room_for(0), pytest.raises(ArithlensError, match="one example at a time"):
        first_step(tmp_path)


def test_a_sharded_model_splits_beforehand_and_never_starts_a_step_again(tmp_path, monkeypatch):
    expected = first_step(tmp_path)
    monkeypatch.setattr(trainer_module, "free_memory", lambda place: 400_000)
    with room_for(13) as sizes:
        split = first_step(tmp_path, is_sharded=True)
    assert 1 < len(sizes) < 13
    torch.testing.assert_close(split, expected, atol=1e-5, rtol=1e-4)
    with room_for(1), pytest.raises(ArithlensError, match="a step cannot start again"):
        first_step(tmp_path, is_sharded=True)


def test_the_estimate_leaves_room_for_the_optimisers_state():
    module = arithlens.load_model("tiny", device="cpu").hf_model.requires_grad_()
    room = 3 * sum(weight.nbytes for weight in module.parameters())
    assert examples_that_fit_sharded(module, 8, room, has_moments=False) == 1
    assert examples_that_fit_sharded(module, 8, room, has_moments=True) > 1

import copy
from pathlib import Path

import families
import pytest
import torch
from safetensors.torch import load_file

import arithlens
from arithlens import ArithlensError
from arithlens.engine.answer_loss import answer_loss
from arithlens.studies.finetune.job import RuleJob
from arithlens.studies.finetune.settings import FinetuneSettings
from arithlens.training.muon import MuonAndAdamW
from arithlens.training.recipe import Recipe
from arithlens.training.trainer import Watch

pytestmark = pytest.mark.usefixtures("no_figures")
SMALL = {"model": "tiny-2x32", "train_size": 256, "test_size": 10, "epochs": 3, "device": "cpu"}


def job(**settings):
    return RuleJob(FinetuneSettings(**{"model": "tiny", "answer_order": "reversed"} | settings))


def test_muon_equals_torchs_on_the_blocks_matrices_and_adamw_elsewhere():
    ours = families.build("llama")
    start, theirs = copy.deepcopy(ours), copy.deepcopy(ours)
    named = dict(theirs.named_parameters())
    matrices = [w for name, w in named.items() if "_proj" in name]
    optimizers = [
        MuonAndAdamW(ours, Recipe(learning_rate=3e-3, weight_decay=0.1)),
        torch.optim.Muon(matrices, 0.02, 0.1),
        torch.optim.AdamW(
            [named["lm_head.weight"], named["model.embed_tokens.weight"]], 3e-3, weight_decay=0.1
        ),
        torch.optim.AdamW([w for w in named.values() if w.ndim == 1], 3e-3, weight_decay=0),
    ]
    for _ in range(3):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for own, other, first in zip(*(m.parameters() for m in (ours, theirs, start)), strict=True):
        # Torch's orthogonalises in bfloat16.
        assert (own - other).norm() < 0.05 * (other - first).norm()


def test_each_step_is_supervised_just_before_the_digit_that_it_decides():
    # The answer's tokens are four digits from the units up, then the end: the tens are 4 from it.
    sites = {s.name: (s.layer, s.from_end) for s in job(supervise="lattice").supervised}
    assert sites["A1*B2"] == sites["A2*B1"] == (1, 4)
    assert (sites["A2*B2"], sites["A1*B1"]) == ((1, 5), (1, 3))
    assert (sites["carry0"], sites["running1"]) == ((2, 4), (3, 4))
    assert "running0" not in sites
    signed = job(supervise="subtraction", rule="a-b", answer_order="forward").supervised
    assert (signed[0].name, signed[0].from_end) == ("sign", 4)


def test_step_losses_are_the_same_on_shared_prefixes():
    own = job(supervise="subtraction", rule="a-b", train_size=50)
    module, examples = own.model.module, own.examples()
    plain, shared = (answer_loss(module, module, examples, s, own.step_losses()) for s in (0, 1))
    torch.testing.assert_close(shared, plain)
    assert plain > answer_loss(module, module, examples, False) + 1


def test_the_interchange_loss_is_that_of_two_plain_passes_with_a_hook():
    own = job(supervise="lattice", train_size=50)
    module = own.model.module
    base, source = batch = own.examples()[:2]
    loss = own.interchange_loss()
    (swap,) = loss._swaps(batch)
    step = own.supervised[swap.step]
    (a, b), _ = own.task.train[:2]
    changed = a * b + 10 ** (5 - step.from_end) * int(step.values[1] - step.values[0])
    assert own.model.tokenizer.decode(swap.base.answer[:-1]) == f"{changed:04}"[::-1]

    heads = own.step_losses().heads[swap.step]
    given = module(torch.tensor([source.inputs]), output_hidden_states=True).hidden_states[1]

    def interchange(block, args, stream):
        stream = stream.clone()
        change = given[0, -step.from_end] - stream[0, -step.from_end]
        stream[0, -step.from_end] += torch.linalg.pinv(heads) @ heads @ change
        return stream

    with module.model.layers[0].register_forward_hook(interchange):
        logits = module(torch.tensor([swap.base.inputs])).logits[0, len(base.prompt) - 1 :]
    plain = torch.nn.functional.cross_entropy(logits, torch.tensor(swap.base.answer))
    ours = loss(module, module, batch)
    torch.testing.assert_close(ours, plain)
    weight = module.model.layers[0].mlp.up_proj.weight
    torch.testing.assert_close(*(torch.autograd.grad(each, weight) for each in (ours, plain)))


def test_activation_checkpointing_changes_no_gradient_of_the_interchange_loss():
    own = job(supervise="lattice", train_size=50)
    module = own.model.module.train()
    weights = list(module.parameters())

    def gradients():
        module.zero_grad()
        own.interchange_loss()(module, module, own.examples()[:8]).backward()
        return [weight.grad.clone() for weight in weights]

    plain = gradients()
    module.activation_checkpointing_enable()
    torch.testing.assert_close(gradients(), plain)


def test_released_defaults_stay_and_supervision_has_its_own():
    assert (job().recipe.optimizer, job().recipe.epochs, job().recipe.batch_size) == (
        "adamw",
        12,
        64,
    )
    assert job(supervise="lattice").recipe == job(optimizer="muon").recipe != job().recipe
    assert job(supervise="lattice", optimizer="adamw").recipe == job().recipe


def test_a_supervised_run_resumes_exactly_and_saves_a_plain_model(monkeypatch):
    Path("steps.txt").write_text("carry = A2 + B2 > 9\nanswer = a + b", encoding="utf-8")
    with pytest.raises(ArithlensError, match="No step of this algorithm changes"):
        arithlens.finetune(rule="a+b", supervise="steps.txt", **SMALL)
    text = "carry = A2 + B2 > 9\nanswer = 10*(A1 + B1 + carry) + (A2 + B2) % 10"
    Path("steps.txt").write_text(text, encoding="utf-8")
    settings = SMALL | {"rule": "a+b", "supervise": "steps.txt"}
    whole = arithlens.finetune(out="whole", **settings)

    def stop(self, args, state, *rest, **more):
        if state.global_step == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Watch, "on_step_end", stop)
        arithlens.finetune(out="stopped", **settings)
    assert Path("stopped/checkpoints/checkpoint-4").exists()
    resumed = arithlens.finetune(out="stopped", **settings)
    weights = [load_file(run.path / "model/model.safetensors") for run in (whole, resumed)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert resumed.metrics.equals(whole.metrics)
    assert weights[0].keys() == arithlens.load_model("tiny-2x32").hf_model.state_dict().keys()
    Path("steps.txt").write_text(text.replace("> 9", ">= 10"), encoding="utf-8")
    with pytest.raises(ArithlensError, match="--supervise has changed"):
        arithlens.finetune(out="whole", **settings)


def test_an_adapter_is_supervised_and_trained_by_muon_with_checkpointing(folder_of):
    settings = SMALL | {"model": folder_of("gpt2"), "train_size": 64, "learning_rate": 1e-3}
    run = arithlens.finetune(
        rule="a+b",
        supervise="addition",
        optimizer="muon",
        activation_checkpointing=True,
        **settings,
    )
    losses = run.metrics.query("metric == 'loss'").value
    assert (run.info["recipe"]["method"], losses.is_monotonic_decreasing) == ("lora", True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"supervise": "addition"}, "differs from the rule a.b"),
        ({"supervise": "lattice", "train_on": "lattice"}, "Leave out --train-on"),
        ({"supervise": "lattice", "digits": 6}, "at most 64 steps"),
        ({"supervise": "addition", "rule": "a+b", "digits": 9}, "up to 8 digits"),
        ({"optimizer": "muon", "fsdp": True}, "Muon needs whole matrices"),
    ],
)
def test_what_cannot_be_supervised_is_refused(settings, message):
    with pytest.raises(ArithlensError, match=message):
        job(**settings)

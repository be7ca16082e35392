"""Interchange on a recording, against plain hooks and TransformerLens."""

import numpy as np
import pytest
import torch
from families import SIX
from lined_up_pairs import lined_up_pairs
from transformer_lens.tools.analysis.interchange import (
    SubspaceInterchange,
    collect_activations,
    fit_das,
    intervened_logits,
)

import arithlens
from arithlens import ArithlensError, Patch
from arithlens.causal.interchange import Interchange, random_basis
from arithlens.causal.subspace_learning import Schedule, learn_subspaces
from arithlens.engine.engine import Engine
from arithlens.engine.recording import Recording
from arithlens.models.structure import find_blocks, residual_of, with_residual
from arithlens.sites import Site

# Three tokens are shared, and the rows outrun Gemma's window.
TOKENS = np.hstack([np.full((40, 3), 7), np.random.default_rng(0).integers(2, 12, (40, 6))])
BASE, SOURCE = np.random.default_rng(1).integers(0, 40, (2, 200))
PREDICTED = range(6, 8)


def recording_of(model):
    return Recording(Engine(model.hf_model), TOKENS, [1, 2, 3], PREDICTED)


@pytest.mark.parametrize("family", [*SIX, "bloom", "mamba"])
def test_logits_and_gradients_equal_a_whole_pass_with_a_hook(folder_of, family):
    model = arithlens.load_model(folder_of(family), device="cpu")
    recording, module, rows = recording_of(model), model.hf_model, BASE[:5]
    ids = torch.from_numpy(TOKENS)
    np.testing.assert_array_equal(recording.top_tokens, module(ids).logits[:, 6:8].argmax(-1))
    for layer, position in ((1, 3), (2, 5), (3, 6)):
        push = torch.full((32,), 0.5, requires_grad=True)
        mask = (torch.arange(9) == position)[:, None]

        def hook(block, args, output, push=push, mask=mask):
            return with_residual(output, residual_of(output) * (1 + mask * push))

        with find_blocks(module)[layer - 1].register_forward_hook(hook):
            plain = module(ids[rows], use_cache=False).logits[:, 6:8]
        ours = recording.logits(rows, Site(layer, position), PREDICTED, (1 + push).mul)
        torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
        gradients = (torch.autograd.grad(each[..., 5].sum(), push) for each in (ours, plain))
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_only_later_blocks_and_tokens_run_again(llama):
    recording, seen = recording_of(llama), []
    for index, block in enumerate(find_blocks(llama.hf_model)):
        block.mlp.register_forward_pre_hook(lambda _, x, k=index: seen.append((k, x[0].shape[1])))
    recording.logits(BASE, Site(2, 6), PREDICTED, lambda stream: stream)
    assert seen == [(2, 2)]


def pairs_for(targets, source_length=None):
    return lined_up_pairs(TOKENS, BASE, SOURCE, targets, source_length)


def planted(recording, layer, bases, answer_length):
    """An interchange whose targets are what `bases` really make the model write."""
    anything = pairs_for(TOKENS[BASE, -answer_length:])
    written = Interchange(recording, layer, 5, anything).written(bases)
    return Interchange(recording, layer, 5, pairs_for(written[:, :-1]))


def decoded_with_hooks(module, base, source, layer, bases):
    """Four tokens after the first six of `base`, each from a whole pass."""
    block = find_blocks(module)[layer - 1]
    given = []
    with block.register_forward_hook(lambda _, args, output: given.append(residual_of(output))):
        module(torch.tensor([source]), use_cache=False)

    def hook(block, args, output):
        stream = residual_of(output).clone()
        for position, basis in bases.items():
            if position < min(stream.shape[1], len(source)):
                change = given[0][0, position] - stream[0, position]
                columns = torch.eye(32) if basis is None else torch.from_numpy(basis)
                stream[0, position] += change @ columns @ columns.T
        return with_residual(output, stream)

    tokens = list(base[:6])
    with block.register_forward_hook(hook):
        for _ in range(4):
            tokens.append(
                int(module(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax())
            )
    return tokens[6:]


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "mamba"])
@pytest.mark.parametrize("source_length", [3, 1])
@torch.no_grad()
def test_what_an_interchange_writes_is_what_greedy_decoding_does(folder_of, family, source_length):
    model = arithlens.load_model(folder_of(family), device="cpu")
    bases = {4: random_basis(32, 16, 0), 6: None, 7: random_basis(32, 24, 1)}
    pairs = pairs_for(TOKENS[BASE[:6], 6:], source_length)
    expected = np.array(
        [
            decoded_with_hooks(
                model.hf_model, TOKENS[base], TOKENS[source, : 6 + source_length].tolist(), 1, bases
            )
            for base, source in zip(BASE[:6], SOURCE[:6], strict=True)
        ]
    )
    recording = recording_of(model)
    np.testing.assert_array_equal(Interchange(recording, 1, 4, pairs).written(bases), expected)
    fed = Interchange(recording, 1, 4, pairs_for(expected[:, :3], source_length))
    np.testing.assert_array_equal(fed.top_tokens(bases), expected)


def test_subspaces_at_two_tokens_are_found_from_the_whole_answer(llama):
    true = {5: random_basis(32, 6, 5), 7: random_basis(32, 6, 6)}
    interchange = planted(recording_of(llama), 2, true, answer_length=3)
    learnt = learn_subspaces(interchange, [5, 6, 7], 8, Schedule(150, 100, 0), ending=0)

    def score(bases):
        return (interchange.top_tokens(bases)[:, :3] == interchange.targets).all(1).mean()

    assert {5, 7} <= set(learnt)
    assert score(true) == 1
    assert score(learnt) > score({5: true[5]}) + 0.1 > score({}) + 0.1
    assert all(w.requires_grad and w.grad is None for w in llama.hf_model.parameters())


def test_a_subspace_is_learnt_as_well_as_by_transformer_lens_and_scored_alike(llama):
    interchange = planted(recording_of(llama), 2, {7: random_basis(32, 3, 5)}, answer_length=1)
    target = interchange.targets[:, 0]
    ours = learn_subspaces(interchange, [7], 3, Schedule(120, 100, 0), ending=0)[7]
    bridge, name = llama.to_bridge(), "blocks.1.hook_out"
    base, source = (torch.from_numpy(TOKENS[rows, :8]) for rows in (BASE, SOURCE))
    at = torch.full((200,), 7)

    def last(tokens):
        return bridge(tokens)[:, -1]

    options = {"base_positions": at, "source_positions": at, "epochs": 60, "lr": 0.05}
    theirs = fit_das(
        bridge,
        name,
        base,
        source,
        torch.tensor(target),
        last,
        rank=3,
        batch_size=100,
        **options,
    )
    given = collect_activations(bridge, name, source, last, positions=at)
    scores = []
    for basis in (ours, theirs.basis.numpy(), random_basis(32, 3, 0)):
        change = SubspaceInterchange(torch.from_numpy(basis))
        written = intervened_logits(bridge, name, change, base, given, last, positions=at).argmax(
            -1
        )
        np.testing.assert_array_equal(interchange.top_tokens({7: basis})[:, 0], written)
        scores.append((written.numpy() == target).mean())
    assert scores[0] > scores[1] - 0.05
    assert scores[0] > scores[2] + 0.2


def test_a_patch_within_a_subspace_changes_nothing_outside_it(llama):
    base, source = (arithlens.capture(llama, [text]).layer(2) for text in ("3 - 8 =", "8 - 3 ="))
    basis = random_basis(32, 4, 0)
    patch = Patch(2, source, subspace=basis)
    patched = arithlens.capture(llama, ["3 - 8 ="], interventions=[patch]).layer(2)
    np.testing.assert_allclose(patched, base + (source - base) @ basis @ basis.T, atol=1e-4)
    for bad, message in (
        (2 * basis, "orthonormal"),
        (basis.T, "orthonormal"),
        (np.eye(5), "5 rows"),
    ):
        with pytest.raises(ArithlensError, match=message):
            arithlens.generate(llama, ["3 - 8 ="], interventions=[Patch(2, source, subspace=bad)])

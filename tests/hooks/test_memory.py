"""Work stays within --max-memory, and goes on in smaller batches when a GPU is full."""

import os
import threading
import weakref
from contextlib import contextmanager

import families
import numpy as np
import pytest
import torch
from lined_up_pairs import lined_up_pairs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from arithlens.causal.attribution import attribute
from arithlens.causal.direct_effects import direct_effects
from arithlens.causal.interchange import Interchange, random_basis
from arithlens.causal.patching import patch
from arithlens.causal.patterns import mean_patterns
from arithlens.causal.subspace_learning import Schedule, learn_subspaces
from arithlens.datasets.pairs import Pair, Side
from arithlens.engine.engine import Engine
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.recording import Recording
from arithlens.hooks.capture import observe
from arithlens.hooks.lens import logit_lens
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.probes import each_site as workers
from arithlens.sites import Site, SiteGrid

TOKENS = np.random.default_rng(0).integers(2, 100, (48, 9))
PROMPTS = list(map(tuple, TOKENS.tolist()))
READOUT = LogitDifference(frozenset({20}), frozenset({7}))
PAIRS = [
    Pair(Side(base), Side(source), READOUT)
    for base, source in zip(PROMPTS, PROMPTS[::-1], strict=True)
]
ROWS = np.arange(len(TOKENS))
ALL = slice(None)


class PeakMemory(TorchDispatchMode):
    """The most bytes that were held at once, in tensors that were made within it."""

    def __init__(self):
        super().__init__()
        self.peak = 0
        self._held = 0
        self._known = weakref.WeakSet()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self._known.update(_storages((args, kwargs)))
        output = function(*args, **kwargs or {})
        for storage in _storages(output):
            if storage not in self._known:
                self._known.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return output

    def _add(self, size):
        self._held += size
        self.peak = max(self.peak, self._held)


def _storages(values):
    return [x.untyped_storage() for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


@pytest.mark.parametrize("measure", ["attribution", "total", "direct"])
def test_effects_stay_within_the_limit(tmp_path, measure):
    source = find_model(families.save(tmp_path, num_hidden_layers=12, initializer_range=0.05))
    pairs = PAIRS[:12]

    def effects(model):
        if measure == "attribution":
            grids = [SiteGrid("neuron", 12, [ALL], 48), SiteGrid("head", 12, [ALL], 4)]
            return attribute(model, pairs, grids).effects
        if measure == "total":
            sites = [Site(10, ALL, name) for name in ("neuron", "head", "mlp")]
            return patch(model, pairs, sites).effects
        return direct_effects(model, pairs, [Site(10, -1, "neuron")]).effects

    limited = LanguageModel(source, "cpu", max_memory="2MB")
    assert not limited.placement.offloads
    assert limited.module
    with PeakMemory() as memory:
        found = effects(limited)
    assert limited.placement.work_bytes / 20 < memory.peak < limited.placement.work_bytes
    np.testing.assert_allclose(found, effects(LanguageModel(source, "cpu")), atol=1e-5)


def test_probe_workers_are_as_few_as_the_limit_needs(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    layers = [np.full((100, 50), layer, np.float32) for layer in range(6)]

    def results(most_bytes, fit, in_processes=False):
        with workers.workers_within(most_bytes):
            sites = workers.each_site(fit, {"probe": layers}, in_processes=in_processes)
            return [found for *_, found in sites]

    assert results(300 * 10**6, lambda _: os.getpid(), in_processes=True) == [os.getpid()] * 6
    assert results(1, lambda at: at.by_series["probe"][0, 0]) == list(range(6))
    # Each fit waits for two others, and the limit has room for just three.
    meeting = threading.Barrier(3, timeout=60)
    threads = results(1_200_000, lambda _: (meeting.wait(), threading.get_ident())[1])
    assert len(set(threads)) == 3


def recorded(model):
    recording = Recording(Engine.of(model), TOKENS, [1, 2], range(6, 9))
    return np.hstack([recording.stream(Site(2, 5)), recording.top_tokens])


def with_recording(work):
    """The recording is made before memory runs short, so that `work` must cope by itself."""

    def prepared(model):
        recording = Recording(Engine.of(model), TOKENS, [1, 2], range(6, 9))
        return lambda: work(recording)

    return prepared


def erased(recording):
    def scale_by_row(rows, stream):
        return stream * torch.from_numpy(rows % 3)[:, None]

    return recording.top_tokens_after(ROWS, Site(1, 6), range(6, 9), scale_by_row)


def interchange_of(recording):
    pairs = lined_up_pairs(TOKENS, ROWS, np.roll(ROWS, 1), np.roll(TOKENS[:, 7:], 1, 0))
    return Interchange(recording, 1, 5, pairs)


def with_interchange(work):
    def prepared(model):
        interchange = interchange_of(Recording(Engine.of(model), TOKENS, [1], range(6, 9)))
        return lambda: work(interchange)

    return prepared


def learnt(interchange):
    bases = learn_subspaces(interchange, [5, 6], 2, Schedule(4, 48, 0), ending=0)
    return np.stack([basis @ basis.T for basis in bases.values()])


def lens(model):
    activations = observe(model, PROMPTS).activations
    return lambda: np.stack(logit_lens(model, activations, [READOUT] * len(PROMPTS)))


HEADS = SiteGrid("head", 3, [-1], 4)
# Each takes a model, and returns the work to be done on it.
WORK = {
    "recording": lambda model: lambda: recorded(model),
    "erasure": with_recording(erased),
    "feeding": with_recording(lambda recording: interchange_of(recording).streams(ROWS)[0]),
    "interchange": with_interchange(lambda swaps: swaps.written({6: random_basis(32, 8, 0)})),
    "learning": with_interchange(learnt),
    "lens": lens,
    "unembed": lambda model: lambda: Engine.of(model).unembed(torch.eye(48, 32)),
    "patterns": lambda model: lambda: mean_patterns(model, PROMPTS, [HEADS[1], HEADS[11]], 4),
    "attribution": lambda model: lambda: attribute(model, PAIRS, [HEADS]).effects,
    "direct": lambda model: lambda: direct_effects(model, PAIRS, list(HEADS)).effects,
}


@contextmanager
def cramped(model, room):
    """A pass of over `room` tokens fails at its end, when every hook has already seen it."""
    failures = []

    def fail(norm, args):
        if args[0].shape[:2].numel() > room:
            failures.append(args[0].shape)
            raise torch.OutOfMemoryError

    with model.module.model.norm.register_forward_pre_hook(fail):
        yield failures


@pytest.mark.parametrize("name", WORK)
def test_work_that_runs_out_of_memory_is_halved_and_gives_the_same(folder_of, name):
    model = LanguageModel(find_model(folder_of("llama")), "cpu")
    expected = WORK[name](model)()
    work = WORK[name](model)
    with cramped(model, 40) as failures:
        np.testing.assert_allclose(work(), expected, atol=2e-4)
    assert failures
    with cramped(model, 0), pytest.raises(torch.OutOfMemoryError):
        work()

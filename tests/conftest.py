import os
import shlex
from functools import cache

import pytest
from click.testing import CliRunner
from hypothesis import settings

import arithlens
from arithlens.cli.main import probe

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    os.environ["ARITHLENS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """Every test has its own cache and working folder."""
    monkeypatch.setenv("ARITHLENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    import families

    return cache(lambda family: families.save(tmp_path_factory.mktemp(family), family))


@pytest.fixture
def llama(folder_of):
    return arithlens.load_model(folder_of("llama"), device="cpu")


@pytest.fixture
def cli():
    return lambda line: CliRunner().invoke(probe, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def passes(monkeypatch):
    """The input shape of every forward pass that the engine makes."""
    from arithlens.engine import forward, plain, shared

    shapes = []

    def counted(module, blocks, inputs, *rest):
        shapes.append(tuple(inputs["input_ids"].shape))
        return forward.forward(module, blocks, inputs, *rest)

    monkeypatch.setattr(shared, "forward", counted)
    monkeypatch.setattr(plain, "forward", counted)
    return shapes


@pytest.fixture(scope="session")
def subtractor(tmp_path_factory):
    """A tiny model that has learnt signed two-digit subtraction fairly well."""
    out = tmp_path_factory.mktemp("subtractor")
    return arithlens.finetune(model="tiny", rule="a-b", epochs=5, test_size=200, out=out)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes longer than the small runs of tests that never look at it."""
    monkeypatch.setattr("arithlens.experiments.study.write_report", lambda run: None)

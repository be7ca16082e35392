import os
import signal

import pytest

from arithlens.runs.jobs import run_jobs


@pytest.mark.parametrize("workers", [1, 2])
def test_a_failure_spares_the_other_jobs(workers):
    ended = dict(run_jobs(int, {"first": "1", "bad": "x", "last": "3"}, workers))
    assert ended.pop("bad").startswith("ValueError")
    assert ended == {"first": None, "last": None}


def test_a_killed_worker_spares_the_other_jobs():
    def work(dies):
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)

    ended = dict(run_jobs(work, {"a": False, "b": True, "c": False, "d": False}, 2))
    assert "killed" in ended.pop("b")
    assert ended == dict.fromkeys("acd")


def test_each_worker_has_a_gpu_to_itself(tmp_path):
    def work(name):
        (tmp_path / name).write_text(f"{os.getpid()} {os.environ['CUDA_VISIBLE_DEVICES']}")

    names = {name: name for name in "abcde"}
    assert dict(run_jobs(work, names, 2, gpus=["3", "5"])) == dict.fromkeys(names)
    workers = dict((tmp_path / name).read_text().split() for name in names)
    assert sorted(workers.values()) == ["3", "5"]

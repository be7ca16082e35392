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

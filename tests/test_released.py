"""What was released keeps working. `released/` holds version 0.1's interface and some runs."""

import inspect
import json
import shlex
import shutil
from pathlib import Path

import pytest

import arithlens
from arithlens.cli.main import probe

RELEASED = Path(__file__).parent / "released"
INTERFACE = json.loads((RELEASED / "interface.json").read_bytes())


@pytest.mark.parametrize(
    ("name", "flags"), INTERFACE["flags"].items(), ids=list(INTERFACE["flags"])
)
def test_every_flag_remains(name, flags):
    command = probe
    for word in name.split():
        command = command.commands[word]
    assert set(flags.split()) <= {o for p in command.params for o in (*p.opts, *p.secondary_opts)}


@pytest.mark.parametrize(
    ("name", "arguments"), INTERFACE["calls"].items(), ids=list(INTERFACE["calls"])
)
def test_every_argument_remains_in_order_and_with_its_default(name, arguments):
    now = [
        p.name + ("" if p.default is p.empty else "=" + repr(p.default).replace(" ", ""))
        for p in inspect.signature(getattr(arithlens, name)).parameters.values()
    ]
    assert [each for each in now if each in arguments.split()] == arguments.split()


@pytest.mark.parametrize("stored", sorted(RELEASED.glob("*/")), ids=lambda path: path.name[:8])
def test_a_stored_run_redraws_and_its_command_resumes_in_the_same_folder(cli, stored):
    run = arithlens.Run.open(shutil.copytree(stored, Path("runs") / stored.name))
    assert arithlens.make_report(run).metrics.equals(run.metrics)
    assert "explorer-data" in (run.path / "report.html").read_text(encoding="utf-8")
    # Its weights are not stored here, so the command does its work again.
    words = shlex.split(run.info["command_line"])[1:] + ["--jobs", "1"] * ("seeds" in run.info)
    assert cli(shlex.join(words)).exit_code == 0
    assert list(Path("runs").iterdir()) == [run.path]
    again = arithlens.Run.open(run.path)
    assert set(again.metrics) >= set(run.metrics)
    assert list(again.metrics.metric) == list(run.metrics.metric)
    assert list(again.predictions.prompt) == list(run.predictions.prompt)

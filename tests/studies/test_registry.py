"""Adding a study to a copy of the package, as docs/architecture.md tells one to."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import arithlens

ROOT = Path(__file__).parents[2]
LINE = '    Entry("parity", USES),\n'


@pytest.fixture
def studies():
    """The `studies` folder of a copy in the working folder, with the example in its place."""
    copy = shutil.copytree(Path(arithlens.__file__).parent, Path("arithlens")) / "studies"
    shutil.copytree(ROOT / "examples/parity", copy / "parity")
    edit(copy / "registry.py", "STUDIES = [\n", f"STUDIES = [\n{LINE}")
    return copy


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def python(*words):
    on_copy = os.environ | {"PYTHONPATH": "."}
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, env=on_copy)


def test_the_worked_example_is_a_command_a_call_and_a_report(studies):
    assert "Probe and steer the parity" in python("-m", "arithlens", "--help").stdout
    done = python("-c", "import arithlens; arithlens.parity(model='smollm2-135m', out='run')")
    assert done.returncode == 0, done.stderr
    run = arithlens.Run.open("run")
    odd = run.metrics.query("metric == 'odd'").set_index("series").value
    assert odd["direction"] > 0.9 > odd["random"]
    assert {"probe", "shuffled", "random_weights"} <= set(run.metrics.series)
    assert (run.path / "figures/accuracy.pdf").exists()
    assert "of answers lean odd" in (run.path / "report.html").read_text(encoding="utf-8")


def test_the_page_shows_the_example_as_it_is():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    files = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("examples/parity/*.py"))
    shown = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(shown) == 3
    assert all(block in files for block in shown)
    assert LINE.strip() in page


@pytest.mark.parametrize(
    ("forget", "said"),
    [
        (lambda s: (s / "parity/report.py").unlink(), "studies/parity needs a report.py"),
        (lambda s: edit(s / "registry.py", LINE, ""), "studies/parity needs a line in"),
        (
            lambda s: edit(s / "parity/settings.py", "class Parity", "class Other"),
            "studies/parity/settings.py must define ParitySettings",
        ),
    ],
    ids=["a file", "the line", "a name"],
)
def test_a_forgotten_part_stops_even_the_help(studies, forget, said):
    forget(studies)
    assert said in python("-m", "arithlens", "--help").stderr


def test_a_run_of_an_unknown_study_is_refused_by_name():
    run = shutil.copytree(next(ROOT.glob("tests/released/0.4/entropy*")), Path("run"))
    edit(run / "run.json", '"command": "entropy"', '"command": "future"')
    with pytest.raises(arithlens.ArithlensError, match="probe future, which this version"):
        arithlens.make_report(run)

import re
import shlex
from pathlib import Path

import pytest

import arithlens
from arithlens.cli.main import probe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.usefixtures("no_figures")
def test_the_python_examples_run(folder_of):
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    names = {}
    exec(code.replace('"smollm2-135m"', repr(folder_of("llama"))), names)
    assert names["run"].info["status"] == "complete"
    assert not [name for name in arithlens.__all__ if name not in page and name[0].islower()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_parse_and_links_resolve(page):
    text = page.read_text(encoding="utf-8")
    for line in re.findall(r"^probe (.*)$", text, re.MULTILINE):
        command, words = probe, shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context("probe", words).args == []
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()

"""Keeping the folders of the machine that made a run out of what is sent on.

A run records absolute paths, which name its user. Pages, figures and exported tables are drawn
from a copy of the run in which each is cut down to its last part, as in `adder/model`.
"""

import copy
import csv
import re
import shlex
from collections.abc import Iterable, Iterator
from io import StringIO
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from arithlens.report.style import shorten
from arithlens.runs.stored import StoredRun
from arithlens.runs.tables import as_text_cell

_ROOT = r"(?:/|[A-Za-z]:[\\/]|\\\\)"
_IN_A_SENTENCE = re.compile(rf"""(?<![^\s'"“(\[=]){_ROOT}[\w.@-]+(?:[/\\][^\s'"”,;:)\]]+)+""")
_HOME = re.compile(r"(?:/home|/Users|[A-Za-z]:[\\/]Users)[\\/][^\\/]+|/root(?![^/])")
# These would say nothing alone, or would pass for the built-in model.
_VAGUE = re.compile(r"model|report\.html|tiny(-\d+x\d+)?")
# Entries of run.json whose values are whole paths, which may hold spaces.
_NAMING = {"settings", "models", "name", "location"}
# Entries that hold a user's prompts and labels, where a slash is only text.
_WORDING = {"template", "templates", "prompts", "tokens", "classes"}
_WORDING_FLAGS = {"--template", "--prompt"}


class LocalPaths:
    """The absolute paths that a run records and any `others`, with a short name for each."""

    def __init__(self, run: StoredRun, others: Iterable[str] = ()):
        found = [*_paths_in(run.info), *filter(_is_absolute, others)]
        paths = sorted({path.rstrip("/\\") for path in found} - {""})
        self._short = _short_names(paths, {model["name"] for model in run.models})
        for path in paths:
            # A stored comparison holds titles in which a long path has lost its start.
            self._short[shorten(path)] = self._short[path]
        for home in filter(None, [_own_home(), *map(_home_of, paths)]):
            self._short.setdefault(home, "~")
        self._paths = _longest_of({text: self._as_pattern(text) for text in self._short})
        spelt = [text for path in paths for text in _in_folder_names(path)]
        self._folder_names = _longest_of({text: re.escape(text) for text in spelt})

    def _as_pattern(self, path: str) -> str:
        # /home/ann is no part of /home/anna.
        end = r"(?![\w-])" if self._short[path] == "~" else ""
        return rf"(?<!\w){re.escape(path)}{end}"

    def from_text(self, text: str) -> str:
        text = self._paths.sub(lambda path: self._short[path[0]], text)
        return self._folder_names.sub("-", text)

    def from_run(self, run: StoredRun) -> StoredRun:
        shown = copy.copy(run)
        vars(shown).update(
            info=self._from_json(run.info),
            metrics=self._from_table(run.metrics),
            predictions=self._from_table(run.predictions),
        )
        return shown

    def from_csv(self, content: bytes) -> bytes:
        rows = list(csv.reader(StringIO(content.decode("utf-8-sig"), newline="")))
        shown = [list(map(self._from_cell, row)) for row in rows]
        if shown == rows:
            return content
        text = StringIO()
        csv.writer(text).writerows(shown)
        return text.getvalue().encode()

    def _from_cell(self, cell: str) -> str:
        shown = self.from_text(cell)
        # A path's last part can start like a formula.
        return shown if shown[:1] == cell[:1] else as_text_cell(shown)

    def _from_json(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {self.from_text(k): self._from_json(v, k) for k, v in value.items()}
        if isinstance(value, list):
            return [self._from_json(item) for item in value]
        if key == "command_line" and value:
            return shlex.join(map(self.from_text, shlex.split(value)))
        return self.from_text(value) if isinstance(value, str) else value

    def _from_table(self, table: pd.DataFrame) -> pd.DataFrame:
        changed = {}
        for name in table.select_dtypes(exclude=["number", "bool"]):
            cells = table[name].tolist()
            texts = {cell for cell in cells if isinstance(cell, str)}
            if any(self.from_text(text) != text for text in texts):
                shown = [self.from_text(c) if isinstance(c, str) else c for c in cells]
                changed[name] = pd.Series(shown, table.index, table[name].dtype)
        return table.assign(**changed)


def without_local_paths(run: StoredRun) -> StoredRun:
    return LocalPaths(run).from_run(run)


def _longest_of(patterns: dict[str, str]) -> re.Pattern[str]:
    """Matches the longest text that it can, given each text's pattern."""
    longest_first = sorted(patterns, key=len, reverse=True)
    return re.compile("|".join(patterns[text] for text in longest_first) or "(?!)")


def _is_absolute(text: str) -> bool:
    return re.match(_ROOT, text) is not None


def _paths_in(value: Any, keys: tuple[str, ...] = ()) -> Iterator[str]:
    if _WORDING.intersection(keys):
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _paths_in(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _paths_in(item, keys)
    elif not isinstance(value, str):
        return
    elif keys[-1] == "command_line":
        words = shlex.split(value)
        for flag, word in pairwise(words):
            if _is_absolute(word) and flag not in _WORDING_FLAGS:
                yield word
    elif _NAMING.intersection(keys) and _is_absolute(value):
        yield value
    else:
        yield from (path.rstrip(".") for path in _IN_A_SENTENCE.findall(value))


def _own_home() -> str:
    try:
        return str(Path.home()).rstrip("/\\")
    except RuntimeError:
        # A container's user may have none.
        return ""


def _home_of(path: str) -> str:
    """The home folder that holds it, which for a run from elsewhere is not the reader's."""
    own = _own_home()
    if own and re.match(rf"{re.escape(own)}(?![^/\\])", path):
        return own
    usual = _HOME.match(path)
    return usual[0] if usual else ""


def _short_names(paths: list[str], taken: set[str]) -> dict[str, str]:
    """The fewest last parts that tell each path from the others, and from the names `taken`."""
    endings = {path: _endings(path) for path in paths}
    names: dict[str, str] = {}
    for path, own in endings.items():
        rivals = taken.union(*(endings[other] for other in paths if other != path))
        fitting = [name for name in own if name not in rivals and not _VAGUE.fullmatch(name)]
        name = fitting[0] if fitting else own[-1]
        if name in taken or name in names.values():
            name += f"-{len(names) + 1}"
        names[path] = name
    return names


def _endings(path: str) -> list[str]:
    """Its last part, its last two and so on, with ~ for a home folder."""
    separator = "/" if path.startswith("/") else r"[/\\]"
    if home := _home_of(path):
        path = "~" + path.removeprefix(home)
    parts = [part for part in re.split(separator, path) if part]
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]


def _in_folder_names(path: str) -> Iterator[str]:
    """How its folders stand in a run's default name, such as sign-home-ann-models-gemma.

    Such a name may be cut off anywhere.
    """
    folders = re.split(r"[/\\]", path)[:-1]
    words = re.findall(r"[a-z0-9.]+", "/".join(folders).lower())
    spelt = "-".join(words)
    for end in range(len(words[0]) + 2, len(spelt) + 1) if words else ():
        yield f"-{spelt[:end]}-"

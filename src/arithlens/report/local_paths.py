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

# How an absolute path starts: /, C:\ or the \\ of a Windows share.
_ROOT = r"(?:/|[A-Za-z]:[\\/]|\\\\)"
# A path of two parts or more, after a space, a quote, a bracket or an equals sign.
_IN_A_SENTENCE = re.compile(rf"""(?<![^\s'"“(\[=]){_ROOT}[\w.@-]+(?:[/\\][^\s'"”,;:)\]]+)+""")
_USUAL_HOME = re.compile(r"(?:/home|/Users|[A-Za-z]:[\\/]Users)[\\/][^\\/]+|/root(?![^/])")
# These short names would say nothing alone, or would pass for the built-in model.
_VAGUE = re.compile(r"model|report\.html|tiny(-\d+x\d+)?")
# Entries of run.json whose values are whole paths, which may hold spaces.
_PATH_ENTRIES = {"settings", "models", "name", "location"}
# Entries that hold a user's prompts and labels, where a slash is only text.
_TEXT_ENTRIES = {"template", "templates", "prompts", "tokens", "classes"}
_TEXT_FLAGS = {"--template", "--prompt"}
# A pattern that never matches.
_NOTHING = "(?!)"


class LocalPaths:
    """The absolute paths that a run records and any `others`, with a short name for each."""

    def __init__(self, run: StoredRun, others: Iterable[str] = ()):
        recorded = [*_paths_in(run.info), *filter(_is_absolute, others)]
        paths = sorted({path.rstrip("/\\") for path in recorded} - {""})
        self._short = _short_names(paths, taken={model["name"] for model in run.models})
        for path in paths:
            # A stored comparison holds titles in which a long path has lost its start.
            self._short[shorten(path)] = self._short[path]
        for home in [_readers_home(), *map(_home_of, paths)]:
            if home:
                self._short.setdefault(home, "~")
        self._path_pattern = _longest_of({path: self._as_pattern(path) for path in self._short})

        spellings = []
        for path in paths:
            spellings += _in_run_names(path)
        self._run_name_pattern = _longest_of({text: re.escape(text) for text in spellings})

    def _as_pattern(self, path: str) -> str:
        # /home/ann is no part of /home/anna.
        end = r"(?![\w-])" if self._short[path] == "~" else ""
        return rf"(?<!\w){re.escape(path)}{end}"

    def from_text(self, text: str) -> str:
        """Return `text` with short names for its paths, and no folders in the names of runs."""
        text = self._path_pattern.sub(lambda match: self._short[match[0]], text)
        return self._run_name_pattern.sub("-", text)

    def from_run(self, run: StoredRun) -> StoredRun:
        """Return a copy of `run` with no local path in its info or its tables."""
        shown = copy.copy(run)
        # A run is frozen, and keeps the tables that it has read among its attributes.
        vars(shown).update(
            info=self._from_json(run.info),
            metrics=self._from_table(run.metrics),
            predictions=self._from_table(run.predictions),
        )
        return shown

    def from_csv(self, content: bytes) -> bytes:
        """Return a CSV file with no local path. One that had none comes back byte for byte."""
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
            return {
                self.from_text(name): self._from_json(item, name) for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._from_json(item) for item in value]
        if key == "command_line" and value:
            return shlex.join(map(self.from_text, shlex.split(value)))
        return self._from_value(value)

    def _from_value(self, value: Any) -> Any:
        return self.from_text(value) if isinstance(value, str) else value

    def _from_table(self, table: pd.DataFrame) -> pd.DataFrame:
        changed = {}
        for name in table.select_dtypes(exclude=["number", "bool"]):
            cells = table[name].tolist()
            texts = {cell for cell in cells if isinstance(cell, str)}
            if any(self.from_text(text) != text for text in texts):
                shown = [self._from_value(cell) for cell in cells]
                changed[name] = pd.Series(shown, table.index, table[name].dtype)
        return table.assign(**changed)


def without_local_paths(run: StoredRun) -> StoredRun:
    return LocalPaths(run).from_run(run)


def _longest_of(patterns: dict[str, str]) -> re.Pattern[str]:
    """Join the pattern of each text into one, which matches the longest text that it can."""
    longest_first = sorted(patterns, key=len, reverse=True)
    return re.compile("|".join(patterns[text] for text in longest_first) or _NOTHING)


def _is_absolute(text: str) -> bool:
    return re.match(_ROOT, text) is not None


def _paths_in(value: Any, keys: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the absolute paths in `value`, which is the part of run.json that `keys` lead to."""
    if _TEXT_ENTRIES.intersection(keys):
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _paths_in(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _paths_in(item, keys)
    elif isinstance(value, str):
        yield from _paths_in_text(value, keys)


def _paths_in_text(text: str, keys: tuple[str, ...]) -> Iterator[str]:
    if keys[-1] == "command_line":
        for flag, word in pairwise(shlex.split(text)):
            if _is_absolute(word) and flag not in _TEXT_FLAGS:
                yield word
    elif _PATH_ENTRIES.intersection(keys) and _is_absolute(text):
        yield text
    else:
        for path in _IN_A_SENTENCE.findall(text):
            yield path.rstrip(".")


def _readers_home() -> str:
    try:
        return str(Path.home()).rstrip("/\\")
    except RuntimeError:
        # A container's user may have none.
        return ""


def _home_of(path: str) -> str:
    """Return the home folder that holds `path`, if any. A run from elsewhere has another's."""
    home = _readers_home()
    if home and re.match(rf"{re.escape(home)}(?![^/\\])", path):
        return home
    match = _USUAL_HOME.match(path)
    return match[0] if match else ""


def _short_names(paths: list[str], taken: set[str]) -> dict[str, str]:
    """Name each path by the fewest last parts that tell it from the others, and from `taken`."""
    endings = {path: _endings(path) for path in paths}
    names: dict[str, str] = {}
    for path in paths:
        rivals = taken.union(*(endings[other] for other in paths if other != path))
        clear = [name for name in endings[path] if not (name in rivals or _VAGUE.fullmatch(name))]
        name = clear[0] if clear else endings[path][-1]
        if name in taken or name in names.values():
            name += f"-{len(names) + 1}"
        names[path] = name
    return names


def _endings(path: str) -> list[str]:
    """Return the path's last part, its last two and so on, with ~ for a home folder."""
    separator = "/" if path.startswith("/") else r"[/\\]"
    home = _home_of(path)
    if home:
        path = "~" + path.removeprefix(home)
    parts = [part for part in re.split(separator, path) if part]
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]


def _in_run_names(path: str) -> list[str]:
    """Return the ways in which the path's folders can stand in a run's default name.

    /home/ann/models/gemma gives sign-home-ann-models-gemma, and such a name may be cut off
    anywhere. So the ways are -home-a-, -home-an- and so on, up to -home-ann-models-.
    """
    folders = re.split(r"[/\\]", path)[:-1]
    words = re.findall(r"[a-z0-9.]+", "/".join(folders).lower())
    if not words:
        return []
    spelt = "-".join(words)
    # The first word alone, such as home, names nobody.
    shortest = len(words[0]) + 2
    return [f"-{spelt[:length]}-" for length in range(shortest, len(spelt) + 1)]

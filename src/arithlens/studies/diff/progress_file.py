"""Scores that are kept as they come, so that an interrupted run goes on from there."""

import json
from collections import UserDict
from contextlib import suppress
from pathlib import Path


class ProgressFile(UserDict[str, list[float]]):
    """A dictionary that adds a line to its file for each new entry."""

    def __init__(self, path: Path):
        super().__init__()
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        for line in path.read_bytes().splitlines():
            # A line that was cut short is measured again.
            with suppress(ValueError):
                key, scores = json.loads(line)
                self.data[key] = scores

    def __setitem__(self, key: str, scores: list[float]) -> None:
        self.data[key] = scores
        with self._path.open("a") as file:
            file.write("\n" + json.dumps([key, scores]))

"""Whole commands, beside the same commands at an earlier commit. Each has an empty cache."""

import argparse
import os
import shlex
import subprocess
import sys
import tarfile
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import pandas as pd
from timing import describe_machine, race

ROOT = Path(__file__).parents[1]
SCORES = ["value", "low", "high"]


def unpack(commit: str, folder: Path) -> None:
    """Write the commit's `src` into `folder`."""
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder)


def metrics_of(command: str, checkout: Path, scratch: str) -> pd.DataFrame:
    folder = Path(mkdtemp(dir=scratch))
    own = {"PYTHONPATH": str(checkout / "src"), "ARITHLENS_CACHE": str(folder / "cache")}
    subprocess.run(
        [sys.executable, "-m", "arithlens", *shlex.split(command), "--out", folder / "run"],
        env=os.environ | own,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return pd.read_csv(folder / "run/metrics.csv", low_memory=False)


def differing(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """The old metrics of which a row is missing, or has moved by more than rounding."""
    both = old.merge(new, "left", on=[*old.columns.difference(SCORES)], suffixes=("", " now"))
    now = both[[f"{name} now" for name in SCORES]]
    is_same = np.isclose(both[SCORES], now, rtol=1e-3, atol=1e-3, equal_nan=True).all(axis=1)
    return sorted(set(both.metric[~is_same]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=["products", "steer"])
    parser.add_argument("--commit", default="c0656dc")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    print(describe_machine())
    print(f"| Command | {options.commit} | Now | Ratio | Rows | Metrics that differ |")
    print("|---|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        unpack(options.commit, Path(scratch))
        for command in options.commands:
            contenders = {
                name: partial(metrics_of, command, checkout, scratch)
                for name, checkout in (("old", Path(scratch)), ("new", ROOT))
            }
            seconds, tables = race(contenders, options.rounds)
            print(
                f"| `{command}` | {seconds['old']:.0f} s | {seconds['new']:.0f} s "
                f"| {seconds['old'] / seconds['new']:.2f}× | {len(tables['old']):,} "
                f"| {', '.join(differing(**tables))} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

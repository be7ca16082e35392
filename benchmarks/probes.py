"""A logistic sweep with its shuffled control, beside the same call at an earlier commit.

The features are made up. Their variances fall as 1/k along random directions, as those of
activations roughly do, and the label is the sign along one direction. Each commit is timed in a
process of its own, after a small call that starts its workers.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from release import ROOT, unpack
from timing import describe_machine

# Rows, layers and features.
SHAPES = [(4000, 8, 2048), (450, 24, 3584)]
TIMED = """
import json, sys, time
import numpy as np
from arithlens import probe_layers

saved = np.load(sys.argv[1])
features, labels = saved["features"], saved["labels"]
probe_layers(features[:100, :, :8], labels[:100])
started = time.perf_counter()
table = probe_layers(features, labels)
seconds = time.perf_counter() - started
accuracy = table.query("metric == 'accuracy'").groupby("series").value.mean()
print(json.dumps({"seconds": seconds, **accuracy}))
"""


def save_sample(path: Path, rows: int, layers: int, width: int) -> None:
    rng = np.random.default_rng(0)
    rank = min(rows, width)
    deviations = np.arange(1, rank + 1, dtype=np.float32) ** -0.5
    cause = rng.standard_normal(rows, np.float32)
    by_layer = []
    for _ in range(layers):
        causes = rng.standard_normal((rows, rank), np.float32)
        causes[:, 3] = cause
        by_layer.append(causes * deviations @ rng.standard_normal((rank, width), np.float32))
    np.savez(path, features=np.stack(by_layer, axis=1), labels=cause > 0)


def timed(sample: Path, checkout: Path) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    printed = subprocess.check_output([sys.executable, "-c", TIMED, sample], env=environment)
    return json.loads(printed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="7fe3035")
    options = parser.parse_args()
    print(describe_machine())
    print(f"| Rows × features | Layers | {options.commit} | Now | Ratio | Accuracy | Shuffled |")
    print("|---|---|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        earlier = Path(scratch)
        unpack(options.commit, earlier)
        sample = earlier / "sample.npz"
        for rows, layers, width in SHAPES:
            save_sample(sample, rows, layers, width)
            old = timed(sample, earlier)
            new = timed(sample, ROOT)
            print(
                f"| {rows:,} × {width:,} | {layers} | {old['seconds']:.1f} s "
                f"| {new['seconds']:.1f} s | {old['seconds'] / new['seconds']:.1f}× "
                f"| {old['probe']:.3f}; {new['probe']:.3f} "
                f"| {old['shuffled']:.3f}; {new['shuffled']:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

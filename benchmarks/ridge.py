"""One factorisation for all targets, beside a loop of one `RidgeCV` per target."""

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from threadpoolctl import threadpool_limits
from timing import describe_machine, race

from arithlens.probes.device import as_tensor
from arithlens.probes.ridge import ALPHAS, ridge
from arithlens.studies.products.scorers import values_of
from arithlens.studies.products.targets import choose_targets

ROWS, WIDTH = 2000, 576


def main() -> None:
    rng = np.random.default_rng(0)
    a, b = rng.integers(10, 100, (2, ROWS))
    methods = ["lattice", "standard", "egyptian", "repetitive", "answer"]
    targets = values_of(choose_targets(a, b, 2, methods, ()))
    features = np.tanh(
        targets / targets.std(axis=0) @ rng.normal(size=(targets.shape[1], WIDTH)) / 9
    )
    features += 0.3 * rng.normal(size=features.shape)
    train, test, targets = (
        features[: 2 * ROWS // 3],
        features[2 * ROWS // 3 :],
        targets[: 2 * ROWS // 3],
    )

    def loop() -> np.ndarray:
        return np.stack([RidgeCV(ALPHAS).fit(train, y).predict(test) for y in targets.T], axis=1)

    def ours() -> np.ndarray:
        centre = train.mean(axis=0)
        fit = ridge(as_tensor(train - centre), as_tensor(targets))
        return fit.predict(as_tensor(test - centre)).numpy()

    # One thread each, as in a sweep, where fits run in parallel.
    torch.set_num_threads(1)
    with threadpool_limits(1):
        seconds, results = race({"loop": loop, "ours": ours}, 3)
    error = abs(results["ours"] - results["loop"]).max(axis=0) / targets.std(axis=0)
    print(describe_machine())
    print(
        f"{targets.shape[1]} targets on {train.shape}: RidgeCV loop {seconds['loop']:.2f} s, "
        f"arithlens {seconds['ours']:.3f} s, {seconds['loop'] / seconds['ours']:.0f}×; "
        f"largest difference {error.max():.0e} standard deviations."
    )


if __name__ == "__main__":
    main()

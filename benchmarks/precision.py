"""How far half precision moves the minus margin, beside the noise that a report would state."""

import argparse

import numpy as np

from arithlens.causal.rounding import rounding_noise
from arithlens.engine.engine import Engine
from arithlens.engine.rows import Decoding
from arithlens.studies.lens.run import LensStudy
from arithlens.studies.lens.settings import LensSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["EleutherAI/pythia-160m", "smollm2-135m", "gpt2"]
    )
    print("| Model | dtype | Mean error | 95% of errors | `rounding_noise` |")
    print("|---|---|---|---|---|")
    for name in parser.parse_args().models:
        margins = {}
        for dtype in ("float32", "bfloat16", "float16"):
            settings = LensSettings(model=name, dtype=dtype, subset="0-9", templates=("1,plain",))
            study = LensStudy(settings)
            rows = study.tasks["model"].rows(read_out=True)
            margins[dtype] = np.array(Engine.of(study.model).run(rows, Decoding(1)).readouts)
            if dtype != "float32":
                errors = abs(margins[dtype] - margins["float32"])
                noise = rounding_noise(study.model, rows)[0].estimate.value
                figures = " | ".join(
                    f"{x:.3f}" for x in (errors.mean(), np.quantile(errors, 0.95), noise)
                )
                print(f"| {name} | {dtype} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

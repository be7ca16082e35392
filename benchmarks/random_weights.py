"""Making the random-weights model, beside an earlier commit. Nothing is downloaded.

The model has Llama-3.2-1B's shape: 1.24B parameters, or 4.9 GB in float32. Each commit makes it in
a process of its own, and is timed from asking for the control until all its weights have been read.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from release import ROOT, unpack
from timing import describe_machine
from transformers import LlamaConfig

from arithlens.models.tiny import tiny_tokenizer

LLAMA_1B = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "tie_word_embeddings": True,
}
# The skeleton imports the model's code, which a study has done by the time it needs its control.
TIMED = """
import sys, time
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model

model = LanguageModel(find_model(sys.argv[1]), "cpu", sys.argv[2])
model.placement
started = time.perf_counter()
module = model.with_random_weights(0).module
assert all(weight.detach().amax() > 0 for weight in module.parameters())
print(time.perf_counter() - started)
"""


def seconds_to_make(model: Path, dtype: str, checkout: Path) -> float:
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    command = [sys.executable, "-c", TIMED, str(model), dtype]
    return float(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtypes", nargs="*", default=["bfloat16", "float32"])
    parser.add_argument("--commit", default="7fe3035")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(describe_machine())
    print(f"| Precision | {options.commit} | Now | Ratio |")
    print("|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        earlier = Path(scratch)
        unpack(options.commit, earlier)
        model = earlier / "model"
        LlamaConfig(**LLAMA_1B).save_pretrained(model)
        tiny_tokenizer().save_pretrained(model)
        for dtype in options.dtypes:
            seconds: dict[Path, list[float]] = {earlier: [], ROOT: []}
            for _ in range(options.rounds):
                for checkout, times in seconds.items():
                    times.append(seconds_to_make(model, dtype, checkout))
            old, new = map(statistics.median, seconds.values())
            print(f"| {dtype} | {old:.1f} s | {new:.1f} s | {old / new:.1f}× |", flush=True)


if __name__ == "__main__":
    main()

"""Peak anonymous memory of `probe sign` on random weights of Gemma-2-9B's shape. Linux only.

`offload` needs 40 GB of disk. `capture` keeps the depth and width but makes each block thin, and
probes 10,000 prompts. With --weights-only, the model folder can go to benchmarks/capture.py.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import groupby
from pathlib import Path

import psutil
import torch
from accelerate import init_empty_weights
from safetensors.torch import save_file
from timing import describe_machine
from transformers import AutoTokenizer, Gemma2Config, Gemma2ForCausalLM

GEMMA_2_9B = {
    "num_hidden_layers": 42,
    "hidden_size": 3584,
    "intermediate_size": 14336,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 256,
    "vocab_size": 256_000,
}
THIN = {"intermediate_size": 16, "num_attention_heads": 1, "num_key_value_heads": 1}
CASES = {
    "offload": (GEMMA_2_9B, "--max-memory 8GB --max-new-tokens 3"),
    "capture": (
        GEMMA_2_9B | THIN | {"head_dim": 16, "vocab_size": 49_152},
        "--dtype bfloat16 --subset 0-99 --max-new-tokens 1 --probe mass-mean --folds 2 "
        "--skip-control random_weights,transfer,shuffled",
    ),
}


def write_weights(folder: Path, shape: dict[str, int]) -> None:
    """One block at a time. Gemma's tokenizer is gated; SmolLM2's also splits every digit."""
    config = Gemma2Config(**shape, dtype="bfloat16", eos_token_id=0)
    with init_empty_weights():
        shapes = {name: w.shape for name, w in Gemma2ForCausalLM(config).named_parameters()}
    shapes.pop("lm_head.weight", None)
    config.save_pretrained(folder)
    AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M").save_pretrained(folder)
    torch.manual_seed(0)
    files = {}
    for index, (_, names) in enumerate(groupby(shapes, key=lambda name: name.split(".")[:3])):
        shard = {name: torch.randn(shapes[name]).mul_(0.02).bfloat16() for name in names}
        files |= dict.fromkeys(shard, f"model-{index:05}.safetensors")
        save_file(shard, folder / f"model-{index:05}.safetensors", {"format": "pt"})
    index_file = folder / "model.safetensors.index.json"
    index_file.write_text(json.dumps({"metadata": {}, "weight_map": files}))


def anonymous_bytes(process: psutil.Process) -> int:
    """Of the process and its workers. Mapped files do not count: the system can drop them."""
    try:
        usage = [each.memory_info() for each in (process, *process.children(recursive=True))]
    except psutil.NoSuchProcess:
        return 0
    return sum(each.rss - each.shared for each in usage)


def peak_anonymous_bytes(process: subprocess.Popen) -> int:
    """Watch the process until it ends."""
    watched = psutil.Process(process.pid)
    peak = 0
    while process.poll() is None:
        peak = max(peak, anonymous_bytes(watched))
        time.sleep(0.05)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("folder", type=Path, help="For the weights, the cache and the run.")
    parser.add_argument("--weights-only", action="store_true")
    options = parser.parse_args()
    shape, arguments = CASES[options.case]
    model, run = options.folder / options.case, options.folder / f"run-{time.time():.0f}"
    if not (model / "model.safetensors.index.json").exists():
        write_weights(model, shape)
    if options.weights_only:
        return
    command = [sys.executable, "-m", "arithlens", "sign", "--model", model, "--out", run / "sign"]
    environment = os.environ | {"ARITHLENS_CACHE": str(run / "cache")}
    started = time.monotonic()
    with subprocess.Popen([*command, *arguments.split()], env=environment) as study:
        peak = peak_anonymous_bytes(study)
    print(describe_machine())
    print(f"{time.monotonic() - started:.0f} s, peak anonymous memory {peak / 1e9:.2f} GB")
    sys.exit(study.returncode)


if __name__ == "__main__":
    main()

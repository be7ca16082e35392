"""Peak memory and cache size of a capture with decoding, at one and ten times the sign prompts."""

import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
from capture import NEW_TOKENS, STOP, sign_prompts
from timing import describe_machine

from arithlens.engine.rows import Row
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.models.tokens import encode

MB = 1e6


def measure(count: int) -> str:
    model = LanguageModel(find_model("smollm2-135m"), "cpu", "float32")
    texts = sign_prompts(range(10)) if count == 450 else sign_prompts(range(31))[:count]
    prompts = encode(model.tokenizer, texts)
    observe(model, prompts[:1], max_new_tokens=1, use_disk=False)
    process = psutil.Process()
    resident = [process.memory_info().rss]

    def watch() -> None:
        while True:
            resident.append(process.memory_info().rss)
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ARITHLENS_CACHE"] = cache
        seen = observe(
            model, [Row(tokens, stop=STOP) for tokens in prompts], max_new_tokens=NEW_TOKENS
        )
        stored = sum(file.stat().st_size for file in Path(cache).rglob("*.*"))
    size = 4 * np.prod(seen.activations.shape)
    return (
        f"| {count:,} | {size / MB:.1f} MB | {stored / MB:.1f} MB ({stored / size - 1:+.1%}) "
        f"| {(max(resident) - resident[0]) / MB:.0f} MB |"
    )


def main() -> None:
    print(describe_machine())
    print("| Prompts | Activations | Cache on disk | Peak memory beyond the model |")
    print("|---|---|---|---|")
    for count in (450, 4500):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
            print(fresh_process.submit(measure, count).result(), flush=True)


if __name__ == "__main__":
    main()

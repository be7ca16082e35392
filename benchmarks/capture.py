"""Capture and decoding on the sign prompts, beside tuned TransformerLens and `generate` calls."""

import argparse
import os
import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations
from typing import Any
from unittest import mock

import numpy as np
import torch
from timing import describe_machine, race
from transformers import StoppingCriteria, StoppingCriteriaList

import arithlens
from arithlens.datasets.formats import BOXED_FORMATS
from arithlens.datasets.subtraction import difference
from arithlens.engine.rows import Row
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.models.structure import find_blocks
from arithlens.models.tokens import Tokens, decode, encode

STOP = BOXED_FORMATS[0].stop
NEW_TOKENS = 20


def sign_prompts(operands: range = range(10)) -> list[str]:
    problems = [difference(a, b) for a, b in permutations(operands, 2)]
    return [form.prompt(problem) for form in BOXED_FORMATS for problem in problems]


def ten_examples() -> str:
    form = BOXED_FORMATS[0]
    pairs = random.Random(0).sample(list(permutations(range(10), 2)), 10)
    return "".join(form.prompt(difference(a, b)) + form.answer(a - b) + "\n" for a, b in pairs)


def equal_length_batches(
    prompts: list[Tokens], size: int = 32
) -> Iterator[tuple[list[int], torch.Tensor]]:
    for length in sorted({len(prompt) for prompt in prompts}):
        rows = [row for row, prompt in enumerate(prompts) if len(prompt) == length]
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            yield batch, torch.tensor([prompts[row] for row in batch])


@torch.inference_mode()
def bridge_capture(bridge: Any, prompts: list[Tokens], batch: int = 32) -> np.ndarray:
    depth = bridge.cfg.n_layers
    names = ["blocks.0.hook_in", *(f"blocks.{i}.hook_out" for i in range(depth))]
    values = np.empty((len(prompts), depth + 1, bridge.cfg.d_model), np.float32)
    for rows, ids in equal_length_batches(prompts, batch):
        _, cache = bridge.run_with_cache(
            ids.to(bridge.cfg.device), names_filter=names, pos_slice=-1, stop_at_layer=depth
        )
        values[rows] = torch.stack([cache[name][:, 0] for name in names], 1).float().cpu().numpy()
    return values


class BoxClosed(StoppingCriteria):
    def __init__(self, tokenizer: Any, start: int):
        self.tokenizer, self.start = tokenizer, start

    def __call__(self, ids: torch.Tensor, scores: Any, **kwargs: Any) -> torch.Tensor:
        done = [STOP(decode(self.tokenizer, row)) for row in ids[:, self.start :].tolist()]
        return torch.tensor(done, device=ids.device)


@torch.inference_mode()
def batched_generate(module: Any, tokenizer: Any, prompts: list[Tokens]) -> list[str]:
    texts = [""] * len(prompts)
    for rows, ids in equal_length_batches(prompts):
        ids = ids.to(module.device)
        output = module.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            pad_token_id=tokenizer.eos_token_id,
            stopping_criteria=StoppingCriteriaList([BoxClosed(tokenizer, ids.shape[1])]),
        )
        for row, tokens in zip(rows, output[:, ids.shape[1] :].tolist(), strict=True):
            texts[row] = decode(tokenizer, tokens)
    return texts


@torch.inference_mode()
def peak_flops() -> float:
    """The best of ten large float32 products, by the faster of the two kernels."""
    size = 2048
    left, right = torch.randn(2, size, size)
    kernels = {
        "mkl": partial(torch.nn.functional.linear, left, right),
        "onednn": partial(torch.ops.mkldnn._linear_pointwise, left, right, None, "none", [], ""),
    }
    return 2 * size**3 / min(min(race(kernels, 1)[0].values()) for _ in range(10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only-capture", action="store_true", help="Time the first row alone.")
    options = parser.parse_args()
    model = arithlens.load_model(options.model, dtype=options.dtype)
    bridge = model.to_bridge()
    # A copy without hook points, which would slow the baseline.
    plain = LanguageModel(model._model.source, dtype=options.dtype)

    def baseline(texts: list[str], new_tokens: int) -> tuple[np.ndarray, list[str]]:
        prompts = encode(model.tokenizer, texts)
        outputs = batched_generate(plain.module, model.tokenizer, prompts) if new_tokens else []
        return bridge_capture(bridge, prompts), outputs

    def ours(texts: list[str], new_tokens: int) -> tuple[np.ndarray, list[str]]:
        prompts = encode(model.tokenizer, texts)
        seen = observe(
            model._model,
            [Row(tokens, stop=STOP) for tokens in prompts],
            max_new_tokens=new_tokens,
            use_disk=False,
        )
        return seen.activations.values, [each.text for each in seen.continuations]

    ours_on_mkl: Callable[..., Any] = mock.patch.dict(os.environ, ARITHLENS_ONEDNN="0")(ours)
    contenders = {"baseline": baseline, "ours": ours, "same kernels": ours_on_mkl}
    for contender in contenders.values():
        contender(sign_prompts()[:32], NEW_TOKENS)

    peak = peak_flops()
    weights = sum(w.numel() for w in find_blocks(plain.module).parameters() if w.ndim == 2)
    print(f"{describe_machine()}, {torch.backends.cpu.get_cpu_capability()}")
    print(f"Matrix products peak at {peak / 1e9:.0f} GFLOP/s")
    print("| Work | Tokens | Distinct | Baseline | arithlens | Ratio | Same kernels | Error |")
    print("|---|---|---|---|---|---|---|---|")
    works = [
        ("Capture", sign_prompts(), 0),
        ("Capture after 10 examples", [ten_examples() + text for text in sign_prompts()], 0),
        ("Capture and decoding", sign_prompts(), NEW_TOKENS),
    ]
    for work, texts, new_tokens in works[:1] if options.only_capture else works:
        entries = {name: partial(run, texts, new_tokens) for name, run in contenders.items()}
        seconds, results = race(entries, options.rounds)
        (expected, expected_text), (values, text) = results["baseline"], results["ours"]
        error = np.linalg.norm(values - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
        differing = sum(a != b for a, b in zip(text, expected_text, strict=True))
        prompts = encode(model.tokenizer, texts)
        prefixes = {prompt[: end + 1] for prompt in prompts for end in range(len(prompt))}
        print(
            f"| {work} | {sum(map(len, prompts)):,} | {len(prefixes):,} "
            f"| {seconds['baseline']:.1f} s | {seconds['ours']:.1f} s "
            f"| {seconds['baseline'] / seconds['ours']:.1f}× "
            f"| {seconds['baseline'] / seconds['same kernels']:.1f}× "
            f"| {error.max():.0e}{f', {differing} texts differ' if new_tokens else ''} |",
            flush=True,
        )
        if work == "Capture":
            ours_share = 2 * weights * len(prefixes) / seconds["ours"] / peak
            their_share = 2 * weights * sum(map(len, prompts)) / seconds["baseline"] / peak
    print(f"Capture runs at {ours_share:.0%} of that peak, and the baseline at {their_share:.0%}")


if __name__ == "__main__":
    main()

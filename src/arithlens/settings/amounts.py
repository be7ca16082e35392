"""Sizes and counts, as users give them and as messages show them."""

import re

from rich.filesize import decimal

from arithlens.errors import ArithlensError

MOST_PROMPTS, MOST_TOKENS = 2_000_000, 200_000_000


def parse_bytes(text: str) -> int:
    found = re.fullmatch(
        r"\s*(\d{1,15}(?:\.\d+)?)\s*([KMGT])(iB|B|)\s*", text, re.IGNORECASE | re.ASCII
    )
    if not (found and float(found[1])):
        raise ArithlensError(f"--max-memory takes a size such as 8GB or 500MiB, not {text!r}.")
    base = 1024 if found[3].lower() == "ib" else 1000
    return round(float(found[1]) * base ** ("KMGT".index(found[2].upper()) + 1))


def in_bytes(size: float) -> str:
    return decimal(round(size))


def require_few_prompts(count: int, cure: str) -> None:
    if count > MOST_PROMPTS:
        raise ArithlensError(
            f"These settings make {count:,} prompts, and the limit is {MOST_PROMPTS:,}. {cure}"
        )


def require_few_tokens(count: int, cure: str) -> None:
    if count > MOST_TOKENS:
        raise ArithlensError(
            f"These settings make about {count:,} tokens of prompts, and the limit is "
            f"{MOST_TOKENS:,}. {cure}"
        )

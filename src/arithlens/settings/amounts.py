"""Sizes and counts, as users give them and as messages show them."""

import re

from rich.filesize import decimal

from arithlens.errors import ArithlensError

MOST_PROMPTS = 2_000_000
MOST_TOKENS = 200_000_000
_SIZE = re.compile(
    r"\s*(?P<number>\d{1,15}(?:\.\d+)?)\s*(?P<prefix>[KMGT])(?P<unit>iB|B|)\s*",
    re.IGNORECASE | re.ASCII,
)


def parse_bytes(text: str) -> int:
    size = _SIZE.fullmatch(text)
    if not size or float(size["number"]) == 0:
        raise ArithlensError(f"--max-memory takes a size such as 8GB or 500MiB, not {text!r}.")
    base = 1024 if size["unit"].lower() == "ib" else 1000
    power = "KMGT".index(size["prefix"].upper()) + 1
    return round(float(size["number"]) * base**power)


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

"""How many copies of this command torchrun started, and which this is."""

import os


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", count())) if count() > 1 else 1

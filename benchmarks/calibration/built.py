"""Verdicts on models whose weights were set, so that their outputs are known."""

import pandas as pd

from arithlens.studies.registry import summary_of
from calibration.cases import Verdict

_ASKED = {"subset": "0-9", "templates": ["plain"]}
_NO_CONTROLS = {"skip_controls": ["shuffled", "operands", "random_weights", "transfer"]}
_QUICK = _ASKED | _NO_CONTROLS | {"probe": "mass-mean"}


def by_sign(a, b, rng):
    return (3 if a < b else -3) + rng.normal()


def by_chance(a, b, rng):
    return 3 * rng.normal()


def by_size(a, b, rng):
    """It follows both operands, but alike in either order."""
    return a + b - 9 + rng.normal()


def mostly_by_sign(a, b, rng):
    return (2 if a < b else -2) + 2 * rng.normal()


def lens_follows(subjects, margin):
    headline = subjects.headline("lens", model=subjects.wanting_a_minus(margin), **_QUICK)
    return "favours the minus more when a < b" in headline


def patch_follows(subjects, margin):
    run = subjects.run("patch", model=subjects.wanting_a_minus(margin), **_ASKED)
    return "the last token carries" in summary_of(run).headline


def prefers_the_sign(subjects, margin):
    settings = {"template": "plain", "subset": "0-9", "components": ["mlp"], "tokens": "last"}
    run = subjects.run("circuit", "sign", model=subjects.wanting_a_minus(margin), **settings)
    return summary_of(run).headline.startswith("The model does the task")


def minus_is_indiscriminate(subjects, margin):
    model = subjects.wanting_a_minus(margin)
    headline = subjects.headline("sign", model=model, max_new_tokens=4, **_QUICK)
    return "minus does not follow the sign" in headline or "minus on every prompt" in headline


def always(a, b, rng):
    return 5


def names_the_head(subjects, head):
    digits = subjects.rng().permutation(10)
    rows = [(f"{x}{d}=", f"{x}{(d + 3) % 10}=", d, (d + 3) % 10) for x in "xy" for d in digits[:6]]
    pairs = pd.DataFrame(rows, columns=["base", "source", "answer", "source_answer"])
    return f"head {head} " in subjects.headline("circuit", pairs, model=subjects.copier)


_MARGINS = (
    ("A head set to follow the sign", by_sign),
    ("One set to noise", by_chance),
    ("One set to follow a + b", by_size),
)
VERDICTS = [
    Verdict("`lens`: the output favours the minus when a < b", lens_follows, *_MARGINS),
    Verdict("`patch`: there is a sign to trace", patch_follows, *_MARGINS),
    Verdict("`circuit sign`: the model does the task", prefers_the_sign, *_MARGINS),
    Verdict(
        "`sign`: the minus does not follow the sign",
        minus_is_indiscriminate,
        ("A minus on every prompt", always),
        ("A head set to follow the sign", by_sign),
        ("One that follows it five times in six", mostly_by_sign),
    ),
    Verdict(
        "`circuit`: the gap goes through this head",
        names_the_head,
        ("The one that copies the answer", "1.2"),
        ("One that does nothing", "0.0"),
        ("One that reads the answer and writes nothing", "1.3"),
    ),
]

"""The verdicts of `probe diff`, on two models or two sets of activations with known differences."""

import random
from itertools import combinations

import families
import torch
from two_models import keen_on_digits, saved

from arithlens import Run
from arithlens.datasets.formats import PLAIN_FORMAT
from arithlens.datasets.problems import both_orders
from arithlens.datasets.subtraction import difference
from arithlens.hooks import activations
from arithlens.models.source import find_model
from arithlens.sites import Part
from arithlens.stats.metrics import as_table
from arithlens.studies.diff import verdicts
from arithlens.studies.diff.lookup import verdict_on
from arithlens.studies.diff.probes import TwoModelProbes
from arithlens.studies.diff.variables import sign_at_its_token
from arithlens.tasks.asking import Asking
from calibration.built import always, by_chance, by_sign
from calibration.cases import Verdict
from calibration.planted import holding

_GRAFTS_ALONE = {"template": "plain", "skip": ["revert", "activation", "ranges", "sets"]}


def never(a, b, rng):
    return -3 + rng.normal()


def by_other_chance(a, b, rng):
    return -by_chance(a, b, rng)


def always_and_a_little_by_sign(a, b, rng):
    return (5 if a < b else 3) + rng.normal()


def _sign_headline(subjects, before, after):
    models = {"base": subjects.wanting_a_minus(before), "model": subjects.wanting_a_minus(after)}
    return subjects.headline("diff", "sign", subset="0-9", **models, **_GRAFTS_ALONE)


def has_a_gain(subjects, margins):
    return "no clear gain" not in _sign_headline(subjects, *margins)


def gain_follows_the_sign(subjects, margin):
    headline = _sign_headline(subjects, never, margin)
    return "rises" in headline and "mostly a lean" not in headline


def _trained_in_one_mlp(subjects):
    """Only MLP 1 was trained. MLP 2 has moved far more, in a way that leaves its output alone."""
    folders = {name: subjects.folder / f"{name}{subjects.seed}" for name in ("base", "model")}
    if not folders["model"].exists():
        base = families.build("llama", subjects.seed)
        tuned = keen_on_digits(base, {Part("mlp", 1)}, subjects.seed)
        with torch.no_grad():
            tuned.model.layers[2].mlp.up_proj.weight *= 16
            tuned.model.layers[2].mlp.down_proj.weight /= 16
        saved(base, folders["base"])
        saved(tuned, folders["model"])
    return {name: str(folder) for name, folder in folders.items()}


def names_the_part(subjects, part):
    findings = subjects.findings("diff", "a+b", **_trained_in_one_mlp(subjects), **_GRAFTS_ALONE)
    return f"{part} brings the most" in " ".join(findings)


def _captured(features):
    """[row, feature] as a capture of one layer and position."""
    rows, width = features.shape
    whole = activations.Part(rows, lambda _: torch.from_numpy(features))
    return activations.Activations([whole], range(rows), 1, (1, width))


def _what_training_did(subjects, holders):
    """Each of `holders` has the sign along a direction of its own, and the others have noise."""
    rng = subjects.rng()
    pairs = random.Random(subjects.seed).sample(list(combinations(range(10, 100), 2)), 60)
    task = Asking(find_model("tiny"), [PLAIN_FORMAT]).task(difference, both_orders(pairs))
    probed = sign_at_its_token(task)
    (is_negative,) = probed.digits["sign"]
    by_series = {}
    for series in ("base", "tuned", "random_weights"):
        strength = 2 if series in holders else 0
        by_series[series] = _captured(holding(rng, strength * is_negative))
    run = Run(subjects.folder, {})
    vars(run)["metrics"] = as_table(TwoModelProbes(probed, subjects.seed).metrics(by_series))
    return verdict_on(run, "sign")


def was_made(subjects, holders):
    return _what_training_did(subjects, holders) == verdicts.MADE


def was_already_there(subjects, holders):
    return _what_training_did(subjects, holders) == verdicts.ALREADY_THERE


VERDICTS = [
    Verdict(
        "`diff`: there is a gain or a loss",
        has_a_gain,
        ("A head that comes to follow the sign", (never, by_sign)),
        ("The same model twice", (never, never)),
        ("Two heads set to opposite noise", (by_chance, by_other_chance)),
    ),
    Verdict(
        "`diff`: the minus gains where it belongs",
        gain_follows_the_sign,
        ("A head that comes to follow the sign", by_sign),
        ("One that comes to write a minus always", always),
        ("The same, a little more when a < b", always_and_a_little_by_sign),
    ),
    Verdict(
        "`diff`: this part brings the most",
        names_the_part,
        ("The one that was trained", "MLP 1"),
        ("One that did not change", "attention 0"),
        ("One whose weights moved most, to no effect", "MLP 2"),
    ),
    Verdict(
        "`diff`: training made it readable",
        was_made,
        ("A sign in the tuned model alone", {"tuned"}),
        ("In neither model", set()),
        ("In both, along different directions", {"base", "tuned"}),
    ),
    Verdict(
        "`diff`: it was already there",
        was_already_there,
        ("A sign in both models", {"base", "tuned"}),
        ("In the tuned model alone", {"tuned"}),
        ("In random weights too", {"base", "tuned", "random_weights"}),
    ),
]

"""Verdicts on models that were trained, or left untrained, so that the truth is known."""

import json

import pandas as pd

from arithlens import ArithlensError
from arithlens.studies.registry import summary_of
from calibration.cases import Verdict

_NOISE = "((A2*A2 + B1*B1*B2) % 7)"
_UNRELATED = "(A1*A1*B2 + A2*B1*B1) % 23"
ALGORITHMS = {
    "cells": "A1*B1; A1*B2; answer = a*b + 100*(A1*B1 - (a//10)*B1) + 10*(A1*B2 - (a//10)*B2)",
    "row": "row = A1*b; answer = 10*row + A2*b",
    "junk": f"junk = A1*B2 + 10*{_NOISE}; answer = a*b + 10*(junk - A1*B2 - 10*{_NOISE})",
    "unrelated": f"unrelated = {_UNRELATED}; answer = a*b + 10*(unrelated - {_UNRELATED})",
}


def algorithms(subjects):
    files = [subjects.folder / name for name in ALGORITHMS]
    for file in files:
        file.write_text(ALGORITHMS[file.name], encoding="utf-8")
    return subjects.run("algorithm", files, model=subjects.multiplier, layers=[1, 2], ranks=[16])


def passes(test):
    def says_yes(subjects, name):
        (step,) = (step for step in algorithms(subjects).info["steps"] if step["name"] == name)
        return step[test]["verdict"] == "yes"

    return says_yes


def fits_best(subjects, name):
    return f"{name} fits this model best" in summary_of(algorithms(subjects)).headline


def is_coarser(subjects, name):
    return f"{name} passes only as a coarser" in summary_of(algorithms(subjects)).headline


def does_the_task(subjects, rule):
    headline = subjects.headline("circuit", rule, model=subjects.multiplier, places=[2])
    return headline.startswith("The model does the task")


def has_a_circuit(subjects, case):
    model, rule = case
    headline = subjects.headline("circuit", rule, model=getattr(subjects, model), places=[2])
    return "For the tens digit, the largest shares" in headline


def is_decodable(subjects, labels):
    held_out = json.loads((subjects.multiplier / "split.json").read_bytes())["test"][:400]
    rng = subjects.rng()
    settings = {}
    if labels == "units":
        rows = [(f"{a}×{b}=", f"d{a * b % 10}") for a, b in held_out]
    elif labels == "random":
        rows = [(f"{a}×{b}=", rng.choice(["x", "y"])) for a, b in held_out]
        settings = {"component": "head"}
    else:
        items = {f"{a}×{b}=": rng.choice(["x", "y"]) for a, b in held_out[:30]}
        rows = [(start + item, label) for item, label in items.items() for start in "pqrs"]
    table = pd.DataFrame(rows, columns=["prompt", "label"])
    headline = subjects.headline("custom", table, model=subjects.multiplier, **settings)
    return headline.startswith("The label is decodable")


def products(subjects, model):
    model = getattr(subjects, model)
    return summary_of(subjects.run("products", model=model, targets=["A1*B2", "A2*B2"], seed=99))


def reads_a_units_digit(subjects, model):
    return "units digit of none" not in products(subjects, model).headline


def controls_the_sign(subjects, model):
    headline = subjects.headline("steer", model=getattr(subjects, model), pairs=100)
    return headline.startswith("The sign direction controls")


def diverged(subjects, learning_rate):
    sizes = {"train_size": 640, "test_size": 10, "epochs": 2, "warmup_steps": 0}
    try:
        run = subjects.run("finetune", model="tiny-1x16", learning_rate=learning_rate, **sizes)
    except ArithlensError as error:
        return "diverged" in str(error)
    return summary_of(run).headline.startswith("Training diverged")


_STEPS = (
    ("`A1*B2`", "A1*B2"),
    ("An unrelated function of the digits", "unrelated"),
    ("`junk`, which has the units digit of `A1*B2`", "junk"),
)
VERDICTS = [
    Verdict("`algorithm`: the step is held", passes("held"), *_STEPS),
    Verdict("`algorithm`: it is needed", passes("needed"), ("`A1*B1`", "A1*B1"), *_STEPS[1:]),
    Verdict("`algorithm`: it is used", passes("used"), *_STEPS),
    Verdict(
        "`algorithm`: this one fits best",
        fits_best,
        ("Two cells", "cells"),
        ("The unrelated step", "unrelated"),
        ("The row that they add up to", "row"),
    ),
    Verdict(
        "`algorithm`: it is only a coarser description",
        is_coarser,
        ("The row", "row"),
        ("The cells", "cells"),
        ("`junk`", "junk"),
    ),
    Verdict(
        "`circuit`: the model does the task",
        does_the_task,
        ("`a*b`", "a*b"),
        ("`a+b`", "a+b"),
        ("`a*b+10`", "a*b+10"),
    ),
    Verdict(
        "`circuit`: the tens digit has a circuit",
        has_a_circuit,
        ("`a*b`", ("multiplier", "a*b")),
        ("An untrained model", ("untrained", "a*b")),
        ("`a*b+10`", ("multiplier", "a*b+10")),
    ),
    Verdict(
        "`custom`: the label is decodable",
        is_decodable,
        ("The units digit of a × b", "units"),
        ("Random labels, at the best head", "random"),
        ("Random labels on variants of each item", "variants"),
    ),
    Verdict(
        "`products`: a units digit is read",
        reads_a_units_digit,
        ("The multiplier", "multiplier"),
        ("An untrained model", "untrained"),
        ("A subtractor", "subtractor"),
    ),
    Verdict(
        "`steer`: the direction controls the sign",
        controls_the_sign,
        ("A subtractor", "subtractor"),
        ("An untrained model", "untrained"),
        ("The multiplier, which never writes a minus", "multiplier"),
    ),
    Verdict(
        "`finetune`: training diverged",
        diverged,
        ("A learning rate of 10", 10),
        ("The default", None),
        ("One so low that the loss stays where it began", 1e-8),
    ),
]

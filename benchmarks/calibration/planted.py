"""Verdicts on activations or hits that were made up, and given to a study's own statistics."""

import random
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from arithlens import Run
from arithlens.datasets.problems import both_orders
from arithlens.datasets.subtraction import difference
from arithlens.probes.folds import assign_folds
from arithlens.probes.helix import on_circle
from arithlens.probes.spectrum import spectrum
from arithlens.report.summary import one, select, verdict
from arithlens.stats.intervals import paired_difference, proportion
from arithlens.stats.metrics import as_table
from arithlens.stats.seeds import across_seeds
from arithlens.studies.common.grids.report import unlearnt
from arithlens.studies.common.subtraction.probes import SignProbes
from arithlens.studies.common.subtraction.report import decodable
from arithlens.studies.numbers.layout import Layout, beyond_control
from arithlens.studies.numbers.verdicts import is_a_circle
from arithlens.studies.positions.report import is_a_u
from arithlens.studies.products.probes import ProductProbes
from arithlens.studies.products.sample import Sample
from arithlens.studies.products.targets import choose_targets
from arithlens.studies.report.report import summarise as summarise_comparison
from arithlens.studies.sign.report import transfers
from calibration.cases import Verdict
from calibration.coverage import groups_of, hits_of

_WIDTH = 32
NUMBERS = np.arange(200)


def holding(rng, *features):
    """[row, width] noise, with each of `features` along a random direction."""
    held = np.column_stack(features).astype(float)
    return held @ rng.normal(size=(held.shape[1], _WIDTH)) + rng.normal(size=(len(held), _WIDTH))


def subtractions(seed):
    pairs = both_orders(random.Random(seed).sample(list(combinations(range(10, 100), 2)), 60))
    return SignProbes([difference(*pair) for pair in pairs], seed=seed), *np.transpose(pairs)


def sign_is_decodable(subjects, code):
    rng = subjects.rng()
    probes, a, b = subtractions(subjects.seed)
    codes = {"sign": 2 * (a < b), "nothing": 0 * a, "tens": (a // 10 - b // 10) / 8}
    activations = {"probe": [holding(rng, codes[code])], "random_weights": [holding(rng, 0 * a)]}
    metrics = as_table(probes.fit(probes.sign, activations).metrics(over_shuffled=True))
    return decodable(Run(Path(), {"settings": {}}), metrics).startswith("The sign is decodable")


def sign_transfers(subjects, strength):
    """The other form holds the sign along the same direction, times `strength`."""
    probes, a, b = subtractions(subjects.seed)
    signs = np.sign(b - a)
    own, other = np.split(holding(subjects.rng(), np.concatenate([signs, strength * signs])), 2)
    activations = {"probe": [own], "random_weights": [0 * own], "transfer": [other]}
    found = probes.fit(probes.sign, activations)
    metrics = as_table([*found.metrics(), *probes.transfer(found, activations)])
    return "not survive" not in transfers(metrics)[0]


def number_code(rng, name):
    codes = {
        "circle": on_circle(NUMBERS, 10),
        "long circle": on_circle(NUMBERS, 100),
        "nothing": 0 * NUMBERS,
        "size": np.polynomial.legendre.legvander(NUMBERS / 100 - 1, 9)[:, 1:],
    }
    return holding(rng, codes[name])


def has_a_peak(subjects, codes):
    rng = subjects.rng()
    own, untrained = (spectrum(number_code(rng, name)) for name in codes)
    return bool(beyond_control(own, untrained).is_peak.any())


def long_circle(seed):
    return Layout(NUMBERS, [100], assign_folds(NUMBERS, 5, seed))


def has_a_circle(subjects, code):
    rng = subjects.rng()
    own, untrained = (
        as_table(long_circle(subjects.seed).circles(number_code(rng, name))[0])
        for name in (code, "nothing")
    )
    controls = one(own, "circle_r2", period=131), one(untrained, "circle_r2", period=100)
    return is_a_circle(one(own, "circle_r2", period=100), *controls)


def helix_beats_its_rivals(subjects, code):
    metrics = as_table(long_circle(subjects.seed).curves(number_code(subjects.rng(), code)))
    leads = select(metrics, "helix_advantage").itertuples()
    is_a_fit = one(metrics, "variance_explained", curve="helix").low > 0
    return is_a_fit and all(verdict(lead) == "beats" for lead in leads)


def product_gains(subjects, code):
    rng = subjects.rng()
    a, b = rng.integers(10, 100, (2, 600))
    sample = Sample(a, b, (a * b).tolist(), 3, subjects.seed)
    targets = choose_targets(a, b, 2, (), ("A1*B2",))
    codes = {"product": a // 10 * (b % 10) / 10, "nothing": 0 * a, "factors": a // 10 + b % 10}
    activations = {
        series: [holding(rng, codes[name])[:, None]]
        for series, name in (("probe", code), ("random_weights", "nothing"))
    }
    metrics = as_table(ProductProbes(sample, targets, _WIDTH).sweep(activations, ["equals"]))
    leads = (one(metrics, m, series="probe", split="pair") for m in ("gain", "gain_over_random"))
    return all(lead.low > 0 for lead in leads)


def makes_a_u(subjects, shares):
    rng, groups = subjects.rng(), groups_of(400)
    curve = [proportion(hits_of(rng, groups, share), groups) for share in shares]
    return is_a_u(curve[0], min(curve, key=lambda estimate: estimate.value), curve[-1])


def cell_does_better(subjects, case):
    """Three trainings of each cell, whose accuracies scatter by `spread`."""
    lead, spread = case
    rng, groups = subjects.rng(), groups_of(400)
    rows = []
    for seed in range(3):
        shares = np.clip(rng.normal([0.6 + lead, 0.6], spread), 0.02, 0.98)
        hits, reference = (hits_of(rng, groups, share) for share in shares)
        rows.append(paired_difference(hits, reference, groups).named("difference", seed=seed))
    return bool(across_seeds(as_table(rows)).low.item() > 0)


def a_job_learnt(subjects, answering):
    """The commonest answers of these two rules are right for about 27% and 1% of problems."""
    rng, groups = subjects.rng(), groups_of(400)
    rows = []
    for rule, share in (("(a*b)%10", 0.27), ("a*b", 0.01)):
        is_commonest = hits_of(rng, groups, share)
        hits = {
            "well": hits_of(rng, groups, 0.9),
            "badly": hits_of(rng, groups, 0.002),
            "alike": is_commonest,
        }[answering]
        accuracy = proportion(hits, groups)
        rows.append(accuracy.named("accuracy", rule=rule, subset="test", stage="after"))
        # As in a run, this is scored on the same test problems.
        rows.append(proportion(is_commonest, groups).named("majority_accuracy", rule=rule))
    run = Run(Path(), {})
    vars(run)["metrics"] = as_table(rows).assign(seed=None)
    return not unlearnt(run)


def runs_differ(subjects, case):
    *shares, count = case
    rng, groups = subjects.rng(), groups_of(count)
    scores = [
        proportion(hits_of(rng, groups, share), groups).named("share", measure="Correct", run=name)
        for name, share in zip("xy", shares, strict=True)
    ]
    empty = {"command": "eval", "command_line": "", "models": {}, "findings": [], "caveats": []}
    runs = [{"name": name, "tables": [], "about_models": []} | empty for name in "xy"]
    pools = [{"name": n, "runs": [n], "seeds": 1, "trains": False, "doubts": []} for n in "xy"]
    info = {"runs": runs, "pools": pools, "differences": [], "settings": {"runs": ["x", "y"]}}
    run = Run(Path(), info)
    vars(run)["metrics"] = pd.DataFrame(as_table(scores))
    return summarise_comparison(run).findings[0].startswith("The runs differ")


VERDICTS = [
    Verdict(
        "`sign`, `lens`: the sign is decodable",
        sign_is_decodable,
        ("A planted sign", "sign"),
        ("Noise", "nothing"),
        ("The operands' tens digits", "tens"),
    ),
    Verdict(
        "`sign`: the probe survives −b + a",
        sign_transfers,
        ("One direction in both forms", 1),
        ("None in the other form", 0),
        ("A code of the operands' order", -1),
    ),
    Verdict(
        "`numbers`: there is a peak",
        has_a_peak,
        ("A planted circle", ("circle", "nothing")),
        ("Noise", ("nothing", "nothing")),
        ("A circle that random weights have too", ("circle", "circle")),
    ),
    *(
        Verdict(
            claim,
            says_yes,
            ("A planted circle", "long circle"),
            ("Noise", "nothing"),
            ("A smooth code of size", "size"),
        )
        for claim, says_yes in (
            ("`numbers`: period 100 is a circle", has_a_circle),
            ("`numbers`: the helix beats its rivals", helix_beats_its_rivals),
        )
    ),
    Verdict(
        "`products`: a target gains",
        product_gains,
        ("A planted product", "product"),
        ("Noise", "nothing"),
        ("The sum of its factors", "factors"),
    ),
    Verdict(
        "`positions`: accuracy makes a U",
        makes_a_u,
        ("95, 20, 20 and 95%", (0.95, 0.2, 0.2, 0.95)),
        ("60% throughout", (0.6,) * 4),
        ("Guessing: 27, 10, 10 and 27%", (0.27, 0.1, 0.1, 0.27)),
    ),
    Verdict(
        "`perturb`, `diagnostics`: one cell clearly does better",
        cell_does_better,
        ("A lead of 25 points", (0.25, 0.01)),
        ("Equal cells", (0, 0.01)),
        ("Equal cells whose trainings scatter", (0, 0.15)),
    ),
    Verdict(
        "`perturb`, `diagnostics`: some job learnt its rule",
        a_job_learnt,
        ("90% right", "well"),
        ("Next to none right", "badly"),
        ("Always the commonest answer", "alike"),
    ),
    Verdict(
        "`report`: the runs differ",
        runs_differ,
        ("80 and 60%", (0.8, 0.6, 200)),
        ("60% in both", (0.6, 0.6, 200)),
        ("The same, on ten pairs", (0.6, 0.6, 10)),
    ),
]

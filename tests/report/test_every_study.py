"""Each kind of page and figure, drawn from the stored runs."""

import shutil
from pathlib import Path

import layout
import matplotlib as mpl
import pytest
from matplotlib.figure import Figure

import arithlens
from arithlens.cli.main import probe
from arithlens.report.studies import report_of, summarise
from arithlens.report.style import STYLE

STORED = sorted((Path(__file__).parents[1] / "released").glob("*/"))
LONG_NAME = "/data/shared/checkpoints/Meta-Llama-3.1-8B-Instruct-finetuned-on-subtraction-v2"
every_study = pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name[:12])


def test_every_command_has_a_stored_run():
    stored = {arithlens.Run.open(path).info["command"].split()[0] for path in STORED}
    assert stored == set(probe.commands) - {"cache"}


@every_study
def test_a_page_opens_with_a_finding_and_has_every_part(browser, stored):
    run = arithlens.make_report(shutil.copytree(stored, "run"))
    browser.get_log("browser")
    browser.get((run.path / "report.html").resolve().as_uri())
    assert browser.get_log("browser") == []
    headline = browser.find_element("css selector", "h1 + .headline").text
    assert headline.endswith(".")
    assert headline.count(". ") <= 1
    assert browser.find_element("id", "command").text.endswith(run.info["command_line"])
    assert len(browser.find_elements("tag name", "img")) == len([*run.path.glob("figures/*.png")])
    has_prompts = bool({"output", "label"} & set(run.predictions))
    assert bool(browser.find_elements("css selector", "td.prompt")) == has_prompts
    assert browser.execute_script("return document.body.scrollWidth <= window.innerWidth")


@every_study
def test_figures_are_labelled_and_nothing_overlaps(stored):
    run = arithlens.Run.open(stored)
    run.info["settings"]["model"] = LONG_NAME
    with mpl.rc_context(STYLE):
        found = {each.name: [*layout.faults(each.figure)] for each in report_of(run).draw(run)}
    assert bool(found) == (run.info["command"] != "tokens")
    assert not any(found.values()), found


def test_the_layout_check_sees_faults():
    figure = Figure(figsize=(2, 2))
    axes = figure.subplots()
    figure.suptitle(LONG_NAME)
    axes.set_xticks([0.5, 0.51], ["first", "second"])
    found = " ".join(layout.faults(figure))
    for fault in ("is cut off", "'first' overlaps 'second'", "no y axis is labelled"):
        assert fault in found


@pytest.mark.parametrize(
    ("command", "finding"),
    [
        ("entropy", "from 4.03 bits under a+b to 4.81 bits under a*b"),
        ("subgroups", "42.0% at C1 (from A1), and only 27.0% at C2"),
        ("custom", "Its controls: constant guess 50.0%, shuffled labels"),
        ("perturb-formats", "0.0% throughout"),
    ],
)
def test_a_headline_states_the_result(command, finding):
    summary = summarise(arithlens.Run.open(next(p for p in STORED if p.name.startswith(command))))
    assert finding in (summary.headline or summary.findings[0])


def test_runs_of_every_command_can_be_compared():
    studies = [str(path) for path in STORED if not path.name.startswith("report")]
    run = arithlens.make_report(*studies, out="all")
    compared = run.metrics.query("metric != 'rows'").run.unique()
    without_scores = {path.name.partition("-")[0] for path in map(Path, studies)} - {
        name.partition("-")[0] for name in compared
    }
    assert without_scores == {"entropy", "subgroups", "tokens"}

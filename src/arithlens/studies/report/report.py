"""Several runs side by side."""

import shlex
from collections.abc import Iterator

import pandas as pd

from arithlens.files import Record
from arithlens.report.summary import Report, Summary, Table, one, points, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.grids.report import ONE_SEED
from arithlens.studies.report.figures import draw
from arithlens.studies.report.lookup import at_deepest_layer, curves_of, headings, shares_of, shown
from arithlens.studies.report.verdicts import verdicts


def summarise(run: StoredRun) -> Summary:
    compared = run.info["runs"]
    # A study has findings and tables of its own only if all the runs are of that study.
    findings = [*run.info.get("findings", ()), *verdicts(run)]
    tables = [Table(**table) for table in run.info.get("tables", ())]

    sections = {"At the deepest layer": at_deepest_layer(curves_of(run)), "Scores": shares_of(run)}
    for title, rows in sections.items():
        if not rows.empty:
            tables.append(_side_by_side(run, title, rows))
    tables += _paired_differences(run)

    about_models = []
    for entry in compared:
        findings.append(f"{entry['name']}: {' '.join(entry['findings'])}")
        about_models += entry["about_models"]
        for table in entry["tables"]:
            title = f"{entry['name']}: {table['title']}"
            tables.append(Table(title, table["header"], table["rows"], brief=False))
    return Summary(
        title=f"Comparison of {', '.join(headings(run).values())}",
        findings=findings,
        tables=tables,
        caveats=[*run.info["differences"], *_caveats(run)],
        commands_before=list(map(_command_line, compared, run.info["settings"]["runs"])),
        question=f"How do these runs compare? {_subjects(run)}",
        about_models=list(dict.fromkeys(about_models)),
    )


def _first_runs(run: StoredRun) -> dict[str, Record]:
    """The entry of each pool's first run, by the pool's name."""
    entries = {entry["name"]: entry for entry in run.info["runs"]}
    return {pool["name"]: entries[pool["runs"][0]] for pool in run.info["pools"]}


def _side_by_side(run: StoredRun, title: str, rows: pd.DataFrame) -> Table:
    """A row for each measure, and a column for each run or pool of runs."""
    commands = {name: entry["command"] for name, entry in _first_runs(run).items()}
    are_mixed = len(set(commands.values())) > 1
    header = [""]
    for name, heading in headings(run).items():
        header.append(f"{heading} ({commands[name]})" if are_mixed else heading)
    cells = []
    for measure, of_measure in rows.groupby("measure", sort=False):
        metric = of_measure.metric.iloc[0]
        scores = [one(of_measure, metric, run=name) for name in commands]
        cells.append([measure, *map(shown, scores)])
    return Table(f"{title} (95% intervals)", header, cells)


def _paired_differences(run: StoredRun) -> Iterator[Table]:
    heading = headings(run)
    rows = []
    for _, row in select(run.metrics, "difference").iterrows():
        runs = f"{heading[row.run]} minus {heading[row.reference]}"
        rows.append([row.measure, runs, f"{row.n:,}", points(row)])
    if rows:
        title = "Paired differences, on the same prompts (95% intervals)"
        yield Table(title, ["", "Runs", "n", "Percentage points"], rows)


def _caveats(run: StoredRun) -> Iterator[str]:
    """Each caveat once, after the names of its runs unless they all have it."""
    compared = run.info["runs"]
    pooled = set()
    for pool in run.info["pools"]:
        if len(pool["runs"]) > 1:
            pooled.update(pool["runs"])
    owners: dict[str, list[str]] = {}
    for entry in compared:
        for caveat in dict.fromkeys(entry["caveats"]):
            if caveat != ONE_SEED or entry["name"] not in pooled:
                owners.setdefault(caveat, []).append(entry["name"])
    for caveat, names in owners.items():
        yield caveat if len(names) == len(compared) else f"{', '.join(names)}: {caveat}"


def _command_line(entry: Record, folder: str) -> str:
    """The command that makes a compared run in its folder. Empty if none would."""
    if not entry["command_line"]:
        return ""
    return f"{entry['command_line']} --out {shlex.quote(folder)}"


def _subjects(run: StoredRun) -> str:
    """Which study each run is, on which models, and whether those are the same."""
    first_runs = _first_runs(run)
    sentences = []
    fingerprints = []
    for pool in run.info["pools"]:
        entry = first_runs[pool["name"]]
        text = f"{pool['name']} is probe {entry['command']}"
        if entry["models"]:
            text += f" on {', '.join(entry['models'].values())}"
            fingerprints.append(frozenset(entry["models"]))
        if len(pool["runs"]) > 1:
            text += f", pooled from {len(pool['runs'])} runs that differ only in seed"
        sentences.append(f"{text}.")
    if len(set(fingerprints)) > 1:
        sentences.append("The models differ.")
    elif len(fingerprints) > 1:
        # The model of a run that trains is the one that it starts from.
        trains = any(pool["trains"] for pool in run.info["pools"])
        sentences.append("They start from one model." if trains else "The weights are the same.")
    return " ".join(sentences)


REPORT = Report(summarise, draw)

"""The largest sites of several circuits, side by side."""

from collections.abc import Mapping

import pandas as pd

from arithlens.report.summary import GAP, Comparison, Table, listed, percent
from arithlens.runs.stored import StoredRun
from arithlens.studies.circuit.shown import Circuit, circuits_of, has_places

_TOP = 5
# Two shares differ clearly if their intervals lie this far apart.
_LEAST_DISTANCE = 0.01

Shares = Mapping[str, pd.DataFrame]
"""Each circuit's effects by its label, with the sites' names as the index."""


def compare(runs: Mapping[str, StoredRun]) -> Comparison:
    shapes = {_shape(run) for run in runs.values()}
    if len(shapes) > 1:
        return Comparison(
            ["No site could be compared: these runs differ in their components or models' shapes."]
        )
    by_digit = _circuits_by_digit(runs)
    comparable = {digit: circuits for digit, circuits in by_digit.items() if len(circuits) > 1}
    if not comparable:
        return Comparison(
            ["No site could be compared: no two of these runs have a circuit for the same thing."]
        )
    findings = []
    tables = []
    for digit, circuits in comparable.items():
        shares = {label: _by_site(circuit) for label, circuit in circuits.items()}
        sites = _largest_sites(shares)
        subject = f" for the {digit}" if digit else ""
        findings.append(_difference(shares, sites, subject))
        tables.append(_table(shares, sites, subject))
    if len({run.info["model"]["fingerprint"] for run in runs.values()}) > 1:
        findings.append("The weights differ, so one site's number may not mean the same in each.")
    return Comparison([" ".join(findings)], tables)


def _shape(run: StoredRun) -> tuple[object, ...]:
    """What must be equal in two runs for their sites to be the same ones."""
    sites = run.info["sites"]
    if run.info["settings"]["tokens"] == "each":
        # The count of sites then also depends on the prompts, so only the components count.
        return ("by token", *sites)
    return tuple(sites.items())


def _circuits_by_digit(runs: Mapping[str, StoredRun]) -> dict[str, dict[str, Circuit]]:
    """The circuits that have shares, by digit and then by label.

    Unless every run is of a rule, they all stand together under the empty name.
    """
    are_all_rules = all(has_places(run) for run in runs.values())
    by_digit: dict[str, dict[str, Circuit]] = {}
    for name, run in runs.items():
        for circuit in circuits_of(run):
            if not circuit.has_shares:
                continue
            if are_all_rules:
                by_digit.setdefault(circuit.name, {})[name] = circuit
            else:
                label = f"{name} ({circuit.name})" if circuit.name else name
                by_digit.setdefault("", {})[label] = circuit
    return by_digit


def _by_site(circuit: Circuit) -> pd.DataFrame:
    rows = circuit.effects
    return rows.set_axis([circuit.site_name(row) for _, row in rows.iterrows()])


def _largest_sites(shares: Shares) -> list[str]:
    """The sites that are among the largest of any circuit."""
    sites = []
    for effects in shares.values():
        sites += list(effects.index[:_TOP])
    return list(dict.fromkeys(sites))


def _table(shares: Shares, sites: list[str], subject: str) -> Table:
    rows = []
    for site in sites:
        cells = [
            percent(effects.loc[site]) if site in effects.index else GAP
            for effects in shares.values()
        ]
        rows.append([site, *cells])
    title = f"Share of the gap at each run's largest sites{subject} (95% intervals)"
    return Table(title, ["Site", *shares], rows)


def _difference(shares: Shares, sites: list[str], subject: str) -> str:
    """A sentence on the site at which two runs' intervals lie furthest apart."""
    contrasts = []
    for site in sites:
        rows = {name: table.loc[site] for name, table in shares.items() if site in table.index}
        values = {name: row.value for name, row in rows.items()}
        low = min(values, key=values.__getitem__)
        high = max(values, key=values.__getitem__)
        distance = rows[high].low - rows[low].high
        if distance > _LEAST_DISTANCE:
            both = f"{percent(rows[high])} of the gap in {high}, {percent(rows[low])} in {low}"
            contrasts.append((distance, f"{site}: {both}"))
    if contrasts:
        _, clearest = max(contrasts)
        return f"The circuits{subject} differ most clearly at {clearest}."
    return f"The circuits{subject} do not clearly differ at their largest sites, {listed(sites)}."

"""The largest sites of several circuits, side by side."""

from collections.abc import Mapping

import pandas as pd

from arithlens.report.summary import GAP, Comparison, Table, listed, percent
from arithlens.runs.stored import StoredRun
from arithlens.studies.circuit.shown import Circuit, circuits_of

_TOP = 5


def compare(runs: Mapping[str, StoredRun]) -> Comparison:
    shapes = {_shape(run) for run in runs.values()}
    if len(shapes) > 1:
        return Comparison(
            ["No site could be compared: these runs differ in their components or models' shapes."]
        )
    by_digit: dict[str, dict[str, Circuit]] = {}
    are_all_rules = all("places" in run.info for run in runs.values())
    for name, run in runs.items():
        for circuit in circuits_of(run):
            if circuit.has_shares and are_all_rules:
                by_digit.setdefault(circuit.name, {})[name] = circuit
            elif circuit.has_shares:
                label = f"{name} ({circuit.name})" if circuit.name else name
                by_digit.setdefault("", {})[label] = circuit
    shared = {digit: circuits for digit, circuits in by_digit.items() if len(circuits) > 1}
    if not shared:
        return Comparison(
            ["No site could be compared: no two of these runs have a circuit for the same thing."]
        )
    findings = []
    tables = []
    for digit, circuits in shared.items():
        shares = {name: _by_site(circuit) for name, circuit in circuits.items()}
        sites = list(dict.fromkeys(site for rows in shares.values() for site in rows.index[:_TOP]))
        subject = f" for the {digit}" if digit else ""
        findings.append(_difference(shares, sites, subject))
        rows = [
            [site, *(percent(r.loc[site]) if site in r.index else GAP for r in shares.values())]
            for site in sites
        ]
        title = f"Share of the gap at each run's largest sites{subject} (95% intervals)"
        tables.append(Table(title, ["Site", *shares], rows))
    if len({run.info["model"]["fingerprint"] for run in runs.values()}) > 1:
        findings.append("The weights differ, so one site's number may not mean the same in each.")
    return Comparison([" ".join(findings)], tables)


def _shape(run: StoredRun) -> tuple[object, ...]:
    """Under --tokens each, the count of sites also depends on the prompts."""
    is_by_token = run.info["settings"]["tokens"] == "each"
    sites = run.info["sites"]
    return is_by_token, *(sites if is_by_token else sites.items())


def _by_site(circuit: Circuit) -> pd.DataFrame:
    rows = circuit.effects
    return rows.set_axis([circuit.site_name(row) for _, row in rows.iterrows()])


def _difference(shares: Mapping[str, pd.DataFrame], sites: list[str], subject: str) -> str:
    """The site at which two runs' intervals lie furthest apart."""
    contrasts = []
    for site in sites:
        rows = {name: rows.loc[site] for name, rows in shares.items() if site in rows.index}
        low, high = (pick(rows, key=lambda name: rows[name].value) for pick in (min, max))
        if (distance := rows[high].low - rows[low].high) > 0.01:
            both = f"{percent(rows[high])} of the gap in {high}, {percent(rows[low])} in {low}"
            contrasts.append((distance, f"{site}: {both}"))
    if contrasts:
        return f"The circuits{subject} differ most clearly at {max(contrasts)[1]}."
    return f"The circuits{subject} do not clearly differ at their largest sites, {listed(sites)}."

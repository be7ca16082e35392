"""The tables of a circuit's report."""

from collections.abc import Iterator
from typing import Any

from arithlens.report.summary import GAP, Table, one, percent, select, significant
from arithlens.runs.stored import StoredRun
from arithlens.studies.circuit.shown import Circuit, circuits_of, conditions_of

_TABLED = 15
_UNREPLACED = (
    ("base_readout", "Readout on the base", significant),
    ("source_readout", "Readout on the source", significant),
    ("gap", "Gap", significant),
    ("preference", "Right answer preferred to the other", percent),
    ("top_token_accuracy", "The base's likeliest next token is right", percent),
)


def tables_of(run: StoredRun) -> Iterator[Table]:
    circuits = circuits_of(run)
    rows = [
        [name, *(show(one(circuit.metrics, metric)) for circuit in circuits)]
        for metric, name, show in _UNREPLACED
        if len(select(run.metrics, metric))
    ]
    header = ["Measure", *(circuit.name.capitalize() or "Value" for circuit in circuits)]
    yield Table("With nothing replaced (95% intervals)", header, rows)
    for circuit in circuits:
        yield from _largest(circuit, brief=len(circuits) == 1)
        yield from _faithfulness(circuit)


def _largest(circuit: Circuit, brief: bool) -> Iterator[Table]:
    def effect(metric: str, row: Any) -> str:
        found = one(circuit.metrics, metric, **conditions_of(row))
        if found is None:
            return GAP
        is_lost = found.series != "attribution" and abs(found.value) < circuit.rounding
        return "within rounding" if is_lost else significant(found, largest)

    largest = select(circuit.metrics, "effect").value.abs().max()
    effects = circuit.effects
    is_neuron = effects.component == "neuron"
    for kind, sites in (("sites", effects[~is_neuron]), ("neurons", effects[is_neuron])):
        columns = {"Effect": "effect"}
        if not sites.is_exact.all() or (sites.metric == "checked_effect").any():
            columns = {"Effect, measured exactly": "checked_effect", "From gradients": "effect"}
        rows = []
        for _, row in sites[:_TABLED].iterrows():
            rows.append([circuit.site_name(row), *(effect(m, row) for m in columns.values())])
            if circuit.has_shares:
                rows[-1].append(GAP if rows[-1][1:] == ["within rounding"] else percent(row))
        if rows:
            header = ["Site", *columns, *(["Share of the gap"] if circuit.has_shares else [])]
            title = f"The {kind} with the largest effects{circuit.subject} (95% intervals)"
            yield Table(title, header, rows, brief)


def _faithfulness(circuit: Circuit) -> Iterator[Table]:
    kept = select(circuit.metrics, "faithfulness")
    if circuit.has_shares and len(kept):
        rows = [
            [
                f"{size:,}",
                *(percent(one(sets, "faithfulness", series=s)) for s in ("top", "random")),
            ]
            for size, sets in kept.groupby("size")
        ]
        title = f"Faithfulness: the share of the gap that remains{circuit.subject}"
        yield Table(title, ["Sites kept", "The top ones", "Random ones"], rows, brief=False)

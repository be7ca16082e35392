"""Which peaks and circles stand out from their controls."""

from typing import Any

import pandas as pd

from arithlens.report.summary import select

# Where random weights peak too, the tokens make the peak, and only far more of it was learnt.
_OVER_A_SHARED_PEAK = 3
_LEAST_LEAD_IN_R2 = 0.1


def beats_control(power: float, control_power: float, control_has_peak: bool) -> bool:
    return power > control_power * (_OVER_A_SHARED_PEAK if control_has_peak else 1)


def peaks_in(rows: pd.DataFrame, series: str) -> list[float]:
    """The periods of one layer's peaks, the largest first. The model's beat random weights."""
    power, control = (
        select(rows, "power", series=name).set_index("period").value
        for name in (series, "random_weights")
    )
    periods = list(select(rows, "peak", series=series).period)
    if series != "random_weights":
        shared = set(select(rows, "peak", series="random_weights").period)
        periods = [p for p in periods if beats_control(power[p], control[p], p in shared)]
    return sorted(periods, key=lambda period: -power[period])


def is_a_circle(own: Any, *controls: Any) -> bool:
    """Any smooth code of size can be read as a long circle, and then so can its control period."""
    return bool(own.low - max(0, *(control.high for control in controls)) > _LEAST_LEAD_IN_R2)

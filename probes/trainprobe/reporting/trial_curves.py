"""Many trials' losses in one chart, coloured by their rates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.words import number

RATE_COLOURS = Axis(title="peak learning rate", log=True)
_POINTS = 60


class TrialCurve(NamedTuple):
    rate: float
    losses: Sequence[float]


def draw_curves(
    out: Reporter, name: str, groups: dict[str, list[TrialCurve]], caption: str
) -> None:
    """A chart for each group, by its title. The first takes the place of the live chart `name`."""
    for place, (title, curves) in enumerate(groups.items(), start=1):
        series = f"{name}_{place}"
        for rate, losses in sorted(curves, key=lambda curve: curve.rate):
            stride = math.ceil(max(len(curve.losses) for curve in curves) / _POINTS)
            parts = [losses[start : start + stride] for start in range(0, len(losses), stride)]
            out.rows(
                series,
                trial=[f"rate {number(rate)}"] * len(parts),
                lr=[rate] * len(parts),
                step=[min(len(losses), stride * (index + 1)) for index in range(len(parts))],
                loss=[sum(part) / len(part) for part in parts],
            )
        chart = Chart(
            title=title,
            caption=caption if place == 1 else "",
            x=Axis(title="step"),
            y=Axis(title="training loss", clip_divergence=True),
            colour=RATE_COLOURS,
            traces=[Trace(series=series, x="step", y="loss", split="trial", shade="lr")],
        )
        out.chart(name if place == 1 else series, chart)

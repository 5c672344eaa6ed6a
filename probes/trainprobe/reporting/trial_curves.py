"""Charts of many trials' loss curves, coloured by learning rate."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.words import number

LR_COLOURS = Axis(title="peak learning rate", log=True)
_POINTS_PER_CURVE = 60


class TrialCurve(NamedTuple):
    lr: float
    losses: Sequence[float]


def draw_curves(
    out: Reporter, name: str, groups: dict[str, list[TrialCurve]], caption: str
) -> None:
    """Draw a chart for each group, titled by its key. The first replaces the live chart `name`."""
    for position, (title, curves) in enumerate(groups.items(), start=1):
        series = f"{name}_{position}"
        for lr, losses in sorted(curves, key=lambda curve: curve.lr):
            stride = math.ceil(max(len(curve.losses) for curve in curves) / _POINTS_PER_CURVE)
            parts = [losses[start : start + stride] for start in range(0, len(losses), stride)]
            out.rows(
                series,
                trial=[f"lr {number(lr)}"] * len(parts),
                lr=[lr] * len(parts),
                step=[min(len(losses), stride * (index + 1)) for index in range(len(parts))],
                loss=[sum(part) / len(part) for part in parts],
            )
        chart = Chart(
            title=title,
            caption=caption if position == 1 else "",
            x=Axis(title="step"),
            y=Axis(title="training loss", clip_divergence=True),
            colour=LR_COLOURS,
            traces=[Trace(series=series, x="step", y="loss", split="trial", shade="lr")],
        )
        out.chart(name if position == 1 else series, chart)

"""A study's charts, and the rows of data behind them."""

import math

from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning.space import Range, as_typed
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Start, Trial, length_in_words


def draw(out: Reporter, start: Start) -> None:
    score = Axis(title=start.metric, clip_divergence=start.sign > 0)
    caption = "Each dot is a trial. A cross is a trial that gave no score."
    if len(start.lengths) > 1:
        caption += " Shorter trials score worse, so each length has its own colour."
    progress = Chart(
        title="The best score so far, against cost",
        caption=caption,
        x=Axis(title="cost, in full runs"),
        y=score,
        traces=[
            # The candidates come first, so that a length has one colour in every chart.
            Trace(series="candidates", x="spent", y="best", split="kind", style="faint"),
            Trace(series="candidates", x="spent", y="score", split="kind", style="dots"),
            Trace(series="checks", x="spent", y="score", split="kind", style="dots"),
        ],
        leads=True,
    )
    out.chart("progress", progress)
    for name, dimension in start.space.items():
        column = f"params.{name}"
        if isinstance(dimension, Range):
            axes, (x, y) = (Axis(title=name, log=dimension.log), score), (column, "score")
        else:
            axes, (x, y) = (Axis(title=start.metric), Axis(title=name)), ("score", column)
        trace = Trace(series="candidates", x=x, y=y, split="kind", style="dots")
        title = f"The score against {name}"
        caption = "The other settings vary too." if len(start.space) > 1 else ""
        out.chart(column, Chart(title=title, caption=caption, x=axes[0], y=axes[1], traces=[trace]))


def add_rows(out: Reporter, start: Start, trial: Trial, study: Study) -> None:
    kind = _kind(trial, start)
    best = min(each.score for each in study.trials if _kind(each, start) == kind)
    cells: dict[str, float | str] = {"number": trial.number, "run": trial.run, "kind": kind}
    cells["score"] = start.sign * trial.score if math.isfinite(trial.score) else math.nan
    cells |= {"best": start.sign * best if math.isfinite(best) else math.nan, "spent": study.spent}
    out.row(
        "trials", **cells, state=trial.state or "", settings=start.format_settings(trial.settings)
    )
    if trial.state == "cancelled":
        return
    if not trial.is_search:
        out.row("checks", **cells)
    else:
        for name, value in as_typed(trial.settings, start.entries).items():
            is_range = isinstance(start.space[name], Range)
            cells[f"params.{name}"] = float(value) if is_range else value
        out.row("candidates", **cells)


def _kind(trial: Trial, start: Start) -> str:
    """Return the trial's label in the charts' legends."""
    again = ", another seed" if start.has_seeds else ", again"
    if trial.is_ablation:
        return f"winner with fewer changes, {length_in_words(trial.rung)}"
    if trial.role == "own":
        return f"your settings{again}" if trial.seed else "your settings"
    return f"winner{again}" if trial.seed else length_in_words(trial.rung)

"""The learning-rate search's charts."""

from collections.abc import Sequence

from trainprobe.probes.lr_search.rung import Rung
from trainprobe.probes.lr_search.search import DECAY, RungSearch
from trainprobe.probes.lr_search.verdict import LrVerdict
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.reporting.trial_curves import LR_COLOURS, TrialCurve, draw_curves
from trainprobe.trials.context import FinishedRunLoss
from trainprobe.trials.trial import TrialResult
from trainprobe.words import counted, number

_TRIALS_CHART = Chart(
    title="Training loss of each trial",
    caption="Each trial compresses the full schedule into fewer steps. All have the same initial "
    "weights and batches.",
    x=Axis(title="step"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="trials", x="step", y="loss", split="trial", shade="lr")],
    colour=LR_COLOURS,
)


def draw_live(out: Reporter) -> None:
    """Create the charts that fill in while the search runs."""
    out.chart("scores", _scores_chart("attempts"))
    out.chart("trials", _TRIALS_CHART)


def draw_trial(out: Reporter, series: str, steps: int, power: int, trial: TrialResult) -> None:
    out.row(series, length=counted(steps, "step"), steps=steps, lr=2.0**power, score=trial.score)


def draw_conclusion(out: Reporter, verdict: LrVerdict, search: RungSearch, basis: str) -> None:
    """Replace the live charts, whose trials are in run order, with ones sorted by learning rate."""
    deciding = search.deciding
    rungs = sorted(search.rungs, key=lambda rung: (rung is not deciding, -rung.steps))
    for rung in search.rungs:
        for power, trial in sorted(rung.trials.items()):
            draw_trial(out, "scores", rung.steps, power, trial)
            if rung is rungs[0]:
                draw_trial(out, "deciding", rung.steps, power, trial)
    markers = _markers(verdict, search)
    if rungs:
        out.chart("scores", _deciding_chart(rungs[0], basis, markers, search))
    if forecast := verdict.forecast:
        low, high = forecast.interval(0.98)
        shown = (forecast.powers >= low) & (forecast.powers <= high)
        powers = forecast.powers[shown].tolist()
        chances = [round(100 * forecast.chance_of_hit(power), 1) for power in powers]
        out.rows("forecast", lr=[2**power for power in powers], percent=chances)
        out.chart("forecast", _forecast_chart(markers))
    groups = {
        f"Trials of {counted(rung.steps, 'step')}": [
            TrialCurve(2.0**power, trial.losses) for power, trial in rung.trials.items()
        ]
        for rung in rungs
    }
    draw_curves(out, "trials", groups, _TRIALS_CHART.caption)
    if len(rungs) > 1:
        out.chart("all_scores", _scores_chart("scores", basis))


def draw_finished(out: Reporter, runs: Sequence[FinishedRunLoss]) -> None:
    for run in sorted(runs):
        out.row("finished", lr=run.lr, loss=run.loss)
    chart = Chart(
        title="Your finished runs of this command",
        x=Axis(title="peak learning rate", log=True),
        y=Axis(title=runs[0].metric),
        traces=[Trace(series="finished", x="lr", y="loss", style="points")],
    )
    out.chart("finished", chart)


def _scores_chart(series: str, basis: str = "loss") -> Chart:
    return Chart(
        title="Final loss of the trials of every length",
        caption="The shortest trials find the right range, and longer ones narrow it down.",
        x=Axis(title="peak learning rate", log=True),
        y=Axis(title=basis, clip_divergence=True),
        traces=[Trace(series=series, x="lr", y="score", split="length", style="points")],
    )


def _deciding_chart(rung: Rung, basis: str, markers: list[Marker], search: RungSearch) -> Chart:
    """Chart the deciding trials on a y-axis that coarse or diverged trials cannot flatten."""
    scores = [t.score for t in rung.trials.values() if t.score < rung.untrained.score]
    margin = 0.15 * (max(scores, default=0) - min(scores, default=0))
    is_cut = margin > 0 and len(scores) < len(rung.trials)
    is_full_length = rung.steps == search.facts.steps
    trials = "full runs" if is_full_length else f"trials of {counted(rung.steps, 'step')}"
    notes = {
        f"Each uses a {DECAY} decay.": search.adds_decay,
        "A longer run usually needs a lower learning rate, so the advice may lie to the left of "
        "the lowest point.": not is_full_length,
        "Trials that diverged may be off the top of the chart.": is_cut,
    }
    return Chart(
        title=f"Measured: final loss of {trials}",
        caption=" ".join(note for note, applies in notes.items() if applies),
        x=Axis(title="peak learning rate", log=True),
        y=Axis(
            title=basis, span=(min(scores) - margin, max(scores) + 2 * margin) if is_cut else None
        ),
        traces=[Trace(series="deciding", x="lr", y="score", style="points")],
        markers=markers,
        leads=True,
    )


def _forecast_chart(markers: list[Marker]) -> Chart:
    return Chart(
        title="Predicted: the best learning rate for the real run",
        caption="Based on the trials, and on how the best learning rate changed with length in "
        "recorded runs. The shaded band is its likely range.",
        x=Axis(title="peak learning rate", log=True),
        y=Axis(title="% chance of being within 2x of the best"),
        traces=[Trace(series="forecast", x="lr", y="percent", label="chance")],
        markers=markers,
        leads=True,
    )


def _markers(verdict: LrVerdict, search: RungSearch) -> list[Marker]:
    markers, baseline_lr = [], search.facts.own_lr
    if verdict.lr and verdict.action != "unsure":
        label = f"{'keep' if verdict.is_kept else 'use'} {number(verdict.lr)}"
        markers.append(Marker(label=label, x=verdict.lr, role="answer"))
    if verdict.lr_low:
        markers.append(Marker(label="", x=verdict.lr_low, until=verdict.lr_high, role="answer"))
    if baseline_lr and verdict.lr and verdict.action != "keep":
        markers.append(Marker(label=f"yours {number(baseline_lr)}", x=baseline_lr))
    if verdict.diverged_at:
        markers.append(Marker(label="diverged", x=verdict.diverged_at, role="danger"))
    return markers

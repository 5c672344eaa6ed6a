"""The search's charts."""

from collections.abc import Sequence

from trainprobe.probes.lr_search.rung import Rung
from trainprobe.probes.lr_search.search import DECAY, Search
from trainprobe.probes.lr_search.verdict import Verdict
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.reporting.trial_curves import RATE_COLOURS, TrialCurve, draw_curves
from trainprobe.trials.context import WholeRun
from trainprobe.trials.trial import TrialResult
from trainprobe.words import counted, number

_TRIALS = Chart(
    title="Each trial's training loss",
    caption="Every trial runs the whole schedule, compressed, from the same weights and batches.",
    x=Axis(title="step"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="trials", x="step", y="loss", split="trial", shade="lr")],
    colour=RATE_COLOURS,
)


def draw_live(out: Reporter) -> None:
    out.chart("scores", _scores("attempts"))
    out.chart("trials", _TRIALS)


def draw_trial(out: Reporter, series: str, steps: int, power: int, trial: TrialResult) -> None:
    out.row(series, length=counted(steps, "step"), steps=steps, lr=2.0**power, score=trial.score)


def draw_conclusion(out: Reporter, verdict: Verdict, search: Search, basis: str) -> None:
    """The live chart joins trials in the order that they ran. This one has them by rate."""
    deciding = search.deciding
    rungs = sorted(search.rungs, key=lambda rung: (rung is not deciding, -rung.steps))
    for rung in search.rungs:
        for power, trial in sorted(rung.trials.items()):
            draw_trial(out, "scores", rung.steps, power, trial)
            if rung is rungs[0]:
                draw_trial(out, "deciding", rung.steps, power, trial)
    markers = _markers(verdict, search)
    if rungs:
        out.chart("scores", _deciding(rungs[0], basis, markers, search))
    if forecast := verdict.forecast:
        low, high = forecast.interval(0.98)
        shown = (forecast.powers >= low) & (forecast.powers <= high)
        powers = forecast.powers[shown].tolist()
        chances = [round(100 * forecast.chance_of_hit(power), 1) for power in powers]
        out.rows("forecast", lr=[2**power for power in powers], percent=chances)
        out.chart("forecast", _forecast(markers))
    groups = {
        f"Trials of {counted(rung.steps, 'step')}": [
            TrialCurve(2.0**power, trial.losses) for power, trial in rung.trials.items()
        ]
        for rung in rungs
    }
    draw_curves(out, "trials", groups, _TRIALS.caption)
    if len(rungs) > 1:
        out.chart("all_scores", _scores("scores", basis))


def draw_finished(out: Reporter, runs: Sequence[WholeRun]) -> None:
    for run in sorted(runs):
        out.row("finished", lr=run.lr, loss=run.loss)
    chart = Chart(
        title="Your finished runs of this command",
        x=Axis(title="peak learning rate", log=True),
        y=Axis(title=runs[0].metric),
        traces=[Trace(series="finished", x="lr", y="loss", style="points")],
    )
    out.chart("finished", chart)


def _scores(series: str, basis: str = "loss") -> Chart:
    return Chart(
        title="The final loss of every trial",
        caption="The shortest trials find the valley, and longer ones locate its bottom.",
        x=Axis(title="peak learning rate", log=True),
        y=Axis(title=basis, clip_divergence=True),
        traces=[Trace(series=series, x="lr", y="score", split="length", style="points")],
    )


def _deciding(rung: Rung, basis: str, markers: list[Marker], search: Search) -> Chart:
    """On a scale of its own, which neither the coarse trials nor a wrecked one may flatten."""
    scores = [t.score for t in rung.trials.values() if t.score < rung.untrained.score]
    margin = 0.15 * (max(scores, default=0) - min(scores, default=0))
    is_cut = margin > 0 and len(scores) < len(rung.trials)
    is_whole = rung.steps == search.facts.steps
    trials = "whole runs" if is_whole else f"the trials of {counted(rung.steps, 'step')}"
    notes = {
        f"Each follows a {DECAY} decay.": search.adds_decay,
        "A long run usually wants a lower rate than these do, so the answer may lie to their "
        "left.": not is_whole,
        "Trials that ended worse than no training may be off the top.": is_cut,
    }
    return Chart(
        title=f"Measured: the final loss of {trials}",
        caption=" ".join(note for note, applies in notes.items() if applies),
        x=Axis(title="peak learning rate", log=True),
        y=Axis(
            title=basis, span=(min(scores) - margin, max(scores) + 2 * margin) if is_cut else None
        ),
        traces=[Trace(series="deciding", x="lr", y="score", style="points")],
        markers=markers,
        leads=True,
    )


def _forecast(markers: list[Marker]) -> Chart:
    return Chart(
        title="Predicted: the best rate for the real run",
        caption="From the trials, and from how the best rate moved with length in recorded runs. "
        "The band is where it probably lies.",
        x=Axis(title="peak learning rate", log=True),
        y=Axis(title="% chance: within 2x of the best"),
        traces=[Trace(series="forecast", x="lr", y="percent", label="chance")],
        markers=markers,
        leads=True,
    )


def _markers(verdict: Verdict, search: Search) -> list[Marker]:
    markers, own = [], search.facts.own_lr
    if verdict.lr and verdict.action != "unsure":
        label = f"{'keep' if verdict.is_kept else 'use'} {number(verdict.lr)}"
        markers.append(Marker(label=label, x=verdict.lr, role="answer"))
    if verdict.lr_low:
        markers.append(Marker(label="", x=verdict.lr_low, until=verdict.lr_high, role="answer"))
    if own and verdict.lr and verdict.action != "keep":
        markers.append(Marker(label=f"yours {number(own)}", x=own))
    if verdict.diverged_at:
        markers.append(Marker(label="too high", x=verdict.diverged_at, role="danger"))
    return markers

"""The search's charts."""

from collections.abc import Sequence

from trainprobe.probes.lr_search.search import Search
from trainprobe.probes.lr_search.verdict import Verdict
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.trial import TrialResult
from trainprobe.words import counted, number

_TRIALS = Chart(
    title="Each trial's training loss",
    caption="Every trial runs the whole schedule, compressed, from the same weights and batches.",
    x=Axis(title="step"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="trials", x="step", y="loss", split="trial")],
)


def draw_live(out: Reporter) -> None:
    out.chart("scores", _scores("attempts"))
    out.chart("trials", _TRIALS)


def draw_trial(out: Reporter, series: str, steps: int, power: int, trial: TrialResult) -> None:
    out.row(series, length=counted(steps, "step"), steps=steps, lr=2.0**power, score=trial.score)


def draw_conclusion(out: Reporter, verdict: Verdict, search: Search, basis: str) -> None:
    """The live chart joins trials in the order that they ran. This one has them by rate."""
    for rung in search.rungs:
        for power, trial in sorted(rung.trials.items()):
            draw_trial(out, "scores", rung.steps, power, trial)
    markers = _markers(verdict, search.facts.own_lr)
    out.chart("scores", _scores("scores", basis, markers))
    if forecast := verdict.forecast:
        low, high = forecast.interval(0.98)
        shown = (forecast.powers >= low) & (forecast.powers <= high)
        powers = forecast.powers[shown].tolist()
        chances = [round(100 * forecast.chance_of_hit(power), 1) for power in powers]
        out.rows("forecast", lr=[2**power for power in powers], percent=chances)
        out.chart("forecast", _forecast(markers))


def _scores(series: str, basis: str = "loss", markers: Sequence[Marker] = ()) -> Chart:
    return Chart(
        title="Measured: the short trials' final loss",
        caption="A long run usually wants a lower rate than these do, so the answer may lie to "
        "their left.",
        x=Axis(title="peak learning rate", log=True),
        y=Axis(title=basis, clip_divergence=True),
        traces=[Trace(series=series, x="lr", y="score", split="length", style="points")],
        markers=list(markers),
    )


def _forecast(markers: list[Marker]) -> Chart:
    return Chart(
        title="Predicted: the best rate for the real run",
        caption="From the trials, and from how the best rate moved with length in recorded runs.",
        x=Axis(title="peak learning rate", log=True),
        y=Axis(title="chance of being within 2x of the best (%)"),
        traces=[Trace(series="forecast", x="lr", y="percent", label="chance")],
        markers=markers,
    )


def _markers(verdict: Verdict, own: float) -> list[Marker]:
    markers = []
    if verdict.lr:
        label = f"{'keep' if verdict.is_kept else 'use'} {number(verdict.lr)}"
        markers.append(Marker(label=label, x=verdict.lr, role="answer"))
    if verdict.lr_low:
        markers.append(Marker(label="", x=verdict.lr_low, until=verdict.lr_high, role="answer"))
    if own and verdict.lr and not verdict.is_kept:
        markers.append(Marker(label="yours", x=own))
    if verdict.diverged_at:
        markers.append(Marker(label="blew up", x=verdict.diverged_at, role="danger"))
    return markers
